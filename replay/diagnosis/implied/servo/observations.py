"""The logged joints and poses of a recording of joint targets, beside what else implies them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, cast

import numpy as np

from replay.backends.physics.inverse_kinematics import reach
from replay.backends.servo.commands import action_parts
from replay.backends.servo.log import ServoLog
from replay.backends.servo.task_simulation import home_action
from replay.core.arrays import Floats
from replay.core.channels import pose_channels
from replay.core.episode import Signal
from replay.core.poses import Poses
from replay.core.quantity import Quantity
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.implied.servo.logged import (
    first_values,
    gripper_of,
    is_exact,
    like_the_first,
    measured,
    response,
)
from replay.diagnosis.parts import Cell, Part, cells_of
from replay.diagnosis.search_episode import SearchEpisode, comparison_of, part_of

_OTHER_ENGINE_M = 2.5e-3  # by which a tool may trail its targets
_SOLVED_NOISE_M, _HOME_NOISE_M = 5e-3, 1e-3
_SAME_VALUE, _HOME_OPENING_NOISE = 1e-4, 2e-3
_CONTACT_FREE_STEPS = 150  # few episodes touch anything this early
_NEAR_HOME_RAD, _SAME_START_M = 0.1, 0.01

Values = Mapping[Quantity, Floats]


def _log(episode: SearchEpisode) -> ServoLog:
    return cast(ServoLog, episode.log)


def _families(episode: SearchEpisode) -> list[dict[Quantity, Signal]]:
    """Return the signals of joints and grippers, grouped by column or by family of columns."""
    signals = [signal for signal in episode.decoded.signals if not signal.quantity.of_next_row]
    sharing = Counter(signal.origin.column for signal in signals if signal.origin)
    families: dict[str, dict[Quantity, Signal]] = {}
    for signal in signals:
        quantity = measured(signal.quantity)
        if signal.origin and quantity.kind in ("joints", "gripper"):
            column = signal.origin.column
            family = column if sharing[column] > 1 else re.sub(r"[^/.]*$", "", column)
            families.setdefault(family, {}).setdefault(quantity, signal)
    return list(families.values())


def _joint_parts(
    episodes: Sequence[SearchEpisode],
    family: Mapping[Quantity, Signal],
    source: Sequence[Values],
    noise_m: float = 0,
) -> list[Part]:
    parts = []
    for quantity, signal in family.items():
        unknown = np.full_like(signal.values, np.nan)
        part = part_of(episodes, signal, [each.get(quantity, unknown) for each in source], noise_m)
        parts.append(replace(part, gripper=gripper_of(episodes[0], part)) if part.gripper else part)
    return parts


def _pose_parts(
    episodes: Sequence[SearchEpisode], states: Sequence[Any], noise_m: float
) -> list[Part]:
    """Return each tool's logged pose beside the one that some states give it."""
    log, signals = _log(episodes[0]), {s.quantity: s for s in reversed(episodes[0].decoded.signals)}
    parts = []
    for arm, index in product(log.posed_arms, (0, 1)):
        quantity = log.tools[arm].quantities()[index]
        signal = signals.get(quantity.model_copy(update={"in_frame": None}))
        if signal and signal.origin:
            parts.append(
                part_of(episodes, signal, [each.value(quantity) for each in states], noise_m)
            )
    return parts


def _if_wrong(comparison: Comparison) -> list[Comparison]:
    return [comparison] if any(map(comparison.is_wrong, comparison.parts)) else []


def _home(episode: SearchEpisode) -> Values:
    environment = episode.decoded.setup.environment
    home = {q: home_action(environment)[None, span] for q, span in action_parts(environment)}
    # Fingers start where some recorders' commands close them. Otherwise only their range is known.
    start = next(iter(environment.other_closed_targets), np.nan)
    for name, arm in environment.arms.items():
        for closed, opened in list(arm.fingers.values())[:1]:
            home[Quantity(kind="gripper", of=name)][:] = (start - closed) / (opened - closed)
    return home


