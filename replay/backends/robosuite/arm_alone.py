"""Reducing an episode to its robots, where its objects cannot be rebuilt."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import mujoco
import numpy as np

from replay.backends.robosuite.build import physics_model
from replay.backends.robosuite.catalog import environment_for_task
from replay.backends.robosuite.layout import RobosuiteLayout
from replay.backends.robosuite.placement import PlacementTrial, place_robot
from replay.backends.robosuite.robots_only import robots_only_xml
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.stock_scene import scene_xml
from replay.conventions.libero import are_panda_fingers
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.errors import MissingScene, UnexpectedShape, Unreadable, Unverifiable
from replay.core.quantity import Quantity

_STAND_IN_TASK = "Lift"  # only its robot is used
_BETTER_RATE_SHARE = 0.7  # of the stated rate's error. Another fault may add to both.


def without_objects(
    episode: Episode[RobosuiteSetup], cause: MissingScene
) -> Episode[RobosuiteSetup]:
    """Return the episode in a scene that holds only its robots. Raise `cause` if there is none."""
    setup, states = episode.setup, episode.states
    is_unplaced = setup.model_xml is None and len(setup.robots) == 1
    if is_unplaced:
        if setup.robot_is_assumed and not _has_panda_fingers(episode):
            raise cause
        episode = _at_origin(episode)
    else:
        xml = robots_only_xml(scene_xml(setup), keeps_furniture=True)
        alone = replace(setup, model_xml=xml, has_objects=False, model_is_stock=not setup.model_xml)
        if states is not None:
            states = _robot_columns(states, physics_model(setup)[0], physics_model(alone)[0])
        episode = replace(episode, setup=alone, states=states)
    episode = replace(episode, unchecked=(f"the objects. {cause}", *episode.unchecked))
    if setup.first_state_is_early:
        episode = _with_observed_start(episode)
    if is_unplaced and setup.rate_may_be_wrong and episode.sample(_fits_usual_rate):
        episode = _at_usual_rate(episode)
    return place_robot(episode, is_unplaced)


def _at_origin(episode: Episode[RobosuiteSetup]) -> Episode[RobosuiteSetup]:
    """Return the episode with robosuite's own model of its robot, which stands at the origin."""
    setup, states = episode.setup, episode.states
    kwargs = {k: v for k, v in setup.task_kwargs.items() if k == "gripper_types"}
    stand_in = replace(setup, environment=environment_for_task(_STAND_IN_TASK), task_kwargs=kwargs)
    xml = robots_only_xml(scene_xml(stand_in), keeps_furniture=False, base_m=(0, 0, 0))
    setup = replace(setup, model_xml=xml, has_objects=False, model_is_stock=True)
    if states is not None:
        states = _leading_joints(states, physics_model(setup)[0].nq)
    return replace(episode, setup=setup, states=states)


def _at_usual_rate(episode: Episode[RobosuiteSetup]) -> Episode[RobosuiteSetup]:
    setup = episode.setup
    usual = replace(setup, rate_hz=setup.usual_rate_hz)
    return replace(episode, setup=usual, stated_rate_hz=setup.rate_hz)


def _fits_usual_rate(sample: Iterable[Episode[RobosuiteSetup]]) -> bool:
    """Return whether a dataset replays clearly better at robosuite's rate than at its own."""
    ratios = []
    for episode in sample:
        with suppress(Unreadable, Unverifiable):
            stated, usual = (
                PlacementTrial.of(_at_origin(e)) for e in (episode, _at_usual_rate(episode))
            )
            if stated and usual:
                ratios.append(usual.likeliest().error_share / stated.likeliest().error_share)
    return bool(ratios) and bool(np.median(ratios) < _BETTER_RATE_SHARE)


def _has_panda_fingers(episode: Episode[RobosuiteSetup]) -> bool:
    fingers = Quantity(kind="joints", of="robot0_gripper")
    return any(s.quantity == fingers and are_panda_fingers(s.values) for s in episode.signals)


def _robot_columns(states: Floats, scene: mujoco.MjModel, robots: mujoco.MjModel) -> Floats:
    """Return the time, and the positions and velocities of the joints that `robots` has."""
    if states.shape[1] < 1 + scene.nq + scene.nv:  # the log says what is wrong with these
        return states
    joints = [scene.joint(robots.joint(index).name).id for index in range(robots.njnt)]
    columns = 0, *(1 + scene.jnt_qposadr[joints]), *(1 + scene.nq + scene.jnt_dofadr[joints])
    return states[:, columns]


def _leading_joints(states: Floats, count: int) -> Floats:
    """Return the time, and the first `count` positions and velocities, of an unknown model.

    The robot's joints come first. Each free object has one more position than it has velocities,
    so where the velocities begin is found from how well they match the changes in position.
    """
    positions, width = states[:, 1 : 1 + count], states.shape[1] - 1
    most_free = (width - 2 * count) // 13
    starts = [1 + (width + free) // 2 for free in range(width % 2, most_free + 1, 2)]
    if not starts:
        raise UnexpectedShape(f"The states are {width + 1} wide, which no scene of this robot is.")
    changes = np.diff(positions, axis=0)

    def agreement(start: int) -> float:
        speeds = states[:-1, start : start + count] + states[1:, start : start + count]
        return float(np.sum(np.sign(changes) * np.sign(speeds) * np.abs(changes)))

    start = max(starts, key=agreement)
    return np.hstack([states[:, :1], positions, states[:, start : start + count]])


def _with_observed_start(episode: Episode[RobosuiteSetup]) -> Episode[RobosuiteSetup]:
    """Put the first observed joints in place of a first state that precedes the episode."""
    if episode.states is None:
        return episode
    layout = RobosuiteLayout(physics_model(episode.setup)[0], episode.setup.environment)
    states = episode.states.copy()
    for signal in episode.signals:
        joints = layout.joint_groups.get(signal.quantity.of, np.arange(0))
        is_whole = signal.values.shape[1] == len(joints) and not np.isnan(signal.values[0]).any()
        if signal.quantity.kind == "joints" and is_whole:
            states[0, 1 + layout.qpos_of(joints)] = signal.values[0]
            states[0, 1 + layout.model.nq + layout.dofs_of(joints)] = 0
    return replace(episode, states=states)
