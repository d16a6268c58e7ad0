"""What a report says of a fitted robot: what was fitted, what copies, and what cannot show."""

from collections.abc import Iterator, Mapping
from statistics import median

import numpy as np

from replay.backends.fitted.axes import CommandedAxis
from replay.backends.fitted.setup import FittedSetup
from replay.backends.servo.copies import COPY_ADVICE, describe_copies
from replay.core.arrays import Floats
from replay.core.episode import Episode, Signal
from replay.core.findings import ValueWarning, WarningKind
from replay.core.quantity import Quantity

Axes = Mapping[str, CommandedAxis]
NOT_SHOWN_BY_SERVOS = (
    "what fitted servos absorb if every episode has it: actions that are early, or late by less "
    "than the lag; an offset of up to three tolerances; and any change to state and action alike"
)
NOT_SHOWN_BY_CHAIN = (
    "what fitted kinematics absorb if every episode has it: a joint's sign or zero, the poses' "
    "frame or scale, the tool's offset, arms swapped in state and action alike"
)
_FEWEST_LEVELS = 20  # more than a resting encoder flickers through
_TURNING = 0.1  # in a quaternion's numbers, about 10 degrees
_SUPPLY = "Name its parts in a convention file: replay inspect --write-config starts one."


def _part(quantity: Quantity) -> str:
    return f"{quantity.of}'s gripper" if quantity.kind == "gripper" else quantity.of


def fitted_servos(setup: FittedSetup, axes: Axes) -> Iterator[str]:
    """Yield a note on the lags, and one on each gain or large offset that was fitted."""
    lags_rows: dict[str, list[float]] = {}
    for key, axis in axes.items():
        if (fit := setup.fit.response.axes.get(key)) is None or fit.copied_row is not None:
            continue
        servo = fit.servos[0]
        if not axis.is_gripper and fit.is_seen_to_follow:
            lags_rows.setdefault(axis.quantity.of, []).append(servo.delay_rows + servo.lag_rows)
        if fit.has_own_unit and axis.quantity.kind == "gripper":
            yield f"{axis.name} is commanded in another unit, with a gain of {servo.gain:.2g}"
        elif axis.index == 0 and axis.is_summed and not axis.command.was_velocity:
            yield f"{_part(axis.quantity)} covers {servo.gain:.2g} of each delta"
    own_units = {a.quantity.of for k, a in axes.items() if _has_own_unit(setup, k, a)}
    if own_units:
        yield f"the commands of {', '.join(sorted(own_units))} are in another unit than the states"
    if lags_rows:
        lags = ", ".join(f"{part} by {median(rows):.1f} rows" for part, rows in lags_rows.items())
        yield f"servos were fitted to the dataset, whose states trail the commands: {lags}"


def _has_own_unit(setup: FittedSetup, key: str, axis: CommandedAxis) -> bool:
    fit = setup.fit.response.axes.get(key)
    return fit is not None and fit.has_own_unit and axis.quantity.kind != "gripper"


def copied_rows(setup: FittedSetup, axes: Axes) -> dict[Quantity, float]:
    """Return the row of the state that each copied part of the actions is taken from."""
    fits = setup.fit.response.axes
    rows = {axis.quantity: fits[key].copied_row for key, axis in axes.items() if key in fits}
    return {quantity: row for quantity, row in rows.items() if row is not None}


def copies_of(setup: FittedSetup, axes: Axes) -> str:
    rows = copied_rows(setup, axes)
    return describe_copies([(setup.commands[quantity], row) for quantity, row in rows.items()])


def unchecked_parts(episode: Episode[FittedSetup], axes: Axes) -> Iterator[str]:
    """Yield a note on the copies, and on every number that no servo and no chain is held to."""
    setup = episode.setup
    if copies := copies_of(setup, axes):
        yield f"{copies}, so that is no evidence. {COPY_ADVICE}"
    commanded = {axis.quantity for axis in axes.values()}
    fitted = {axis.quantity for key, axis in axes.items() if key in setup.fit.response.axes}
    without_fit = [
        axis.name if axis.quantity in fitted else _part(axis.quantity)
        for key, axis in axes.items()
        if key not in setup.fit.response.axes
    ]
    if without_fit:
        yield f"{', '.join(dict.fromkeys(without_fit))}: in the sample, the commands never change"
    is_posed = setup.fit.why_no_chain is None
    for signals, what in (
        (episode.signals, "nothing is known to command"),
        (setup.commands.values(), "nothing is known to measure"),
    ):
        rest = [s for s in signals if s.quantity not in commanded]
        rest = [
            s
            for s in rest
            if not (is_posed and s.quantity.kind in ("joints", "position", "rotation"))
        ]
        if names := _names([s for s in rest if s.values.any()]):
            yield f"{names}: {what} it"
    for command in setup.commands.values():
        missing = [i for i in range(command.values.shape[1]) if command.origin_of(i) is None]
        if command.origins and missing:
            listed = ", ".join(map(str, missing))
            yield f"{_part(command.quantity)}: nothing commands its index {listed}"


