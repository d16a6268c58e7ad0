"""From a stored record of joint targets and a convention to an `Episode`."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from replay.arrays import Floats, Image
from replay.conventions.columns import as_table, common_rows, is_numeric, required
from replay.conventions.flaws import find_flaws
from replay.conventions.schema import Columns, Convention
from replay.conventions.unpacking import Unpacker, name_regex
from replay.environments.servo_schema import ServoEnvironment, Task
from replay.episode import FLOAT32_PRECISION, Episode, ServoSetup, Signal
from replay.errors import Unreadable, Unverifiable, choices_hint
from replay.quantity import Quantity
from replay.readers.base import Record

_AS_TARGET = {"joints": "joint_targets", "gripper": "gripper_target"}
_LONGEST_STRIDE = 1000


def decode_servo(
    record: Record, convention: Convention, environment: ServoEnvironment, is_chosen: bool
) -> Episode[ServoSetup]:
    """`is_chosen` if the user named the environment."""
    columns = convention.columns
    stored_actions = _stored_actions(record, columns, environment)
    unpacked = Unpacker(record, convention, environment)
    assumed, unchecked = unpacked.assumed, unpacked.unchecked
    if not is_chosen:
        assumed.insert(0, f"the robot is {environment.name}")

    actions = stored_actions
    if actions is None:
        actions = _next_targets(record, columns, unpacked.signals, environment)
        assumed.append("each action is the next row's joint targets")
    lengths = {signal.name: len(signal.values) for signal in unpacked.signals}
    rows = common_rows(record, lengths, len(actions))
    if columns.padding in record.columns and record.columns[columns.padding][-1:].any():
        actions = actions[:-1]
        rows = min(rows, len(actions) + 1)
    if rows < 2:
        raise Unverifiable("No state is logged after any action, so there is nothing to compare.")
    commands = dict(_commands(actions, environment))
    signals = [replace(signal, values=signal.values[:rows]) for signal in unpacked.signals]
    signals = _copies_as_targets(signals, commands, unchecked)
    flaws = [*unpacked.flaws, *find_flaws(signals, {} if stored_actions is None else commands)]

    posed = [
        {s.quantity.of for s in signals if s.quantity.kind == k} for k in ("position", "rotation")
    ]
    logged = set.intersection(*posed)
    task = _task(environment, logged, convention.objects)
    is_simulated = record.attributes.get(columns.is_simulated)
    is_simulated = is_simulated if isinstance(is_simulated, np.bool_ | np.integer) else None
    setup = ServoSetup(
        environment=environment,
        rate_hz=convention.recorder.rate_hz or _rate_hz(record, columns, environment),
        task=task,
        objects=frozenset({*logged, *convention.objects}),
        object_starts={name: at for name, at in convention.objects.items() if name not in logged},
        arm_distance_m=convention.recorder.arm_distance_m,
        robot_is_assumed=not is_chosen and not is_simulated,
        is_real_robot=is_simulated is not None and not is_simulated,
    )

    image_loaders = _cameras(record, columns)
    known = {*unpacked.used_columns, columns.actions, *columns.action_parts, columns.success}
    if others := [name for name in _row_columns(record, len(actions)) if name not in known]:
        unchecked.append(f"{', '.join(others)}: not compared with anything")
    if image_loaders:
        unchecked.append(f"images ({', '.join(image_loaders)})")
    if rows == len(actions):
        unchecked.append("the last action: no state is logged after it")
    has_success = columns.success in record.columns
    return Episode(
        id=record.id,
        actions=actions,
        setup=setup,
        signals=tuple(signals),
        states=None,
        tolerances=environment.tolerances.changed_by(convention.tolerances),
        states_precision=FLOAT32_PRECISION,
        success=bool(as_table(record, columns.success).any()) if has_success else None,
        assumed=tuple(assumed),
        unchecked=tuple(unchecked),
        image_loaders=image_loaders,
        flaws=tuple(flaws),
    )


def _stored_actions(
    record: Record, columns: Columns, environment: ServoEnvironment
) -> Floats | None:
    names = (columns.actions,) if columns.actions in record.columns else columns.action_parts
    if not any(name in record.columns for name in names):
        return None
    parts = {name: required(record, name) for name in names}
    if len({len(part) for part in parts.values()}) > 1:
        lengths = ", ".join(f"{len(part)} of '{name}'" for name, part in parts.items())
        raise Unreadable(f"{record.file}: the action's parts have unequal rows: {lengths}.")
    actions = np.hstack(list(parts.values()))
    environment.check_width("The actions are", actions.shape[1], environment.action_width)
    return actions


def _commands(actions: Floats, environment: ServoEnvironment) -> Iterator[tuple[Quantity, Floats]]:
    for name, columns in environment.action_slices().items():
        joints, gripper = np.split(
            actions[:, columns], [len(environment.arms[name].joints)], axis=1
        )
        yield Quantity(kind="joint_targets", of=name), joints
        if gripper.shape[1]:
            yield Quantity(kind="gripper_target", of=name), gripper


def _next_targets(
    record: Record, columns: Columns, signals: list[Signal], environment: ServoEnvironment
) -> Floats:
    logged = {signal.quantity: signal for signal in reversed(signals)}
    needed = [
        quantity for quantity, _ in _commands(np.zeros((0, environment.action_width)), environment)
    ]
    if not all(quantity in logged for quantity in needed):
        required(record, columns.actions)  # which raises
    parts = [logged[quantity] for quantity in needed]
    rows = common_rows(record, {p.name: len(p.values) for p in parts}, len(parts[0].values) - 1)
    return np.hstack([part.values[1:rows] for part in parts])


def _copies_as_targets(
    signals: list[Signal], commands: dict[Quantity, Floats], unchecked: list[str]
) -> list[Signal]:
    """No servo is on its target to the last digit: such a state is the command, logged again."""
    for kind, target_kind in _AS_TARGET.items():
        relabelled = {
            index: replace(signal, quantity=target)
            for index, signal in enumerate(signals)
            if signal.quantity.kind == kind
            and (target := signal.quantity.model_copy(update={"kind": target_kind})) in commands
        }
        if relabelled and all(
            np.allclose(s.values[1:], commands[s.quantity][: len(s.values) - 1], 0, 8 * s.precision)
            for s in relabelled.values()
        ):
            signals = [relabelled.get(index, signal) for index, signal in enumerate(signals)]
            unchecked.append(f"the logged {kind}: each action is a copy of the next row")
    return signals


def _task(
    environment: ServoEnvironment, logged: Collection[str], started: Collection[str]
) -> Task | None:
    """The one whose objects the log or the convention places."""
    known = {name for task in environment.tasks.values() for name in task.objects}
    if not known:
        return None
    for name in (name for name in started if name not in known):
        hint = choices_hint(name, sorted(known))
        raise Unverifiable(f"The environment {environment.name} has no object '{name}'. {hint}")
    placed = known & {*logged, *started}
    fitting = [task for task in environment.tasks.values() if placed <= set(task.objects)]
    if not fitting:
        raise Unverifiable(f"No task of {environment.name} has all of {', '.join(sorted(placed))}.")
    return fitting[0] if placed else None


def _rate_hz(record: Record, columns: Columns, environment: ServoEnvironment) -> float:
    stride = record.attributes.get(columns.stride)
    if stride is None or environment.timestep_s is None:
        return environment.rate_hz
    if not isinstance(stride, np.number) or not 1 <= stride <= _LONGEST_STRIDE:
        raise Unreadable(f"{record.file}: {columns.stride} is not a count of steps: {stride!r}.")
    return 1 / (float(stride) * environment.timestep_s)


def _cameras(record: Record, columns: Columns) -> dict[str, Callable[[int], Image]]:
    """Depth maps and point clouds are not cameras."""
    return {
        match.groupdict().get("camera", name): loader
        for pattern in columns.images
        for name, loader in record.image_loaders.items()
        if (match := name_regex(pattern, []).fullmatch(name))
    }


def _row_columns(record: Record, steps: int) -> list[str]:
    return [
        name
        for name, values in record.columns.items()
        if values.size and len(values) in (steps, steps + 1) and is_numeric(record, name)
    ]
