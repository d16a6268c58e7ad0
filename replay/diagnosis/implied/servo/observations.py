"""Faults in the logged joints and poses of a recording of joint targets.

Where two columns disagree, either may be the wrong one. So the first column of joints is corrected
by each other source in turn, and the poses and the other columns are then explained by it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from replay.backends.physics.inverse_kinematics import reach
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.commands import action_parts
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.task_simulation import home_action
from replay.checks.ranges import openings_out_of_range
from replay.conventions.corrections import Rescale
from replay.core.arrays import Floats
from replay.core.channels import errors_between, pose_channels
from replay.core.episode import Signal
from replay.core.poses import Poses
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, combined
from replay.diagnosis.implied.columns import ColumnMatcher, ImpliedSignal
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo.first_row import (
    approximate_frame,
    other_quaternions,
    quaternion_order,
)
from replay.diagnosis.implied.servo.logs import servo_log
from replay.diagnosis.implied.servo.relative_forms import accumulated
from replay.diagnosis.matching.problem import cells_of, names_of
from replay.diagnosis.matching.vectors import explain

_MEASURED = {"joint_targets": "joints", "gripper_target": "gripper"}
_OTHER_ENGINE_M = 1.5e-3
_SAME_VALUE = 1e-4
_FURTHEST_M = 10.0
_CONTACT_FREE_STEPS = 150  # few episodes touch anything this early
_KINDS_SHOWN_AT_HOME = {"units", "axis_sign", "column_order"}


def measured(quantity: Quantity) -> Quantity:
    """Return the quantity that a target commands, or any other quantity unchanged."""
    return quantity.model_copy(update={"kind": _MEASURED.get(quantity.kind, quantity.kind)})


def logged_parts(episode: SearchEpisode) -> list[dict[Quantity, Signal]]:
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


def first_values(episode: SearchEpisode) -> dict[Quantity, Floats]:
    """Return the values of the first signal that logs each quantity."""
    return {measured(s.quantity): s.values for s in reversed(episode.decoded.signals)}


def is_exact(episode: SearchEpisode) -> bool:
    """Return whether the recorder's servos are simulated exactly, and all joints are logged."""
    environment = episode.decoded.setup.environment
    if environment.recorded_in != "mujoco" or not environment.has_dynamics:
        return False
    kinds = {(s.quantity.kind, s.quantity.of) for s in episode.decoded.signals}
    return all(("joints", arm) in kinds for arm in environment.arms)


def noise_m(episode: SearchEpisode) -> float:
    """Return how far a tool may trail its joint targets, where only those are logged."""
    return 0.0 if is_exact(episode) else _OTHER_ENGINE_M


