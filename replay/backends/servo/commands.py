"""An episode's actions, as its environment takes them, from one column or from described parts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from replay.backends.servo.environment import ServoEnvironment
from replay.conventions.columns import common_rows, required
from replay.conventions.schema import Columns
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.episode import Origin, Signal
from replay.core.errors import UnexpectedShape, Unreadable, Unverifiable
from replay.core.quantity import Quantity
from replay.formats.base import Record

_STILL, _NOT_ZERO = 1e-3, 0.05
_CARRIERS = ("base", "lift")


def action_parts(environment: ServoEnvironment) -> Iterator[tuple[Quantity, slice]]:
    """Each by the quantity that would measure its effect."""
    for name, own in environment.action_slices().items():
        split = own.start + len(environment.arms[name].joints)
        yield Quantity(kind="joints", of=name), slice(own.start, split)
        if split < own.stop:
            yield Quantity(kind="gripper", of=name), slice(split, own.stop)
    if environment.mobile_base:
        yield Quantity(kind="twist", of="base"), environment.twist_slice
    if environment.lift:
        yield Quantity(kind="joints", of="lift"), slice(environment.action_width - 1, None)


def whole_actions(
    record: Record, columns: Columns, environment: ServoEnvironment
) -> tuple[Floats, dict[Quantity, Signal]] | None:
    """And their parts."""
    present = {*record.columns, *record.image_loaders}
    names = (columns.actions,) if columns.actions in present else columns.action_parts
    if not present & set(names):
        return None
    parts = {name: required(record, name) for name in names}
    if len({len(part) for part in parts.values()}) > 1:
        lengths = ", ".join(f"{len(part)} of '{name}'" for name, part in parts.items())
        raise Unreadable(f"{record.file}: the action's parts have unequal rows: {lengths}.")
    actions = np.hstack(list(parts.values()))
    environment.check_width("The actions are", actions.shape[1], environment.action_width)
    places = [(name, index) for name, part in parts.items() for index in range(part.shape[1])]
    commands = {}
    for quantity, own in action_parts(environment):
        (column, start), (last_column, last) = places[own][0], places[own][-1]
        origin = Origin(column, start, last + 1) if column == last_column else None
        commands[quantity] = Signal(columns.actions, quantity, actions[:, own], origin=origin)
    return actions, commands


def next_targets(
    record: Record, columns: Columns, signals: list[Signal], environment: ServoEnvironment
) -> Floats:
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
    return any(
        p.quantity.kind == "joints" and p.quantity.of != "lift" and p.values.any() for p in parts
    )


def in_use(
    parts: list[Signal],
    counterparts: list[Signal],
    are_commands: bool,
    others_hold_joints: bool,
    unchecked: list[str],
) -> list[Signal]:
    """A wide layout fills what a robot does not log or command with zeros.

    A command of zero means something to a base or a lift, and so does a delta of zero.
    """
    others = {signal.quantity: signal.values for signal in counterparts}
    kept = []
    # Where another arm or episode has joints, zeros are those of an arm at home.
    has_joints = others_hold_joints or holds_joints(parts)
    for part in parts:
        quantity = part.quantity
        is_carrier = quantity.of in _CARRIERS
        may_be_unused = quantity.kind in ("joints", "twist") and not (are_commands and is_carrier)
        may_be_unused &= is_carrier or not has_joints
        is_elsewhere = np.abs(others.get(quantity, 0)).max(initial=0) > _NOT_ZERO
        if may_be_unused and is_elsewhere and not part.values.any():
            unchecked.append(f"{part.name}: it is all zeros, and taken for unused")
        else:
            kept.append(part)
    return kept


def refuse_zeros(
    record: Record, names: Collection[str], commands: Collection[Quantity], logged: list[Signal]
) -> None:
    """Zeros are taken for unused parts, but arms that are logged need some command."""
    has_arms, are_commanded = (
        any(quantity.of not in _CARRIERS for quantity in own)
        for own in ([signal.quantity for signal in logged], commands)
    )
    is_blank = bool(names) and not any(record.columns[name].any() for name in names)
    if is_blank and has_arms and not are_commanded:
        listed = ", ".join(f"'{name}'" for name in sorted(names))
        raise Unreadable(f"{record.file}: every action in {listed} is all zeros.")


def absolute(command: Signal, logged: Mapping[Quantity, Signal]) -> Signal:
    """A delta counts from the state of its own row, along the axes that the state is given in."""
    if not command.quantity.is_delta:
        return command
    quantity = command.quantity.model_copy(update={"is_delta": False})
    if quantity not in logged or logged[quantity].values.shape != command.values.shape:
        if quantity.kind == "values":
            return command
        raise Unverifiable(
            f"'{command.name}' is a delta, and the state that it changes is not logged."
        )
    start = logged[quantity].values
    is_turn = quantity.kind == "rotation"
    values = quaternions.multiply(command.values, start) if is_turn else start + command.values
    return replace(command, quantity=quantity, values=values, was_delta=True)


def assembled(
    commands: Mapping[Quantity, Signal],
    logged: Mapping[Quantity, Signal],
    environment: ServoEnvironment,
    assumed: list[str],
) -> Floats:
    """What no action commands stays as it starts. Joints that poses command are solved later."""
    actions = np.zeros((len(next(iter(commands.values())).values), environment.action_width))
    for quantity, columns in action_parts(environment):
        start = logged.get(quantity) or logged.get(quantity.as_target())
        if quantity in commands:
            actions[:, columns] = commands[quantity].values
            continue
        if start is not None and quantity.kind != "twist":
            actions[:, columns] = start.values[:1]
        is_posed = Quantity(kind="position", of=f"{quantity.of}_eef") in commands
        if (quantity.kind == "joints" and is_posed) or not environment.has_dynamics:
            continue
        if start is not None and np.ptp(start.values, axis=0).max(initial=0) > _STILL:
            raise Unverifiable(
                f"'{start.name}' moves, and no part of the action is known to command it. Name "
                "that part under [actions] in a convention file."
            )
        assumed.append(f"no action commands the {quantity.kind} of {quantity.of}")
    return actions
