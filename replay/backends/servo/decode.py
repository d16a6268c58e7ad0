"""Decoding a stored record of joint targets into an `Episode`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from replay.backends.servo import commands as action_assembly
from replay.backends.servo.calibration import calibrations
from replay.backends.servo.copies import COPY_ADVICE, describe_copies
from replay.backends.servo.environment import ServoEnvironment, Task
from replay.backends.servo.paths import arm_paths
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.unpacking import Unpacker
from replay.conventions.chunks import chunk_length
from replay.conventions.columns import as_table, common_rows, left_over
from replay.conventions.patterns import name_regex
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Image, rounding_step
from replay.core.episode import (
    FLOAT32_PRECISION,
    Episode,
    ModelFreeInputs,
    Signal,
    unchecked_images_note,
)
from replay.core.errors import UnexpectedShape, Unreadable, Unverifiable, choices_hint
from replay.core.quantity import Quantity
from replay.formats.base import Record

_MAX_STRIDE = 1000


def decode_servo(
    record: Record,
    convention: Convention,
    environment: ServoEnvironment,
    is_chosen: bool,
    tables_holding_joints: Collection[str] = (),
) -> Episode[ServoSetup]:
    """Decode a record. `is_chosen` says whether the user named the environment.

    `tables_holding_joints` names the convention's tables whose joints some episode fills.
    """
    columns = convention.columns
    if columns.actions in record.columns and not any(record.columns[columns.actions].shape):
        raise UnexpectedShape("The episode has no rows, so there is nothing to compare.")
    if environment.has_dynamics and "chunk_length" not in columns.model_fields_set:
        columns = columns.model_copy(
            update={"chunk_length": chunk_length([record], columns.actions)}
        )
    whole, padding = None, list[str]()
    if environment.has_dynamics and not convention.actions:
        whole = action_assembly.stored_actions(record, columns, environment, padding)
    unpacked = Unpacker(record, convention, convention.observations, environment)
    parts = Unpacker(record, convention, convention.actions, environment)
    assumed, unchecked = [*unpacked.assumed, *padding], [*unpacked.unchecked, *parts.unchecked]
    rate_hz = convention.recorder.rate_hz or _rate_hz(record, columns, environment)
    if not is_chosen and environment.has_dynamics:
        assumed.insert(0, f"the robot is {environment.name}")

    observed = action_assembly.drop_unused(
        unpacked.signals, parts.signals, False, "observations" in tables_holding_joints, unchecked
    )
    logged = {signal.quantity: signal for signal in reversed(observed)}
    used = action_assembly.drop_unused(
        parts.signals, observed, True, "actions" in tables_holding_joints, unchecked
    )
    stated = [action_assembly.to_absolute(signal, logged, rate_hz) for signal in used]
    commands = {signal.quantity: signal for signal in stated}
    action_assembly.check_not_all_zero(
        record, {part.column for part in parts.used}, commands, observed
    )
    if commands:
        actions = action_assembly.assemble_actions(commands, logged, environment, assumed)
    elif whole is not None:
        actions, commands = whole
    elif not environment.has_dynamics:
        raise UnexpectedShape(
            "No column is known to hold the actions. Name their parts under [actions] in a "
            "convention file: replay inspect --write-config starts one."
        )
    else:
        actions = action_assembly.next_targets(record, columns, observed, environment)
        assumed.append("each action is the next row's joint targets")

    if not observed and not environment.has_dynamics and len(record.columns) > 1:
        raise UnexpectedShape(
            "No logged value follows the actions. They may belong to other episodes, or be in a "
            "form that is not known. Name their parts in a convention file."
        )
    lengths = {signal.name: len(signal.values) for signal in observed}
    rows = common_rows(record, lengths, len(actions))
    if columns.padding in record.columns and record.columns[columns.padding][-1:].any():
        actions = actions[:-1]
        rows = min(rows, len(actions) + 1)
    if rows < 2:
        raise UnexpectedShape(
            "No state is logged after any action, so there is nothing to compare."
        )
    signals = [replace(signal, values=signal.values[:rows]) for signal in observed]
    # Without dynamics, copies are found once for the whole dataset.
    copies = _copied_quantities(signals, commands) if environment.has_dynamics else set()
    signals = [_as_commanded(signal) if signal.quantity in copies else signal for signal in signals]
    if copied := [(c, 1.0) for q, c in commands.items() if q in copies and not q.is_pose]:
        unchecked.append(f"{describe_copies(copied)}, so that is no evidence. {COPY_ADVICE}")
    unsimulated = [
        signal
        for signal in signals
        if signal.quantity not in copies
        and environment.has_dynamics
        and signal.quantity.of in ("lift", "base")
    ]
    are_deltas = any(command.was_delta for command in commands.values())
    if chunks := action_assembly.stored_chunks(record, columns, are_deltas):
        assumed.append(
            f"each row holds {columns.chunk_length} actions, of which the first is played"
        )
    invalid = (*unpacked.invalid_columns, *parts.invalid_columns)

    posed = [
        {s.quantity.of for s in signals if s.quantity.kind == k} for k in ("position", "rotation")
    ]
    placed = set.intersection(*posed)
    is_simulated = stated_as_simulated(record, columns)
    setup = ServoSetup(
        environment=environment,
        rate_hz=rate_hz,
        task=_task(environment, placed, convention.objects),
        objects=frozenset({*placed, *convention.objects}),
        object_starts={name: at for name, at in convention.objects.items() if name not in placed},
        arm_distance_m=convention.recorder.arm_distance_m,
        stiffness=convention.servo.stiffness,
        robot_is_assumed=not is_chosen and not is_simulated,
        is_real_robot=is_simulated is not None and not is_simulated,
        pose_frame=convention.poses.frame or "world",
        is_driven_by_poses=convention.poses.drive_arms,
        commands=commands,
        copies=frozenset(copies),
    )

    image_loaders = _cameras(record, columns)
    played = [] if whole is None else [columns.actions, *columns.action_parts]
    played += [columns.actions] if chunks else []
    others = left_over(record, [*played, columns.padding], [*unpacked.used, *parts.used])
    others += tuple(
        n for n, load in record.image_loaders.items() if load not in image_loaders.values()
    )
    if image_loaders:
        unchecked.append(unchecked_images_note(image_loaders))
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
        model_free=ModelFreeInputs(
            tuple(signals),
            commands,
            tuple(unsimulated),
            invalid,
            chunks,
            tuple(arm_paths(signals, commands, copies, environment.has_dynamics)),
        ),
        other_columns=others,
        actions_precision=rounding_step(actions),
        calibrations=calibrations(record, convention, signals),
    )


def stated_as_simulated(record: Record, columns: Columns) -> bool | None:
    """Return whether a file says that it is of a simulation, or None if it does not say."""
    stated = record.attributes.get(columns.is_simulated)
    return bool(stated) if isinstance(stated, np.bool_ | np.integer) else None


def _copied_quantities(signals: list[Signal], commands: Mapping[Quantity, Signal]) -> set[Quantity]:
    """Return the quantities whose logged state is only a copy of the previous row's command.

    No servo reaches its target to the last digit. An idle arm's state can truly equal its command,
    so a kind counts only if all of its parts are copies.
    """

    def is_copy(signal: Signal) -> bool:
        following, command = signal.values[1:], commands[signal.quantity].values
        has_same_width = following.shape[1] == command.shape[1]
        return has_same_width and np.allclose(
            following, command[: len(following)], 0, 8 * FLOAT32_PRECISION
        )

    by_kind: dict[tuple[str, bool], list[Signal]] = {}
    for signal in signals:
        if signal.quantity in commands:
            key = signal.quantity.kind, signal.quantity.of == "lift"
            by_kind.setdefault(key, []).append(signal)
    return {
        s.quantity
        for same_kind in by_kind.values()
        if all(map(is_copy, same_kind))
        for s in same_kind
    }


def _as_commanded(signal: Signal) -> Signal:
    return replace(signal, quantity=signal.quantity.as_target())


def _task(
    environment: ServoEnvironment, logged: Collection[str], started: Collection[str]
) -> Task | None:
    """Return the task that has the objects whose poses the log or the convention gives."""
    known = {name for task in environment.tasks.values() for name in task.objects}
    if not known:
        return None
    for name in started:
        if name not in known:
            hint = choices_hint(name, sorted(known))
            raise Unverifiable(f"The environment {environment.name} has no object '{name}'. {hint}")
    placed = known & {*logged, *started}
    fitting = [task for task in environment.tasks.values() if placed.issubset(task.objects)]
    if not fitting:
        raise Unverifiable(f"No task of {environment.name} has all of {', '.join(sorted(placed))}.")
    return fitting[0] if placed else None


def _rate_hz(record: Record, columns: Columns, environment: ServoEnvironment) -> float:
    """Return the record's rate, or that of its stride, or else the environment's."""
    if record.rate_hz is not None:
        return record.rate_hz
    stride = record.attributes.get(columns.stride)
    if stride is None or environment.timestep_s is None:
        return environment.rate_hz
    if not isinstance(stride, np.number) or not 1 <= stride <= _MAX_STRIDE:
        raise Unreadable(f"{record.file}: {columns.stride} is not a count of steps: {stride!r}.")
    return 1 / (float(stride) * environment.timestep_s)


def _cameras(record: Record, columns: Columns) -> dict[str, Callable[[int], Image]]:
    """Return each camera's image loader. Depth maps and point clouds are left out."""
    loaders = record.image_loaders
    return {name: loaders[key] for name, key in columns.cameras.items() if key in loaders} | {
        match.groupdict().get("camera", name): loader
        for pattern in columns.images
        for name, loader in loaders.items()
        if (match := name_regex(pattern, []).fullmatch(name))
    }