def observation_explanations(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations that make the logged joints and poses agree with each other."""
    obvious = _implausible_units(episodes[0])
    obvious += quaternion_order(episodes[0].after(obvious))
    episodes = [episode.after(obvious) for episode in episodes]
    if not episodes[0].decoded.setup.environment.model_files:
        return [obvious, *(obvious + explanation for explanation in other_quaternions(episodes[0]))]
    frame = approximate_frame(episodes[0])
    joint_fixes = best(
        [Explanation(), *_joint_corrections([episode.after(frame) for episode in episodes])], 5
    )
    return [obvious + explanation for explanation in _with_dependents(episodes, joint_fixes)]


def by_replay(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return corrections of the measured joints, found by replaying the actions."""
    joint_fixes = []
    if families := logged_parts(episodes[0]):
        parts = _parts(families[0], [_replayed(episode) for episode in episodes])
        problem = ColumnMatcher(episodes).problem(parts, is_masked=False)
        joint_fixes = explain(replace(problem, shifts=[0])).explanations[:1]
    return _with_dependents(episodes, [joint_fix for joint_fix in joint_fixes if joint_fix.faults])


def _with_dependents(
    episodes: Sequence[SearchEpisode], joint_fixes: list[Explanation]
) -> list[Explanation]:
    """Extend each correction of the joints with the faults that remain in the other columns."""
    options, copies = list[Explanation](), _copies(episodes)
    for joint_fix in sorted(joint_fixes, key=lambda option: not option.faults):
        if not joint_fix.faults and any(map(_is_conclusive, options)) and _poses_disagree(episodes):
            break
        rest = _explain_dependents([episode.after(joint_fix) for episode in episodes])
        options += [
            replace(joint_fix, misfit=0) + _described_like(joint_fix, option, copies)
            for option in rest[:3]
        ]
    return best(options)


def _is_conclusive(explanation: Explanation) -> bool:
    """Return whether one kind of fault explains everything.

    A time shift never does, since either the joints or the poses may be the shifted ones.
    """
    is_whole = not explanation.misfit and not explanation.is_poor_fit
    return is_whole and len(explanation.kinds) == 1 and explanation.kinds != ["time_shift"]


def _copies(episodes: Sequence[SearchEpisode]) -> set[str]:
    """Return the quoted names of the later columns that repeat the first one."""
    families = [logged_parts(episode) for episode in episodes]
    return {
        f"'{signal.origin.column}'"
        for index, family in enumerate(families[0][1:], 1)
        if not any(
            _differ(episode_families[index], first_values(episode))
            for episode_families, episode in zip(families, episodes, strict=True)
        )
        for signal in family.values()
        if signal.origin
    }


def _described_like(joint_fix: Explanation, rest: Explanation, copies: set[str]) -> Explanation:
    """Describe a copy's gripper fault as the first column's scale fault, of which it is part."""
    scaling = next(
        (fault for fault in joint_fix.faults if fault.kind in ("scale", "normalized")), None
    )

    def renamed(fault: Fault) -> Fault:
        is_copy = all(column in copies for column in fault.subjects)
        if (
            scaling is None
            or not is_copy
            or fault.kind != "gripper"
            or "gripper" in joint_fix.kinds
        ):
            return fault
        return replace(scaling, subject=fault.subject, corrections=fault.corrections)

    return replace(rest, faults=tuple(map(renamed, rest.faults)))


def _implausible_units(episode: SearchEpisode) -> Explanation:
    """Return faults for joints and positions that are too large to be in radians and metres."""
    setup, faults = episode.decoded.setup, []
    if setup.environment.has_dynamics and not is_exact(episode):
        return Explanation()
    for kind, most, scale, unit in (
        ("joints", MOST_RADIANS, np.pi / 180, "degrees"),
        ("position", _FURTHEST_M, 1e-3, "millimetres"),
    ):
        for subject, signals in (
            (None, episode.decoded.signals),
            (ACTIONS, setup.commands.values()),
        ):
            stored = [
                (s.origin, s.values)
                for s in signals
                if s.origin and measured(s.quantity).kind == kind and s.quantity.of != "lift"
            ]
            if stored and max(np.median(np.abs(values).max(axis=1)) for _, values in stored) > most:
                names = names_of(cell for origin, _ in stored for cell in cells_of(origin))
                named = subject or ", ".join(
                    dict.fromkeys(f"'{origin.column}'" for origin, _ in stored)
                )
                correction = Rescale(columns=names, scale=scale)
                faults.append(Fault("units", named, f"in {unit}", "converted", (correction,)))
    # With a model, the actions' units are found later by matching them with the solved targets.
    is_modelled = setup.environment.has_dynamics
    faults = [fault for fault in faults if fault.subject != ACTIONS or not is_modelled]
    if is_modelled and not _is_within_joint_ranges(episode.after(Explanation(tuple(faults)))):
        return Explanation()
    return Explanation(tuple(faults))


def _is_within_joint_ranges(episode: SearchEpisode) -> bool:
    log = episode.log
    model, layout = log.states.layout.model, log.states.layout
    joints_rad = log.reset_states.qpos[:, layout.qpos_of(layout.arm_joints)]
    low, high = model.jnt_range[layout.arm_joints].T
    return bool(((joints_rad > low - 0.1) & (joints_rad < high + 0.1) | (low == high)).all())


def _joint_corrections(episodes: Sequence[SearchEpisode]) -> Iterator[Explanation]:
    """Yield corrections of the first column of joints, one from each other source."""
    first, columns = episodes[0], ColumnMatcher(episodes)
    if not (families := logged_parts(first)):
        return
    sources = []
    is_wrong = _poses_disagree(episodes) or any(
        _is_beyond_its_range(episode) for episode in episodes
    )
    if is_wrong and first.decoded.setup.environment.has_dynamics:
        sources.append([_solved_from_poses(episode) for episode in episodes])
        columns = ColumnMatcher(episodes, noise_m=noise_m(first))
    others = [[_other_copies(episode)[index] for episode in episodes] for index in (0, 1)]
    sources += [
        source_values
        for source_values in others
        if source_values[0] and _differ(families[0], source_values[0])
    ]
    for source in sources:
        problem, columns = columns.problem(_parts(families[0], source)), ColumnMatcher(episodes)
        leader = explain(replace(problem, forms=[accumulated(problem, None)])).explanations[0]
        if not leader.is_poor_fit:
            yield leader
    if is_exact(first):
        home = _parts(families[0], [_home(episode) for episode in episodes])
        options = explain(replace(columns.problem(home, is_masked=False), shifts=[0])).explanations
        yield from [
            option
            for option in options
            if option.misfit < 1 and _KINDS_SHOWN_AT_HOME.issuperset(option.kinds)
        ][:1]


def _is_beyond_its_range(episode: SearchEpisode) -> bool:
    """Return whether a gripper's opening is out of range, where only its target is logged."""
    grippers = [s for q, s in logged_parts(episode)[0].items() if q.kind == "gripper"]
    return not is_exact(episode) and any(
        any(openings_out_of_range("", signal.values[:, 0])) for signal in grippers
    )


def _parts(
    family: dict[Quantity, Signal], source: Sequence[dict[Quantity, Floats]]
) -> list[ImpliedSignal]:
    """Pair each signal with its values in `source`, by episode. Missing ones are NaN."""
    return [
        ImpliedSignal(
            signal, [values.get(quantity, np.full_like(signal.values, np.nan)) for values in source]
        )
        for quantity, signal in family.items()
    ]


def _differ(family: dict[Quantity, Signal], values: dict[Quantity, Floats]) -> bool:
    return any(
        np.nanmax(np.abs(signal.values - values[quantity][: len(signal.values)]), initial=0)
        > _SAME_VALUE
        for quantity, signal in family.items()
        if quantity in values
    )


def _other_copies(episode: SearchEpisode) -> tuple[dict[Quantity, Floats], dict[Quantity, Floats]]:
    """Return the joints as the later columns give them, and as the previous actions do."""
    later = {q: s.values for family in logged_parts(episode)[:0:-1] for q, s in family.items()}
    commanded = {}
    if not is_exact(episode):
        for quantity, command in episode.decoded.setup.commands.items():
            if quantity.kind in ("joints", "gripper"):
                rows = np.pad(command.values, ((1, 0), (0, 0)), constant_values=np.nan)
                commanded[quantity] = rows[: episode.rows]
    return later, commanded


def _home(episode: SearchEpisode) -> dict[Quantity, Floats]:
    environment = episode.decoded.setup.environment
    home = home_action(environment)[None]
    return {q: home[:, dims] for q, dims in action_parts(environment) if q.kind == "joints"}


def _replayed(episode: SearchEpisode) -> dict[Quantity, Floats]:
    """Return the joints and grippers of an open-loop replay of the first actions.

    It starts at the home pose if the first action is near it, and else at rest on that action.
    """
    decoded, simulator = episode.decoded, ServoSimulator(episode.decoded.setup)
    actions = decoded.actions[: min(_CONTACT_FREE_STEPS, episode.rows // 2)]
    layout = simulator.layout
    start, home = actions[0].copy(), home_action(decoded.setup.environment)
    joints = [dims for q, dims in action_parts(decoded.setup.environment) if q.kind == "joints"]
    if max(np.abs(start - home)[dims].max() for dims in joints) < 0.1:
        for dims in joints:
            start[dims] = home[dims]
    simulator.reset(simulator.qpos_at(start[None])[0], np.zeros(layout.model.nv), start)
    run = simulator.play(actions)
    states = Kinematics(layout, run.qpos, run.qvel)
    values = {}
    for arm, spec in zip(layout.arms, decoded.setup.environment.arms.values(), strict=True):
        joints_of_arm = Quantity(kind="joints", of=arm.name)
        values[joints_of_arm] = states.value(joints_of_arm)
        if spec.fingers:
            closed, opened = next(iter(spec.fingers.values()))
            finger = run.qpos[:, layout.qpos_of(arm.fingers[:1])]
            values[Quantity(kind="gripper", of=arm.name)] = (finger - closed) / (opened - closed)
    return values


def _solved_from_poses(episode: SearchEpisode) -> dict[Quantity, Floats]:
    """Return the joints that give the logged poses, by inverse kinematics.

    Each row starts from the one before, so the logged joints influence only the first.
    """
    log = servo_log(episode.log)
    layout, values = log.states.layout, {}
    home = log.at_rest_on(home_action(episode.decoded.setup.environment)[None], slice(0, 1)).qpos
    for arm in log.posed_arms:
        tool, joints = log.tools[arm], layout.joint_groups[arm]
        addresses = layout.qpos_of(joints)
        poses = Poses(*(log.measurements[channel] for channel in pose_channels("eef", arm)))
        goals, qpos = tool.in_world(poses, log.by_joints), log.by_joints.qpos.copy()
        first = Kinematics(layout, qpos[:1], qpos[:1]).position_m(tool.frame)
        if (
            np.linalg.norm(first - goals.position_m[0]) > 0.01
            or np.abs(qpos[0, addresses]).max() > np.pi
        ):
            qpos[0, addresses] = home[0, addresses]
        for row in range(0, len(qpos), 3):
            qpos[row, addresses] = qpos[max(row - 1, 0), addresses]
            goal = Poses(*(part[row, None] for part in goals))
            solved = reach(layout, qpos[row, None], joints, tool.frame, goal, 3 if row else 40)
            qpos[row : row + 3, addresses] = solved[0, addresses]
        values[Quantity(kind="joints", of=arm)] = reach(layout, qpos, joints, tool.frame, goals)[
            :, addresses
        ]
        # Episodes start with open grippers, which decides where nothing else does.
        values[Quantity(kind="gripper", of=arm)] = np.ones((1, 1))
    return values


def _poses_disagree(episodes: Sequence[SearchEpisode]) -> bool:
    """Return whether any logged pose disagrees with the logged joints."""
    for episode in episodes:
        log, tolerances = servo_log(episode.log), episode.decoded.tolerances.by_channel_kind()
        errors = errors_between(log.measurements, log.measure(log.by_joints))
        share = 1e-2 if is_exact(episode) else 0.7
        for channel in (c for arm in log.posed_arms for c in pose_channels("eef", arm)):
            if errors[channel].max() > share * tolerances[channel.kind]:
                return True
    return False


def _explain_dependents(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Explain the poses and the later columns of joints by the first column of joints."""
    columns, options = ColumnMatcher(episodes), []
    firsts = [first_values(episode) for episode in episodes]
    for index, family in enumerate(logged_parts(episodes[0])[1:], 1):
        if any(
            _differ(logged_parts(s)[index], values)
            for s, values in zip(episodes, firsts, strict=True)
        ):
            problem = columns.problem(_parts(family, firsts))
            options.append(
                explain(replace(problem, forms=[accumulated(problem, None)])).explanations
            )
    if _poses_disagree(episodes):
        options.append(_explain_poses(episodes))
    return combined(options)


def _explain_poses(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    log = servo_log(episodes[0].log)
    signals = {signal.quantity: signal for signal in reversed(episodes[0].decoded.signals)}
    parts: tuple[list[ImpliedSignal], list[ImpliedSignal]] = [], []
    for arm, index in product(log.posed_arms, (0, 1)):
        quantity = log.tools[arm].quantities()[index]
        signal = signals[quantity.model_copy(update={"in_frame": None})]
        if signal.origin:
            values = [servo_log(episode.log).by_joints.value(quantity) for episode in episodes]
            parts[index].append(ImpliedSignal(signal, values))
    return (
        ColumnMatcher(episodes, noise_m=noise_m(episodes[0])).poses(*parts, ())
        if parts[0]
        else [Explanation()]
    )
