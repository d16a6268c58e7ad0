"""Faults in the logged joints and poses of a recording of joint targets.

Where two columns disagree, either may be the wrong one. So each is taken as the truth in turn, and
the others are explained by it.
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
from replay.diagnosis.implied.columns import ColumnMatcher, Implied
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo.first_row import (
    other_quaternions,
    quaternion_order,
    rough_frame,
)
from replay.diagnosis.implied.servo.logs import servo_log
from replay.diagnosis.implied.servo.relative_forms import accumulated
from replay.diagnosis.matching.problem import cells_of, names_of
from replay.diagnosis.matching.vectors import explain

_MEASURED = {"joint_targets": "joints", "gripper_target": "gripper"}
_OTHER_ENGINE_M = 1.5e-3
_SAME = 1e-4
_FURTHEST_M = 10.0
_HELD_STEPS = 150  # few episodes touch anything this early
_PLAIN_KINDS = {"units", "axis_sign", "column_order"}


def measured(quantity: Quantity) -> Quantity:
    """A target counts as its joint."""
    return quantity.model_copy(update={"kind": _MEASURED.get(quantity.kind, quantity.kind)})


def logged_parts(specimen: SearchEpisode) -> list[dict[Quantity, Signal]]:
    """Joints and grippers, by the column or the family of columns that holds them."""
    signals = [own for own in specimen.episode.signals if not own.quantity.of_next_row]
    sharing = Counter(own.origin.column for own in signals if own.origin)
    families: dict[str, dict[Quantity, Signal]] = {}
    for signal in signals:
        quantity = measured(signal.quantity)
        if signal.origin and quantity.kind in ("joints", "gripper"):
            column = signal.origin.column
            family = column if sharing[column] > 1 else re.sub(r"[^/.]*$", "", column)
            families.setdefault(family, {}).setdefault(quantity, signal)
    return list(families.values())


def first_values(specimen: SearchEpisode) -> dict[Quantity, Floats]:
    return {measured(s.quantity): s.values for s in reversed(specimen.episode.signals)}


def is_exact(specimen: SearchEpisode) -> bool:
    """Whether our own servo can be inverted for it."""
    environment = specimen.episode.setup.environment
    if environment.recorded_in != "mujoco" or not environment.has_dynamics:
        return False
    kinds = {(s.quantity.kind, s.quantity.of) for s in specimen.episode.signals}
    return all(("joints", arm) in kinds for arm in environment.arms)


def noise_m(specimen: SearchEpisode) -> float:
    """By how much a tool may trail its joint targets, where those are all that is logged."""
    return 0.0 if is_exact(specimen) else _OTHER_ENGINE_M


def observation_explanations(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    plain = _implausible(specimens[0])
    plain += quaternion_order(specimens[0].after(plain))
    specimens = [specimen.after(plain) for specimen in specimens]
    if not specimens[0].episode.setup.environment.model_files:
        return [plain, *(plain + own for own in other_quaternions(specimens[0]))]
    frame = rough_frame(specimens[0])
    roots = best([Explanation(), *_roots([specimen.after(frame) for specimen in specimens])], 5)
    return [plain + own for own in _with_dependents(specimens, roots)]


def by_replay(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    """Corrections of the measured joints, by where the actions lead."""
    roots = []
    if families := logged_parts(specimens[0]):
        parts = _parts(families[0], [_replayed(specimen) for specimen in specimens])
        view = ColumnMatcher(specimens).view(parts, is_masked=False)
        roots = explain(replace(view, shifts=[0])).explanations[:1]
    return _with_dependents(specimens, [root for root in roots if root.faults])


def _with_dependents(
    specimens: Sequence[SearchEpisode], roots: list[Explanation]
) -> list[Explanation]:
    options, copies = list[Explanation](), _copies(specimens)
    for root in sorted(roots, key=lambda own: not own.faults):
        if not root.faults and any(map(_settles_it, options)) and _poses_are_off(specimens):
            break
        rest = _dependents([specimen.after(root) for specimen in specimens])
        options += [replace(root, misfit=0) + _named_as(root, own, copies) for own in rest[:3]]
    return best(options)


def _settles_it(explanation: Explanation) -> bool:
    """One fault of the joints that leaves the poses right. Either may be the shifted one."""
    is_whole = not explanation.misfit and not explanation.is_rough
    return is_whole and len(explanation.kinds) == 1 and explanation.kinds != ["time_shift"]


def _copies(specimens: Sequence[SearchEpisode]) -> set[str]:
    """The later columns that hold just what the first does, as a fault's subject names them."""
    families = [logged_parts(specimen) for specimen in specimens]
    return {
        f"'{signal.origin.column}'"
        for index, family in enumerate(families[0][1:], 1)
        if not any(
            _differ(own[index], first_values(specimen))
            for own, specimen in zip(families, specimens, strict=True)
        )
        for signal in family.values()
        if signal.origin
    }


