"""What a report says of actions that were made from the logged states."""

from collections.abc import Sequence

from replay.core.episode import Signal

COPY_ADVICE = (
    "A policy trained on them learns the path that the robot took, not the commands that drove it: "
    "it will lag, and grip or press too weakly. If this is a converted dataset, --source ORIGINAL "
    "can verify it."
)


def describe_copies(copies: Sequence[tuple[Signal, float]]) -> str:
    """Return a clause on which commands are copies, and of which row of the state."""
    by_source: dict[str, list[str]] = {}
    for command, row in copies:
        source = _source_of(row, command.was_delta)
        by_source.setdefault(source, []).append(f"{_place(command)} ({command.quantity.of})")
    return "; ".join(
        f"in {', '.join(dict.fromkeys(places))}, each action is {source}"
        for source, places in by_source.items()
    )


def _place(command: Signal) -> str:
    origin = command.origin
    return f"{origin.column}[{origin.start}:{origin.stop}]" if origin else command.name


def _source_of(row: float, is_difference: bool) -> str:
    if is_difference:
        rows = (row - 1, row) if row % 1 == 0 else (row - 1.5, row + 0.5)
        return "the state's change from row {} to row {}".format(*map(_row_name, rows))
    known = {0.0: "the state of its own row", 1.0: "the next state"}
    return "a copy of " + known.get(row, f"the state of row {_row_name(row)}")


def _row_name(row: float) -> str:
    return f"t{row:+g}" if row else "t"
