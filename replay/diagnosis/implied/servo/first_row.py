"""Faults in the logged poses that the first row shows, whatever is wrong with the joints.

Most episodes start at the home pose, where few faults of the joints have any effect.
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
from replay.diagnosis.matching.frames import rotation_vector_deg
from replay.diagnosis.matching.problem import cells_of, names_of

_NEAR_M, _NEAR_RAD, _FAR_RAD = 3e-3, np.radians(1), np.radians(20)


def other_quaternions(episode: SearchEpisode, with_commands: bool = True) -> Iterator[Explanation]:
    """Yield the explanation that every quaternion is stored in the other order."""
    faults = []
    decoded = episode.decoded
    commands = decoded.setup.commands.values() if with_commands else ()
    for signal in (*decoded.signals, *commands):
        if signal.origin and (declared := signal.origin.encoding) in ("wxyz", "xyzw"):
            other = "xyzw" if declared == "wxyz" else "wxyz"
            description = (
                f"quaternions in {other} order, where quaternions in {declared} order are declared"
            )
            correction = Reencode(columns=_names(signal.origin), stored_as=other, to=declared)
            subject = f"'{signal.origin.column}'"
            faults.append(
                Fault("quaternion_order", subject, description, "reordered", (correction,))
            )
    if faults:
        yield Explanation(tuple(faults))


def quaternion_order(episode: SearchEpisode) -> Explanation:
    """Return the other quaternion order, if only that makes the first rotations right."""
    if not (expected := _expected(episode)) or _error(_angle_rad, episode, expected) < _FAR_RAD:
        return Explanation()
    options = other_quaternions(episode, with_commands=False)
    near = (
        option
        for option in options
        if _error(_angle_rad, episode.after(option), expected) < _NEAR_RAD
    )
    return next(near, Explanation())


def has_right_first_rotations(episode: SearchEpisode) -> bool:
    """Return whether the first logged rotations are the expected ones."""
    return (
        bool(expected := _expected(episode)) and _error(_angle_rad, episode, expected) < _NEAR_RAD
    )


def approximate_frame(episode: SearchEpisode) -> Explanation:
    """Return a change of frame or units that is good enough to solve joints from the poses.

    It is never reported, since one row is too little evidence for a fault.
    """

    def is_near(corrected: SearchEpisode, expected: list[Poses]) -> bool:
        return (
            _error(_distance_m, corrected, expected) < _NEAR_M
            and _error(_angle_rad, corrected, expected) < _NEAR_RAD
        )

    if not (expected := _expected(episode)) or is_near(episode, expected):
        return Explanation()
    for poses in expected:
        for corrections in _frame_corrections(episode, poses):
            option = single(Fault("frame", "", "", "", corrections))
            if is_near(episode.after(option), [poses]):
                return option
    return Explanation()


def _frame_corrections(
    episode: SearchEpisode, expected: Poses
) -> Iterator[tuple[AnyCorrection, ...]]:
    """Yield other length units, and then other frames if a second arm can confirm them."""
    log, logged = servo_log(episode.log), _logged(episode)
    origins = {s.quantity: s.origin for s in reversed(episode.decoded.signals) if s.origin}
    stored = [
        [origins.get(q.model_copy(update={"in_frame": None})) for q in log.tools[arm].quantities()]
        for arm in log.posed_arms
    ]
    if not (
        pairs := [(position, rotation) for position, rotation in stored if position and rotation]
    ):
        return
    positions = tuple(name for position, _ in pairs for name in _names(position))
    for factor in LENGTH_UNITS:
        yield (Rescale(columns=positions, scale=factor),)
    if len(pairs) < 2:
        return
    world = expected.first().then(logged.first().inverse())
    by_deg, origin_m = tuple(rotation_vector_deg(world.rotation_wxyz[0])), world.position_m[0]
    yield (
        *(Turn(columns=_names(o), by_deg=by_deg, encoding=o.encoding) for p in pairs for o in p),
        Rescale(columns=positions, offset=tuple(np.tile(origin_m, len(pairs)))),
    )
    by_m = tuple(logged.first().inverse().then(expected.first()).position_m[0])
    yield tuple(
        MoveAlong(
            columns=_names(position),
            by_m=by_m,
            rotation=_names(rotation)[0],
            encoding=rotation.encoding,
        )
        for position, rotation in pairs
        if rotation.encoding
    )


def _names(origin: Origin) -> tuple[str, ...]:
    return names_of(cells_of(origin))


def _first_rows(each: list[Poses]) -> Poses:
    """Stack the first pose of each arm."""
    return Poses(*(np.array([values[0] for values in part]) for part in zip(*each, strict=True)))


def _logged(episode: SearchEpisode) -> Poses:
    """Return the first logged pose of each tool."""
    log = servo_log(episode.log)
    channels = (pose_channels("eef", arm) for arm in log.posed_arms)
    return _first_rows([Poses(*map(log.measurements.__getitem__, pair)) for pair in channels])


def _expected(episode: SearchEpisode) -> list[Poses]:
    """Return the tools' first poses as the logged joints give them, and as they are at home."""
    environment = episode.decoded.setup.environment
    if not environment.has_dynamics or not (log := servo_log(episode.log)).posed_arms:
        return []
    home = log.at_rest_on(home_action(environment)[None], slice(0, 1))
    return [
        _first_rows([log.tools[arm].read(states) for arm in log.posed_arms])
        for states in (log.by_joints, home)
    ]


def _distance_m(first: Poses, second: Poses) -> Floats:
    return np.linalg.norm(first.position_m - second.position_m, axis=1)


def _angle_rad(first: Poses, second: Poses) -> Floats:
    return quaternions.angle_between_rad(first.rotation_wxyz, second.rotation_wxyz)


def _error(
    apart: Callable[[Poses, Poses], Floats], episode: SearchEpisode, expected: list[Poses]
) -> float:
    """Return the worst arm's error, against the closest of the expected poses."""
    logged = _logged(episode)
    return min(float(apart(logged, poses).max()) for poses in expected)
