"""What the comparisons of a recording of joint targets share."""

from collections.abc import Sequence

import numpy as np

from replay.backends.servo.commands import action_parts
from replay.backends.servo.simulator import ServoSimulator
from replay.core.arrays import Floats
from replay.core.quantity import Quantity
from replay.diagnosis.parts import GripperRange, Part
from replay.diagnosis.search_episode import SearchEpisode

_MEASURED = {"joint_targets": "joints", "gripper_target": "gripper"}
# ALOHA's finger is driven by a crank. openpi stores its angle, scaled between one of these pairs.
_CRANK_M, _ROD_M, _CRANK_TRAVEL_M = 0.022, 0.036, (0.01844, 0.058)
_CRANK_RANGES_RAD = ((0.4, 1.5), (0.5476, 1.6296), (0.0, 1.0))


def measured(quantity: Quantity) -> Quantity:
    """Return the quantity that a target commands, or any other quantity unchanged."""
    return quantity.model_copy(update={"kind": _MEASURED.get(quantity.kind, quantity.kind)})


def first_values(episode: SearchEpisode) -> dict[Quantity, Floats]:
    """Return the values of the first signal that logs each quantity."""
    return {measured(s.quantity): s.values for s in reversed(episode.decoded.signals)}


def is_exact(episode: SearchEpisode) -> bool:
    """Return whether the recorder's servos are simulated exactly, and all joints are logged."""
    environment = episode.decoded.setup.environment
    kinds = {(s.quantity.kind, s.quantity.of) for s in episode.decoded.signals}
    is_simulated = environment.recorded_in == "mujoco" and environment.has_dynamics
    return is_simulated and all(("joints", arm) in kinds for arm in environment.arms)


def like_the_first(episodes: Sequence[SearchEpisode]) -> list[SearchEpisode]:
    """Keep the episodes with the first one's parts. A part that is all zeros counts as unused."""

    def parts(episode: SearchEpisode) -> object:
        return [*episode.decoded.setup.commands], [*first_values(episode)]

    return [episode for episode in episodes if parts(episode) == parts(episodes[0])]


def gripper_of(episode: SearchEpisode, part: Part) -> GripperRange | None:
    """Return a part's gripper, with the other ways in which this robot's is known to be stored."""
    arm = episode.decoded.setup.environment.arms.get(part.owner)
    travel_m = next(iter(arm.fingers.values()), None) if arm else None
    if part.gripper is None or travel_m is None or not np.allclose(travel_m, _CRANK_TRAVEL_M):
        return part.gripper
    angles_rad = np.linspace(-1.2, np.pi / 2, 48)
    finger_m = _CRANK_M * np.sin(angles_rad) + np.sqrt(
        _ROD_M**2 - (_CRANK_M * np.cos(angles_rad)) ** 2
    )
    openings = (finger_m - travel_m[0]) / (travel_m[1] - travel_m[0])
    curves = {
        f"the gripper motor's angle, scaled from {low:g} to {high:g} rad": (
            (angles_rad - low) / (high - low),
            openings,
        )
        for low, high in _CRANK_RANGES_RAD
    }
    return part.gripper._replace(curves=curves)


def response(episode: SearchEpisode, actions: Floats, start: Floats) -> Floats:
    """Return the joints and openings of an open-loop replay from rest, laid out as the actions."""
    environment, simulator = (
        episode.decoded.setup.environment,
        ServoSimulator(episode.decoded.setup),
    )
    layout = simulator.layout
    simulator.reset(simulator.qpos_at(start[None])[0], np.zeros(layout.model.nv), start)
    episode.cache.spend(len(actions), 1 / 8)
    qpos, arms = simulator.play(actions).qpos, {arm.name: arm for arm in layout.arms}
    values = np.vstack([start, actions])
    for quantity, span in action_parts(environment):
        if quantity.kind == "gripper":
            closed, opened = next(iter(environment.arms[quantity.of].fingers.values()))
            finger = qpos[:, layout.qpos_of(arms[quantity.of].fingers[:1])]
            values[:, span] = (finger - closed) / (opened - closed)
        elif quantity.of in arms:
            values[:, span] = qpos[:, layout.qpos_of(arms[quantity.of].joints)]
    return values
