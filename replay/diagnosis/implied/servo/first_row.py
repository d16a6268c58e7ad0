"""Faults in logged poses that the first row shows, whatever is wrong with the joints.

Few faults of joints show at the start, and most episodes start at home.
"""

from collections.abc import Callable, Iterator

import numpy as np

from replay.backends.servo.task_simulation import home_action
from replay.conventions.corrections import AnyCorrection, MoveAlong, Reencode, Rescale, Turn
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.channels import pose_channels
from replay.core.episode import Origin
from replay.core.poses import Poses
from replay.diagnosis.explanation import Explanation, Fault, single
from replay.diagnosis.implied.columns import LENGTH_UNITS
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo.logs import servo_log
from replay.diagnosis.matching.frames import turn_deg
from replay.diagnosis.matching.problem import cells_of, names_of

_NEAR_M, _NEAR_RAD, _FAR_RAD = 3e-3, np.radians(1), np.radians(20)


def other_quaternions(specimen: SearchEpisode, with_commands: bool = True) -> Iterator[Explanation]:
    faults = []
    episode = specimen.episode
    commands = episode.setup.commands.values() if with_commands else ()
    for signal in (*episode.signals, *commands):
        if signal.origin and (declared := signal.origin.encoding) in ("wxyz", "xyzw"):
            other = "xyzw" if declared == "wxyz" else "wxyz"
            words = (
                f"quaternions in {other} order, where quaternions in {declared} order are declared"
            )
            correction = Reencode(columns=_names(signal.origin), stored_as=other, to=declared)
            subject = f"'{signal.origin.column}'"
            faults.append(Fault("quaternion_order", subject, words, "reordered", (correction,)))
    if faults:
        yield Explanation(tuple(faults))


def quaternion_order(specimen: SearchEpisode) -> Explanation:
    if not (expected := _expected(specimen)) or _miss(_rad, specimen, expected) < _FAR_RAD:
        return Explanation()
    options = other_quaternions(specimen, with_commands=False)
    near = (own for own in options if _miss(_rad, specimen.after(own), expected) < _NEAR_RAD)
    return next(near, Explanation())


def starts_turned_right(specimen: SearchEpisode) -> bool:
    return bool(expected := _expected(specimen)) and _miss(_rad, specimen, expected) < _NEAR_RAD


def rough_frame(specimen: SearchEpisode) -> Explanation:
    """Good enough to solve joints from the poses. One row is too little to name a fault by."""

    def is_near(own: SearchEpisode, expected: list[Poses]) -> bool:
        return _miss(_m, own, expected) < _NEAR_M and _miss(_rad, own, expected) < _NEAR_RAD

    if not (expected := _expected(specimen)) or is_near(specimen, expected):
        return Explanation()
    for poses in expected:
        for corrections in _changes(specimen, poses):
            option = single(Fault("frame", "", "", "", corrections))
            if is_near(specimen.after(option), [poses]):
                return option
    return Explanation()


def _changes(specimen: SearchEpisode, expected: Poses) -> Iterator[tuple[AnyCorrection, ...]]:
    """Other units, and then what one arm suggests and only another can bear out."""
    log, logged = servo_log(specimen.log), _logged(specimen)
    origins = {s.quantity: s.origin for s in reversed(specimen.episode.signals) if s.origin}
    stored = [
        [origins.get(q.model_copy(update={"in_frame": None})) for q in log.tools[arm].quantities()]
        for arm in log.posed_arms
    ]
    if not (pairs := [(position, turn) for position, turn in stored if position and turn]):
        return
    positions = tuple(name for position, _ in pairs for name in _names(position))
    for factor in LENGTH_UNITS:
        yield (Rescale(columns=positions, scale=factor),)
    if len(pairs) < 2:
        return
    world = expected.first().then(logged.first().inverse())
    by_deg, origin_m = tuple(turn_deg(world.rotation_wxyz[0])), world.position_m[0]
    yield (
        *(Turn(columns=_names(o), by_deg=by_deg, encoding=o.encoding) for p in pairs for o in p),
        Rescale(columns=positions, offset=tuple(np.tile(origin_m, len(pairs)))),
    )
    by_m = tuple(logged.first().inverse().then(expected.first()).position_m[0])
    yield tuple(
        MoveAlong(
            columns=_names(position), by_m=by_m, rotation=_names(turn)[0], encoding=turn.encoding
        )
        for position, turn in pairs
        if turn.encoding
    )


def _names(origin: Origin) -> tuple[str, ...]:
    return names_of(cells_of(origin))


def _first_rows(each: list[Poses]) -> Poses:
    """A row for each arm."""
    return Poses(*(np.array([values[0] for values in own]) for own in zip(*each, strict=True)))


def _logged(specimen: SearchEpisode) -> Poses:
    log = servo_log(specimen.log)
    channels = (pose_channels("eef", arm) for arm in log.posed_arms)
    return _first_rows([Poses(*map(log.measurements.__getitem__, own)) for own in channels])


def _expected(specimen: SearchEpisode) -> list[Poses]:
    """By the logged joints, and at home."""
    environment = specimen.episode.setup.environment
    if not environment.has_dynamics or not (log := servo_log(specimen.log)).posed_arms:
        return []
    home = log.at_rest_on(home_action(environment)[None], slice(0, 1))
    return [
        _first_rows([log.tools[arm].read(states) for arm in log.posed_arms])
        for states in (log.by_joints, home)
    ]


def _m(first: Poses, second: Poses) -> Floats:
    return np.linalg.norm(first.position_m - second.position_m, axis=1)


def _rad(first: Poses, second: Poses) -> Floats:
    return quaternions.angle_between_rad(first.rotation_wxyz, second.rotation_wxyz)


def _miss(
    apart: Callable[[Poses, Poses], Floats], specimen: SearchEpisode, expected: list[Poses]
) -> float:
    logged = _logged(specimen)
    return min(float(apart(logged, own).max()) for own in expected)
