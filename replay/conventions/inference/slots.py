"""A sample of episodes, taken apart into the single numbers that each row holds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from replay.conventions.columns import as_table, is_numeric
from replay.conventions.inference import names
from replay.conventions.modality import (
    ACTION_COLUMNS,
    STATE_COLUMNS,
    ModalityPart,
    describe,
    feature_of,
    flat_names,
    words_of,
)
from replay.core.arrays import Floats, Ints
from replay.core.errors import Unreadable
from replay.formats.base import Record

MOST_ROWS = 3000  # of each sampled episode
_WIDEST = 256  # a wider column holds an embedding or a point cloud
_SWITCH_SHARE, _SWITCH_MARGIN, _SWITCH_STEP = 0.9, 0.1, 0.25


@dataclass(eq=False)
class Slot:
    """One index of one column, with its values in all sampled episodes."""

    column: str
    index: int
    values: Floats  # a NaN follows each episode
    episode_ends: Ints  # the rows at which `values` splits into episodes
    name: str  # empty if it has none
    is_command: bool
    is_scalar: bool  # it is the whole column
    part: ModalityPart | None  # of modality.json

    @cached_property
    def words(self) -> str:
        """Return the words of its column's name, its part's and its own."""
        own = "" if self.is_scalar and self.name == self.column else self.name
        return " ".join(
            words_of(f"{self.column} {self.part.name if self.part else ''} {own}").split()
        )

    @cached_property
    def role(self) -> names.Role | None:
        return names.role_of(self.words, self.is_command)

    @cached_property
    def side(self) -> str | None:
        return names.side_of(self.words)

    @property
    def family(self) -> str:
        """Return its column. All scalar columns count as one, since each joint may have its own."""
        return "" if self.is_scalar else self.column

    @cached_property
    def low(self) -> float:
        return float(np.nanmin(self.values))

    @cached_property
    def high(self) -> float:
        return float(np.nanmax(self.values))

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @cached_property
    def is_switch(self) -> bool:
        """Return whether it jumps between two levels, as many a gripper's command does."""
        values = self.values[np.isfinite(self.values)]
        from_ends = np.minimum(values - self.low, self.high - values)
        rests_at_ends = np.mean(from_ends <= _SWITCH_MARGIN * self.span) > _SWITCH_SHARE
        largest_step = np.nan_to_num(np.abs(np.diff(self.values))).max()
        return bool(rests_at_ends and largest_step > _SWITCH_STEP * self.span)

    def follows(self, other: "Slot") -> bool:
        """Return whether it is stored right after another slot."""
        is_next_index = self.column == other.column and self.index == other.index + 1
        return is_next_index or (self.is_scalar and other.is_scalar)


def table_of(slots: Sequence[Slot]) -> Floats:
    return np.column_stack([slot.values for slot in slots])


def runs_of(slots: Sequence[Slot]) -> list[list[Slot]]:
    """Split slots wherever one is not stored right after the one before."""
    runs: list[list[Slot]] = []
    for slot in slots:
        if runs and slot.follows(runs[-1][-1]):
            runs[-1].append(slot)
        else:
            runs.append([slot])
    return runs


def entry_names(record: Record, column: str, width: int) -> list[str]:
    """Return the name of each index of a column, which is empty where it has none."""
    stated = flat_names(feature_of(record, column).get("names"))
    if width == 1:
        return [column if not stated or names.is_placeholder(stated[0]) else stated[0]]
    if len(stated) != width:
        return [""] * width
    return ["" if names.is_placeholder(name) else name for name in stated]


def robot_columns(record: Record) -> Iterator[str]:
    """Yield the columns that may describe the robot, the usual ones first."""
    usual = (*STATE_COLUMNS, *ACTION_COLUMNS)
    for column in sorted(record.columns, key=lambda name: name not in usual):
        shape = feature_of(record, column).get("shape")
        is_wide = isinstance(shape, list) and prod(n for n in shape if type(n) is int) > _WIDEST
        # A wide column is never loaded, unless it may hold chunks of actions.
        if names.is_bookkeeping(column) or (is_wide and column not in ACTION_COLUMNS):
            continue
        with suppress(Unreadable):
            if is_numeric(record, column) and record.columns[column].size:
                yield column


def slots_of(sample: Sequence[Record], action_column: str, chunk_length: int) -> list[Slot]:
    """Return the slots of every column that has a row for each step."""
    record, slots = sample[0], []
    stated: list[ModalityPart] = []
    if record.attributes.get("modality") is not None:
        described = describe(record)
        stated = [*described.states, *described.actions]
    padding = (
        1 if "is_last" in record.columns else 0
    )  # RLDS stores a last action that is not played
    steps = [min(max(len(each.columns[action_column]) - padding, 0), MOST_ROWS) for each in sample]
    ends = np.cumsum(np.add(steps, 1))[:-1]
    for column in dict.fromkeys(
        [action_column, *robot_columns(record), *(part.column for part in stated)]
    ):
        table = _joined(sample, column, steps, chunk_length if column == action_column else 1)
        if table is None:
            continue
        width, is_action = table.shape[1], column == action_column or names.is_command(column)
        parts = {i: p for p in stated if p.column == column for i in range(p.start, p.end)}
        for index, name in enumerate(entry_names(record, column, width)):
            part = parts.get(index)
            is_command = part in described.actions if part else is_action
            if np.isfinite(values := table[:, index]).any():
                slots.append(Slot(column, index, values, ends, name, is_command, width == 1, part))
    return slots


def _joined(
    sample: Sequence[Record], column: str, steps: list[int], chunk_length: int
) -> Floats | None:
    """Return a column's rows in all episodes, or None if it does not have a row for each step."""
    first = as_table(sample[0], column)
    width = first.shape[1] // chunk_length
    if width > _WIDEST or len(first) < steps[0] or min(len(first), MOST_ROWS) > steps[0] + 2:
        return None
    tables = []
    for record, count in zip(sample, steps, strict=True):
        rows = np.full((count + 1, width), np.nan)
        with suppress(Unreadable, ValueError):  # the episode's own check reports what is wrong
            rows[:count] = as_table(record, column)[:count, :width]
        tables.append(np.where(np.abs(rows) < 1e9, rows, np.nan))
    return np.vstack(tables)