def _named_as(root: Explanation, rest: Explanation, copies: set[str]) -> Explanation:
    """A copy has the first column's fault, though its grippers alone look like another."""
    sized = next((own for own in root.faults if own.kind in ("scale", "normalized")), None)

    def renamed(fault: Fault) -> Fault:
        is_copy = all(column in copies for column in fault.subjects)
        if sized is None or not is_copy or fault.kind != "gripper" or "gripper" in root.kinds:
            return fault
        return replace(sized, subject=fault.subject, corrections=fault.corrections)

    return replace(rest, faults=tuple(map(renamed, rest.faults)))


def _implausible(specimen: SearchEpisode) -> Explanation:
    """Units that no robot's joints or poses can be in, where no model says more."""
    setup, faults = specimen.episode.setup, []
    if setup.environment.has_dynamics and not is_exact(specimen):
        return Explanation()
    for kind, most, scale, unit in (
        ("joints", MOST_RADIANS, np.pi / 180, "degrees"),
        ("position", _FURTHEST_M, 1e-3, "millimetres"),
    ):
        for subject, signals in (
            (None, specimen.episode.signals),
            (ACTIONS, setup.commands.values()),
        ):
            own = [
                (s.origin, s.values)
                for s in signals
                if s.origin and measured(s.quantity).kind == kind and s.quantity.of != "lift"
            ]
            if own and max(np.median(np.abs(values).max(axis=1)) for _, values in own) > most:
                names = names_of(cell for origin, _ in own for cell in cells_of(origin))
                named = subject or ", ".join(
                    dict.fromkeys(f"'{origin.column}'" for origin, _ in own)
                )
                correction = Rescale(columns=names, scale=scale)
                faults.append(Fault("units", named, f"in {unit}", "converted", (correction,)))
    # With a model, the actions' units are found later by matching them with the solved targets.
    is_modelled = setup.environment.has_dynamics
    faults = [fault for fault in faults if fault.subject != ACTIONS or not is_modelled]
    if is_modelled and not _starts_near_home(specimen.after(Explanation(tuple(faults)))):
        return Explanation()
    return Explanation(tuple(faults))


def _starts_near_home(specimen: SearchEpisode) -> bool:
    """Or at least within the joints' ranges."""
    log = specimen.log
    model, layout = log.states.layout.model, log.states.layout
    joints_rad = log.reset_states.qpos[:, layout.qpos_of(layout.arm_joints)]
    low, high = model.jnt_range[layout.arm_joints].T
    return bool(((joints_rad > low - 0.1) & (joints_rad < high + 0.1) | (low == high)).all())


def _roots(specimens: Sequence[SearchEpisode]) -> Iterator[Explanation]:
    """Corrections of the first column of joints, by each other source."""
    first, columns = specimens[0], ColumnMatcher(specimens)
    if not (families := logged_parts(first)):
        return
    sources = []
    is_off = _poses_are_off(specimens) or any(_is_beyond_its_range(own) for own in specimens)
    if is_off and first.episode.setup.environment.has_dynamics:
        sources.append([_solved_from_poses(specimen) for specimen in specimens])
        columns = ColumnMatcher(specimens, noise_m=noise_m(first))
    others = [[_other_copies(specimen)[how] for specimen in specimens] for how in (0, 1)]
    sources += [own for own in others if own[0] and _differ(families[0], own[0])]
    for source in sources:
        view, columns = columns.view(_parts(families[0], source)), ColumnMatcher(specimens)
        leader = explain(replace(view, forms=[accumulated(view, None)])).explanations[0]
        if not leader.is_rough:
            yield leader
    if is_exact(first):
        home = _parts(families[0], [_home(specimen) for specimen in specimens])
        options = explain(replace(columns.view(home, is_masked=False), shifts=[0])).explanations
        yield from [
            own for own in options if own.misfit < 1 and _PLAIN_KINDS.issuperset(own.kinds)
        ][:1]


def _is_beyond_its_range(specimen: SearchEpisode) -> bool:
    """Of a gripper whose logged opening is its target."""
    grippers = [s for q, s in logged_parts(specimen)[0].items() if q.kind == "gripper"]
    return not is_exact(specimen) and any(
        any(openings_out_of_range("", signal.values[:, 0])) for signal in grippers
    )


def _parts(
    family: dict[Quantity, Signal], source: Sequence[dict[Quantity, Floats]]
) -> list[Implied]:
    return [
        Implied(signal, [own.get(quantity, np.full_like(signal.values, np.nan)) for own in source])
        for quantity, signal in family.items()
    ]


def _differ(family: dict[Quantity, Signal], values: dict[Quantity, Floats]) -> bool:
    return any(
        np.nanmax(np.abs(signal.values - values[quantity][: len(signal.values)]), initial=0) > _SAME
        for quantity, signal in family.items()
        if quantity in values
    )


def _other_copies(specimen: SearchEpisode) -> tuple[dict[Quantity, Floats], dict[Quantity, Floats]]:
    """The later columns of the same joints, and the actions of the rows before."""
    later = {q: s.values for own in logged_parts(specimen)[:0:-1] for q, s in own.items()}
    asked = {}
    if not is_exact(specimen):
        for quantity, command in specimen.episode.setup.commands.items():
            if quantity.kind in ("joints", "gripper"):
                rows = np.pad(command.values, ((1, 0), (0, 0)), constant_values=np.nan)
                asked[quantity] = rows[: specimen.rows]
    return later, asked