def joints_at_home(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Hold the first measured joints against the home pose, which shows units, signs and order."""
    if not is_exact(episodes[0]):
        return []
    parts = _joint_parts(
        episodes, _families(episodes[0])[0], list(map(_home, episodes)), _HOME_NOISE_M
    )
    parts = [replace(part, floor=_HOME_OPENING_NOISE) if part.gripper else part for part in parts]
    kinds = "units", "axis_sign", "column_order", "gripper"
    return _if_wrong(comparison_of(episodes, parts, only_kinds=kinds))


def poses_at_home(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Hold the first poses against the home pose's, for a log whose joints are wrong too."""
    home = home_action(episodes[0].decoded.setup.environment)[None]
    states = [_log(episode).at_rest_on(home, slice(0, 1)) for episode in episodes]
    parts = _pose_parts(episodes, states, _HOME_NOISE_M)
    return _if_wrong(
        comparison_of(episodes, parts, only_kinds=("units", "frame", "rotation_encoding"))
    )


def against_each_other(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Hold the poses and later columns against the first joints, and those against each of them."""
    episodes, environment = like_the_first(episodes), episodes[0].decoded.setup.environment
    families, firsts = _families(episodes[0]), [first_values(episode) for episode in episodes]
    if not families:
        return []
    differing = [
        index
        for index in range(1, len(families))
        if any(_differ(_families(e)[index], own) for e, own in zip(episodes, firsts, strict=True))
    ]
    parts = [
        part for index in differing for part in _joint_parts(episodes, families[index], firsts)
    ]
    poses = []
    if environment.model_files:
        states = [_log(episode).by_joints for episode in episodes]
        poses = _pose_parts(episodes, states, 0 if is_exact(episodes[0]) else _OTHER_ENGINE_M)
    options = _if_wrong(comparison_of(episodes, [*parts, *poses]))
    for index in differing[:1]:
        copies = [{q: signal.values for q, signal in _families(e)[index].items()} for e in episodes]
        options.append(comparison_of(episodes, _joint_parts(episodes, families[0], copies)))
    if environment.has_dynamics and poses and not is_exact(episodes[0]):
        unposed = _joint_parts(
            episodes, families[0], [_open(episode) for episode in episodes], _SOLVED_NOISE_M
        )
        if options or _if_wrong(comparison_of(episodes, unposed)):
            solved = [{**_open(episode), **_solved_from_poses(episode)} for episode in episodes]
            parts = _joint_parts(episodes, families[0], solved, _SOLVED_NOISE_M)
            options.append(comparison_of(episodes, parts, copies=list(_copies(families))))
    return options


def _differ(family: Mapping[Quantity, Signal], values: Values) -> bool:
    return any(
        np.abs(signal.values - values[quantity][: len(signal.values)]).max() > _SAME_VALUE
        for quantity, signal in family.items()
    )


def _copies(families: list[dict[Quantity, Signal]]) -> Iterator[dict[Cell, Cell]]:
    """Yield, for each later family, the cells that repeat those of the first."""
    for family in families[1:]:
        pairs = [(families[0][q], signal) for q, signal in family.items() if q in families[0]]
        yield {
            cell: copy
            for first, later in pairs
            if first.origin
            and later.origin
            and np.allclose(first.values, later.values, atol=_SAME_VALUE)
            for cell, copy in zip(cells_of(first.origin), cells_of(later.origin), strict=True)
        }


def _open(episode: SearchEpisode) -> Values:
    """Return open grippers on the first row, if the recorder starts so and the log is at home."""
    environment, log = episode.decoded.setup.environment, _log(episode)
    home = log.measure(log.at_rest_on(home_action(environment)[None], slice(0, 1)))
    tools = [channel for channel in home if channel.kind == "eef_position_mm"]
    is_home = all(
        np.linalg.norm(home[c][0] - log.measurements[c][0]) < _SAME_START_M for c in tools
    )
    arms = environment.arms if environment.starts_open and is_home else ()
    return {Quantity(kind="gripper", of=arm): np.ones((1, 1)) for arm in arms}


def _solved_from_poses(episode: SearchEpisode) -> Values:
    """Return the joints that give the logged poses. Each row starts from the one before."""
    log, values = _log(episode), {}
    layout = log.states.layout
    home = log.at_rest_on(home_action(episode.decoded.setup.environment)[None], slice(0, 1)).qpos
    for arm in log.posed_arms:
        tool, joints = log.tools[arm], layout.joint_groups[arm]
        addresses = layout.qpos_of(joints)
        poses = Poses(*(log.measurements[channel] for channel in pose_channels("eef", arm)))
        goals, qpos = tool.in_world(poses, log.by_joints), log.by_joints.qpos.copy()
        is_off = (
            np.linalg.norm(log.by_joints.position_m(tool.frame)[0] - goals.position_m[0])
            > _SAME_START_M
        )
        if is_off or np.abs(qpos[0, addresses]).max() > np.pi:
            qpos[0, addresses] = home[0, addresses]
        for row in range(0, len(qpos), 3):
            qpos[row, addresses] = qpos[max(row - 1, 0), addresses]
            goal = Poses(*(part[row, None] for part in goals))
            solved = reach(layout, qpos[row, None], joints, tool.frame, goal, 3 if row else 40)
            qpos[row : row + 3, addresses] = solved[0, addresses]
        values[Quantity(kind="joints", of=arm)] = reach(layout, qpos, joints, tool.frame, goals)[
            :, addresses
        ]
    return values


def against_replay(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Hold the measured joints against a replay, which starts at home if the actions do."""
    if not is_exact(episodes[0]):
        return []
    environment, replayed = episodes[0].decoded.setup.environment, []
    for episode in episodes:
        actions, home = episode.decoded.actions[:_CONTACT_FREE_STEPS], home_action(environment)
        start = actions[0].copy()
        for quantity, span in action_parts(environment):
            if quantity.kind == "joints" and np.abs(start - home)[span].max() < _NEAR_HOME_RAD:
                start[span] = home[span]
        values = response(episode, actions, start)
        replayed.append({quantity: values[:, span] for quantity, span in action_parts(environment)})
    return [
        comparison_of(episodes, _joint_parts(episodes, _families(episodes[0])[0], replayed, 2e-4))
    ]