def _names(signals: list[Signal]) -> str:
    return ", ".join(dict.fromkeys(signal.name for signal in signals))


def _uncommanded(episode: Episode[FittedSetup], axes: Axes) -> Iterator[str]:
    """Yield each part that moves although the actions have a place for it that it does not obey."""
    setup, commanded = episode.setup, {axis.quantity for axis in axes.values()}
    unread = [command for command in setup.commands.values() if command.quantity.kind == "values"]
    for key, axis in axes.items():
        is_live = len(np.unique(axis.logged)) > _FEWEST_LEVELS and _is_smooth(axis.logged)
        if key not in setup.fit.response.axes and axis.quantity.kind == "gripper" and is_live:
            yield f"{axis.name} moves, and its command never changes"
    for signal in (signal for signal in episode.signals if signal.quantity not in commanded):
        position = Quantity(kind="position", of=signal.quantity.of)
        has_place = position in commanded and any(c.values.shape[1] >= 3 for c in unread)
        if (
            signal.quantity.kind == "rotation"
            and has_place
            and np.ptp(signal.values, 0).max() > _TURNING
        ):
            yield f"{signal.quantity.of} turns, but not as any part of the actions asks"
        for command in (c for c in unread if c.origin and signal.origin and not c.values.any()):
            places = {(o.start, o.stop) for o in (command.origin, signal.origin) if o}
            if len(places) == 1 and np.ptp(signal.values, axis=0).all():
                yield f"{command.name} is all zeros, and {signal.name} moves"


def _is_smooth(values: Floats) -> bool:
    return bool(np.diff(values).std() < values.std() / 3)


def warnings_of(episode: Episode[FittedSetup], axes: Axes) -> Iterator[ValueWarning]:
    setup = episode.setup
    yield from (ValueWarning(WarningKind.ACTIONS, each) for each in _uncommanded(episode, axes))
    if setup.fit.poses_disagree:
        yield ValueWarning(WarningKind.POSES, str(setup.fit.why_no_chain))
    fits = setup.fit.response.axes
    if blended := {_part(axes[key].quantity) for key in setup.fit.response.blended if key in axes}:
        details = (
            f"those of {', '.join(sorted(blended))} are the exact mean of two later states, so "
            "they were probably made from the states, and then a pass proves nothing"
        )
        yield ValueWarning(WarningKind.ACTIONS, details)
    for axis in axes.values():
        if axis.wrapped_rows and axis.index == 0:
            details = (
                f"the rotation of {axis.quantity.of} is half a turn off in action "
                f"{axis.wrapped_rows[0]} alone, as when it is interpolated across a wrap"
            )
            yield ValueWarning(WarningKind.ACTIONS, details)
    reversed_names = [
        axis.name
        for key, axis in axes.items()
        if key in fits and fits[key].servos[0].gain < 0 and axis.quantity.kind != "gripper"
    ]
    if reversed_names:
        details = f"{', '.join(reversed_names)} moves against its commands throughout the dataset"
        yield ValueWarning(WarningKind.DIRECTION, details)


def _only_commands(setup: FittedSetup, axes: Axes) -> list[CommandedAxis]:
    """Return the axes, unless the actions hold more that moves and is not understood."""
    unread = (c for c in setup.commands.values() if c.quantity.kind == "values")
    return [] if any(np.ptp(c.values, axis=0).any() for c in unread) else list(axes.values())


def why_no_evidence(episode: Episode[FittedSetup], axes: Axes) -> str:
    """Return why the actions of an episode cannot be verified, and what would help."""
    setup = episode.setup
    copied = copied_rows(setup, axes)
    arms = [axis for axis in axes.values() if not axis.is_gripper]
    moving = [axis for axis in arms if np.ptp(axis.commands)]
    if copied and any(
        axis.quantity in copied for axis in moving or arms or _only_commands(setup, axes)
    ):
        copies = copies_of(setup, axes)
        return f"{copies[0].upper()}{copies[1:]}, so there is no evidence. {COPY_ADVICE}"
    if arms:
        return "The robot is commanded to move too little to show whether it follows."
    commands = [s for s in setup.commands.values() if s.quantity.kind != "gripper"]
    unknown = _names(commands) or "the actions"
    return f"No logged value of an arm follows {unknown}. {_SUPPLY}"


def why_scale_is_open(setup: FittedSetup) -> str:
    return (
        f"The state follows {', '.join(setup.fit.guessed_scales)}, but at a scale that nothing "
        "states, as with normalised actions. Check the scale that replay inspect --write-config "
        "writes, and pass that file with --config."
    )