def _home(specimen: SearchEpisode) -> dict[Quantity, Floats]:
    environment = specimen.episode.setup.environment
    home = home_action(environment)[None]
    return {q: home[:, own] for q, own in action_parts(environment) if q.kind == "joints"}


def _replayed(specimen: SearchEpisode) -> dict[Quantity, Floats]:
    """Where the actions lead from the robot's home, or else from rest on the first of them."""
    episode, simulator = specimen.episode, ServoSimulator(specimen.episode.setup)
    actions, layout = episode.actions[: min(_HELD_STEPS, specimen.rows // 2)], simulator.layout
    start, home = actions[0].copy(), home_action(episode.setup.environment)
    joints = [own for q, own in action_parts(episode.setup.environment) if q.kind == "joints"]
    if max(np.abs(start - home)[own].max() for own in joints) < 0.1:
        for own in joints:
            start[own] = home[own]
    simulator.reset(simulator.qpos_at(start[None])[0], np.zeros(layout.model.nv), start)
    run = simulator.play(actions)
    states = Kinematics(layout, run.qpos, run.qvel)
    values = {}
    for arm, spec in zip(layout.arms, episode.setup.environment.arms.values(), strict=True):
        joints_of_arm = Quantity(kind="joints", of=arm.name)
        values[joints_of_arm] = states.value(joints_of_arm)
        if spec.fingers:
            closed, opened = next(iter(spec.fingers.values()))
            finger = run.qpos[:, layout.qpos_of(arm.fingers[:1])]
            values[Quantity(kind="gripper", of=arm.name)] = (finger - closed) / (opened - closed)
    return values


def _solved_from_poses(specimen: SearchEpisode) -> dict[Quantity, Floats]:
    """Each row from the one before, so that the logged joints choose no more than the first."""
    log = servo_log(specimen.log)
    layout, values = log.states.layout, {}
    home = log.at_rest_on(home_action(specimen.episode.setup.environment)[None], slice(0, 1)).qpos
    for arm in log.posed_arms:
        tool, joints = log.tools[arm], layout.joint_groups[arm]
        own = layout.qpos_of(joints)
        poses = Poses(*(log.measurements[channel] for channel in pose_channels("eef", arm)))
        goals, qpos = tool.in_world(poses, log.by_joints), log.by_joints.qpos.copy()
        first = Kinematics(layout, qpos[:1], qpos[:1]).position_m(tool.frame)
        if np.linalg.norm(first - goals.position_m[0]) > 0.01 or np.abs(qpos[0, own]).max() > np.pi:
            qpos[0, own] = home[0, own]
        for row in range(0, len(qpos), 3):
            qpos[row, own] = qpos[max(row - 1, 0), own]
            goal = Poses(*(part[row, None] for part in goals))
            solved = reach(layout, qpos[row, None], joints, tool.frame, goal, 3 if row else 40)
            qpos[row : row + 3, own] = solved[0, own]
        values[Quantity(kind="joints", of=arm)] = reach(layout, qpos, joints, tool.frame, goals)[
            :, own
        ]
        # Episodes start with open grippers, which decides where nothing else does.
        values[Quantity(kind="gripper", of=arm)] = np.ones((1, 1))
    return values


def _poses_are_off(specimens: Sequence[SearchEpisode]) -> bool:
    for specimen in specimens:
        log, tolerances = servo_log(specimen.log), specimen.episode.tolerances.by_channel_kind()
        errors = errors_between(log.measurements, log.measure(log.by_joints))
        share = 1e-2 if is_exact(specimen) else 0.7
        for channel in (c for arm in log.posed_arms for c in pose_channels("eef", arm)):
            if errors[channel].max() > share * tolerances[channel.kind]:
                return True
    return False


def _dependents(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    """The poses and the other columns of joints, by the first column."""
    columns, options = ColumnMatcher(specimens), []
    firsts = [first_values(specimen) for specimen in specimens]
    for index, family in enumerate(logged_parts(specimens[0])[1:], 1):
        if any(
            _differ(logged_parts(s)[index], own) for s, own in zip(specimens, firsts, strict=True)
        ):
            view = columns.view(_parts(family, firsts))
            options.append(explain(replace(view, forms=[accumulated(view, None)])).explanations)
    if _poses_are_off(specimens):
        options.append(_poses(specimens))
    return combined(options)


def _poses(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    log = servo_log(specimens[0].log)
    signals = {signal.quantity: signal for signal in reversed(specimens[0].episode.signals)}
    parts: tuple[list[Implied], list[Implied]] = [], []
    for arm, index in product(log.posed_arms, (0, 1)):
        quantity = log.tools[arm].quantities()[index]
        signal = signals[quantity.model_copy(update={"in_frame": None})]
        if signal.origin:
            values = [servo_log(own.log).by_joints.value(quantity) for own in specimens]
            parts[index].append(Implied(signal, values))
    return (
        ColumnMatcher(specimens, noise_m=noise_m(specimens[0])).poses(*parts, ())
        if parts[0]
        else [Explanation()]
    )
