"""Assembling an episode's actions in the environment's layout, from one column or from parts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from replay.backends.servo.environment import ServoEnvironment
from replay.conventions.chunks import unpadded_width
from replay.conventions.columns import common_rows, required
from replay.conventions.schema import Columns
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.episode import ActionChunks, Origin, Signal
from replay.core.errors import UnexpectedShape, Unreadable, Unverifiable
from replay.core.quantity import Quantity
from replay.formats.base import Record

_STILL_RANGE, _CLEARLY_NONZERO = 1e-3, 0.05
_BASE_AND_LIFT = ("base", "lift")


def action_parts(environment: ServoEnvironment) -> Iterator[tuple[Quantity, slice]]:
    """Yield each slice of an action, with the quantity that would measure its effect."""
    for name, span in environment.action_slices().items():
        split = span.start + len(environment.arms[name].joints)
        yield Quantity(kind="joints", of=name), slice(span.start, split)
        if split < span.stop:
            yield Quantity(kind="gripper", of=name), slice(split, span.stop)
    if environment.mobile_base:
        yield Quantity(kind="twist", of="base"), environment.twist_slice
    if environment.lift:
        yield Quantity(kind="joints", of="lift"), slice(environment.action_width - 1, None)


def stored_actions(
    record: Record, columns: Columns, environment: ServoEnvironment, assumed: list[str]
) -> tuple[Floats, dict[Quantity, Signal]] | None:
    """Return actions that are stored in the environment's layout, and their parts, or None."""
    present = {*record.columns, *record.image_loaders}
    names = (columns.actions,) if columns.actions in present else columns.action_parts
    if not present & set(names):
        return None
    parts = {name: required(record, name) for name in names}
    if len({len(part) for part in parts.values()}) > 1:
        lengths = ", ".join(f"{len(part)} of '{name}'" for name, part in parts.items())
        raise Unreadable(f"{record.file}: the action's parts have unequal rows: {lengths}.")
    actions = np.hstack(list(parts.values()))
    actions = actions[:, : actions.shape[1] // columns.chunk_length]
    if actions.shape[1] > environment.action_width >= unpadded_width(actions):
        actions = actions[:, : environment.action_width]
        assumed.append("the actions are padded with zeros")
    environment.check_width("The actions are", actions.shape[1], environment.action_width)
    sources = [(name, index) for name, part in parts.items() for index in range(part.shape[1])]
    commands = {}
    for quantity, span in action_parts(environment):
        (column, start), (last_column, last) = sources[span][0], sources[span][-1]
        origin = Origin(column, start, last + 1) if column == last_column else None
        commands[quantity] = Signal(columns.actions, quantity, actions[:, span], origin=origin)
    return actions, commands


def stored_chunks(record: Record, columns: Columns, are_deltas: bool) -> ActionChunks | None:
    """Return the chunks of actions, or None if each row holds a single action."""
    if columns.chunk_length == 1:
        return None
    values = required(record, columns.actions)
    if values.shape[1] % columns.chunk_length:
        raise UnexpectedShape(
            f"'{columns.actions}' is {values.shape[1]} wide, which is no whole number of the "
            f"{columns.chunk_length} actions that chunk_length states."
        )
    shape = len(values), columns.chunk_length, values.shape[1] // columns.chunk_length
    return ActionChunks(columns.actions, values.reshape(shape), are_deltas)


def next_targets(
    record: Record, columns: Columns, signals: list[Signal], environment: ServoEnvironment
) -> Floats:
    """Return each next row's logged drive targets, for a log that stores no actions."""
    logged = {signal.quantity: signal for signal in reversed(signals)}
    needed = [quantity.as_target() for quantity, _ in action_parts(environment)]
    if not all(quantity in logged for quantity in needed):
        required(record, columns.actions)
        raise UnexpectedShape(
            f"No part of '{columns.actions}' is known to command the robot. Name its parts under "
            "[actions] in a convention file."
        )
    parts = [logged[quantity] for quantity in needed]
    rows = common_rows(record, {p.name: len(p.values) for p in parts}, len(parts[0].values) - 1)
    return np.hstack([part.values[1:rows] for part in parts])


def holds_joints(parts: list[Signal]) -> bool:
    """Return whether any of the parts holds arm joints that are not all zero."""
    return any(
        p.quantity.kind == "joints" and p.quantity.of != "lift" and p.values.any() for p in parts
    )


def drop_unused(
    parts: list[Signal],
    counterparts: list[Signal],
    are_commands: bool,
    others_hold_joints: bool,
    unchecked: list[str],
) -> list[Signal]:
    """Return the parts without those that a wide layout has only filled with zeros.

    A command of zero means something to a base or a lift, and so does a delta of zero.
    `counterparts` are the commands if `parts` are the observations, and the other way round.
    """
    others = {signal.quantity: signal.values for signal in counterparts}
    kept = []
    # If another arm or episode has joint values, zeros mean an arm at its home pose.
    has_joints = others_hold_joints or holds_joints(parts)
    for part in parts:
        quantity = part.quantity
        is_base_or_lift = quantity.of in _BASE_AND_LIFT
        may_be_unused = quantity.kind in ("joints", "twist") and not (
            are_commands and is_base_or_lift
        )
        may_be_unused &= is_base_or_lift or not has_joints
        counterpart_is_nonzero = np.abs(others.get(quantity, 0)).max(initial=0) > _CLEARLY_NONZERO
        if may_be_unused and counterpart_is_nonzero and not part.values.any():
            unchecked.append(f"{part.name}: it is all zeros, so it counts as unused")
        else:
            kept.append(part)
    return kept


def check_not_all_zero(
    record: Record, names: Collection[str], commands: Collection[Quantity], logged: list[Signal]
) -> None:
    """Raise if the arms are logged and every action is zero, which no unused part explains."""
    has_arms, are_commanded = (
        any(q.of not in _BASE_AND_LIFT and q.kind != "values" for q in quantities)
        for quantities in ([signal.quantity for signal in logged], commands)
    )
    is_blank = bool(names) and not any(record.columns[name].any() for name in names)
    if is_blank and has_arms and not are_commanded:
        listed = ", ".join(f"'{name}'" for name in sorted(names))
        raise Unreadable(f"{record.file}: every action in {listed} is all zeros.")


def to_absolute(command: Signal, logged: Mapping[Quantity, Signal], rate_hz: float) -> Signal:
    """Return a command as an absolute target.

    A delta counts from the state of its own row, along the axes that the state is given in. So does
    a velocity, which lasts for one row. An index that nothing commands stays at its state.
    """
    stored, quantity = command.quantity, command.quantity.absolute()
    state = logged.get(quantity)
    start = None if state is None else state.values[: len(command.values)]
    if start is not None and command.origins and len(start) == len(command.values):
        missing = [i for i in range(start.shape[1]) if command.origin_of(i) is None]
        values = np.pad(
            command.values, ((0, 0), (0, max(start.shape[1] - len(command.origins), 0)))
        )
        values[:, missing] = start[:, missing] if stored == quantity else 0
        command = replace(command, values=values)
    if stored == quantity:
        return command
    if start is None or start.shape != command.values.shape:
        if quantity.kind == "values":
            return command
        form = "velocity" if stored.is_velocity else "delta"
        raise Unverifiable(
            f"'{command.name}' is a {form}, and the state that it changes is not logged."
        )
    duration = 1 / rate_hz if stored.is_velocity else 1.0
    if quantity.kind == "rotation":  # which was unpacked as the turn of one row
        values = quaternions.multiply(command.values, start)
    else:
        values = start + duration * command.values
    return replace(
        command, quantity=quantity, values=values, was_delta=True, was_velocity=stored.is_velocity
    )


def assemble_actions(
    commands: Mapping[Quantity, Signal],
    logged: Mapping[Quantity, Signal],
    environment: ServoEnvironment,
    assumed: list[str],
) -> Floats:
    """Lay the commands out as the environment's actions.

    A part that nothing commands keeps its first value. Joints that are commanded through poses are
    solved later.
    """
    actions = np.zeros((len(next(iter(commands.values())).values), environment.action_width))
    for quantity, columns in action_parts(environment):
        start = logged.get(quantity) or logged.get(quantity.as_target())
        if quantity in commands:
            actions[:, columns] = commands[quantity].values
            continue
        if start is not None and quantity.kind != "twist":
            actions[:, columns] = start.values[:1]
        has_pose_command = Quantity(kind="position", of=f"{quantity.of}_eef") in commands
        if (quantity.kind == "joints" and has_pose_command) or not environment.has_dynamics:
            continue
        if start is not None and np.ptp(start.values, axis=0).max(initial=0) > _STILL_RANGE:
            raise Unverifiable(
                f"'{start.name}' moves, and no part of the action is known to command it. Name "
                "that part under [actions] in a convention file."
            )
        assumed.append(f"no action commands the {quantity.kind} of {quantity.of}")
    return actions
