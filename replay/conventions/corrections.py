"""Changes that turn stored numbers into what a convention declares them to be."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from replay.conventions import rotations
from replay.conventions.corrected_record import CorrectedRecord
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.errors import choices_hint
from replay.core.placement import Vector
from replay.core.poses import Poses
from replay.core.toml_files import Table

WHERE_MISMATCHED = "mismatched"
# A sum this small, relative to its terms, is an exact zero plus the error of float32 and of an
# estimate.
_ZERO_TOLERANCE = 2e-6


def _known_encoding(name: str) -> str:
    if name not in rotations.ENCODINGS:
        raise ValueError(f"unknown encoding '{name}'. {choices_hint(name, rotations.ENCODINGS)}")
    return name


def _allow_one_name(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Names = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_allow_one_name)]


def _add_keeping_zeros(first: Floats, second: Floats) -> Floats:
    """Add two arrays, and round to exactly zero where they cancel.

    Up to robosuite 1.4, a rotation action of exactly zero means something else than a tiny one.
    """
    total = first + second
    return np.where(np.abs(total) < _ZERO_TOLERANCE * (np.abs(first) + np.abs(second)), 0.0, total)


class _Correction(Table):
    """A `[[corrections]]` table. Its key `do` selects the subclass."""

    episodes: Literal["all", "mismatched"] | tuple[str, ...] = "all"

    @field_validator("episodes", mode="before")
    @classmethod
    def _check_episodes(cls, episodes: Any) -> Any:
        scopes = ("all", WHERE_MISMATCHED)
        is_list = isinstance(episodes, list | tuple) and len(episodes) > 0
        if episodes in scopes or (
            is_list and all(isinstance(episode, str) for episode in episodes)
        ):
            return episodes
        hint = choices_hint(str(episodes), scopes)
        raise ValueError(f'it cannot be {episodes!r}. {hint} Or list ids, as in ["demo_0"].')


class _ColumnCorrection(_Correction):
    columns: Names

    def _change_each(
        self, record: CorrectedRecord, width: int, change: Callable[[Floats], Floats]
    ) -> None:
        # Go from right to left, so that a change of width does not move the remaining slices.
        for name in sorted(self.columns, key=record.start_of, reverse=True):
            record.replace(name, change(record.read([name], width)))


class SkipStart(_Correction):
    """Drop the first rows of the episode."""

    do: Literal["skip_start"] = "skip_start"
    rows: PositiveInt

    def apply(self, record: CorrectedRecord) -> None:
        record.lose(record.dropped_first + self.rows, 0)


class Shift(_ColumnCorrection):
    """Give row `t` the values of row `t + steps`."""

    do: Literal["shift"] = "shift"
    steps: int

    def apply(self, record: CorrectedRecord) -> None:
        for name in self.columns:
            record.shift(name, self.steps)


class Reorder(_ColumnCorrection):
    """Give index `i` the value at index `order[i]`."""

    do: Literal["reorder"] = "reorder"
    order: tuple[int, ...]

    @model_validator(mode="after")
    def _check_order(self) -> "Reorder":
        if sorted(self.order) != list(range(len(self.order))):
            raise ValueError(f"order has to hold each of 0 to {len(self.order) - 1} once")
        return self

    def apply(self, record: CorrectedRecord) -> None:
        record.write(self.columns, record.read(self.columns, len(self.order))[:, self.order])


class Rescale(_ColumnCorrection):
    """Multiply by `scale` and add `offset`, each one number or one for each index."""

    do: Literal["rescale"] = "rescale"
    scale: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0

    def apply(self, record: CorrectedRecord) -> None:
        values = record.read(self.columns)
        for parameter in (self.scale, self.offset):
            if isinstance(parameter, tuple):
                record.read(self.columns, len(parameter))  # which checks the width
        record.write(self.columns, _add_keeping_zeros(values * self.scale, np.array(self.offset)))


class Reencode(_ColumnCorrection):
    """Convert rotations to another encoding, and optionally invert them."""

    do: Literal["reencode"] = "reencode"
    stored_as: Encoding
    to: Encoding
    invert: bool = False

    def apply(self, record: CorrectedRecord) -> None:
        def change(values: Floats) -> Floats:
            wxyz = rotations.decode(values, self.stored_as)
            return rotations.encode(quaternions.inverse(wxyz) if self.invert else wxyz, self.to)

        self._change_each(record, rotations.width_of(self.stored_as), change)


class Turn(_ColumnCorrection):
    """Rotate vectors or, with an `encoding`, orientations, about world or local axes."""

    do: Literal["turn"] = "turn"
    by_deg: Vector  # a rotation vector
    encoding: Encoding | None = None
    about: Literal["world", "own"] = "world"

    @model_validator(mode="after")
    def _check_about(self) -> "Turn":
        if self.about == "own" and self.encoding is None:
            raise ValueError("about cannot be 'own' without an encoding: a vector has no axes")
        return self

    def apply(self, record: CorrectedRecord) -> None:
        by_wxyz, encoding = quaternions.from_rotation_vector(np.radians(self.by_deg)), self.encoding
        if encoding is None:
            self._change_each(record, 3, lambda vectors: quaternions.rotate(by_wxyz, vectors))
            return

        def change(values: Floats) -> Floats:
            wxyz = rotations.decode(values, encoding)
            pair = (by_wxyz, wxyz) if self.about == "world" else (wxyz, by_wxyz)
            return rotations.encode(quaternions.multiply(*pair), encoding)

        self._change_each(record, rotations.width_of(encoding), change)


class MoveAlong(_ColumnCorrection):
    """Move a position to another point of the same tool, by an offset in the tool's frame."""

    do: Literal["move_along"] = "move_along"
    by_m: Vector
    rotation: str
    encoding: Encoding

    def apply(self, record: CorrectedRecord) -> None:
        stored = record.read([self.rotation], rotations.width_of(self.encoding))
        move_m = quaternions.rotate(rotations.decode(stored, self.encoding), np.array(self.by_m))
        self._change_each(record, 3, lambda position_m: position_m + move_m)


def state_as_vectors(stored: Floats, encoding: str, past_half_turn: bool) -> Floats:
    """Return rotations as axis-angle vectors: the shortest, or those of the quaternions' sign."""
    wxyz = rotations.decode(stored, encoding)
    if past_half_turn:
        return quaternions.to_rotation_vector(wxyz)
    return rotations.encode(wxyz, "axis_angle")


class AddState(_ColumnCorrection):
    """Convert between deltas and targets. With an `encoding`, compose them as rotations."""

    do: Literal["add_state", "subtract_state", "add_first_state"] = "add_state"
    state: Names
    encoding: Encoding | None = None
    every: PositiveInt | None = None  # the rows of a chunk, each of which has its own first state
    # For a state whose rotation was subtracted as a vector: how it is stored, and whether that
    # vector grew past half a turn, as robosuite's does.
    state_encoding: Encoding | None = None
    past_half_turn: bool = False

    @model_validator(mode="after")
    def _check_keys(self) -> "AddState":
        if self.every and self.do != "add_first_state":
            raise ValueError("every belongs to add_first_state")
        if self.encoding and self.state_encoding:
            raise ValueError("state encoding or state_encoding, not both")
        return self

    def apply(self, record: CorrectedRecord) -> None:
        values, subtracts = record.read(self.columns), self.do == "subtract_state"
        if self.state_encoding:
            stored = record.read(self.state, rotations.width_of(self.state_encoding))
            state = state_as_vectors(stored, self.state_encoding, self.past_half_turn)
            record.read(self.columns, 3)
        else:
            state = record.read(self.state, values.shape[1])
        every = (self.every or len(values)) if self.do == "add_first_state" else 1
        rows = np.arange(len(values)) // every * every
        state = state[np.minimum(rows, len(state) - 1)]
        if self.encoding is None:
            record.write(self.columns, _add_keeping_zeros(values, -state if subtracts else state))
            return
        record.read(self.columns, rotations.width_of(self.encoding))
        stored_wxyz, state_wxyz = (
            rotations.decode(part, self.encoding) for part in (values, state)
        )
        wxyz = quaternions.multiply(
            stored_wxyz, quaternions.inverse(state_wxyz) if subtracts else state_wxyz
        )
        record.write(self.columns, rotations.encode(wxyz, self.encoding))


class Accumulate(_ColumnCorrection):
    """Replace each row with the sum of itself and all earlier rows."""

    do: Literal["accumulate"] = "accumulate"

    def apply(self, record: CorrectedRecord) -> None:
        record.write(self.columns, np.cumsum(record.read(self.columns), axis=0))


class Remap(_ColumnCorrection):
    """Map each value through a monotonic curve, which is straight between and beyond its points."""

    do: Literal["remap"] = "remap"
    stored: tuple[float, ...]
    to: tuple[float, ...]

    @model_validator(mode="after")
    def _check_points(self) -> "Remap":
        if (
            len(self.stored) != len(self.to)
            or len(self.to) < 2
            or (np.diff(self.stored) <= 0).any()
        ):
            raise ValueError("stored has to rise, and to hold as many numbers as to, at least two")
        return self

    def apply(self, record: CorrectedRecord) -> None:
        values, stored, to = record.read(self.columns), np.array(self.stored), np.array(self.to)
        at = np.searchsorted(stored[1:-1], values)
        slopes = np.diff(to) / np.diff(stored)
        record.write(self.columns, to[at] + slopes[at] * (values - stored[at]))


class TurnByAngle(_ColumnCorrection):
    """Rotate planar vectors by an angle that another column holds, such as a base's yaw."""

    do: Literal["turn_by_angle"] = "turn_by_angle"
    angle: str
    sign: Literal[1, -1] = 1

    def apply(self, record: CorrectedRecord) -> None:
        def change(values: Floats) -> Floats:
            angles_rad = record.read([self.angle], 1)[:, 0]
            angles_rad = angles_rad[np.minimum(np.arange(len(values)), len(angles_rad) - 1)]
            turned = (values @ [1, 1j]) * np.exp(1j * self.sign * angles_rad)
            return np.column_stack([turned.real, turned.imag])

        self._change_each(record, 2, change)


class SortRows(_ColumnCorrection):
    """Sort the rows by a column. Without one, undo a sorting of the rows' numbers as text."""

    do: Literal["sort_rows"] = "sort_rows"
    by: str | None = None

    def apply(self, record: CorrectedRecord) -> None:
        rows = len(record.read(self.columns))
        keys = record.read([self.by], 1)[:rows, 0] if self.by else sorted(range(rows), key=str)
        if len(keys) < rows:
            record.read([*self.columns, str(self.by)])  # which says that their rows differ
        for name in self.columns:
            record.take_rows(name, np.argsort(keys, kind="stable"))


class FromTool(_ColumnCorrection):
    """Convert an operational-space action to a world-frame delta from the logged tool pose."""

    do: Literal["from_tool_axes", "subtract_tool_position", "subtract_tool_rotation"]
    tool: str
    unit: PositiveFloat = 1.0  # the metres or radians in one unit of the result
    observed: bool = False  # use the observed pose, not that of the states or joints

    def apply_at(self, record: CorrectedRecord, tool: Poses) -> None:
        """Apply the correction, given the tool's pose on each row, which needs a model."""

        def change(values: Floats) -> Floats:
            rows = np.minimum(np.arange(len(values)), len(tool.position_m) - 1)
            position_m, wxyz = tool.position_m[rows], tool.rotation_wxyz[rows]
            if self.do == "from_tool_axes":
                return quaternions.rotate(wxyz, values) / self.unit
            if self.do == "subtract_tool_position":
                return (values - position_m) / self.unit
            delta_rad = quaternions.turn_between_rad(wxyz, quaternions.from_rotation_vector(values))
            is_zero = np.linalg.norm(delta_rad, axis=1, keepdims=True) < _ZERO_TOLERANCE
            return np.where(is_zero, 0.0, delta_rad / self.unit)

        self._change_each(record, 3, change)


AnyCorrection = (
    SkipStart
    | Shift
    | Reorder
    | Rescale
    | Reencode
    | Turn
    | MoveAlong
    | AddState
    | Accumulate
    | Remap
    | TurnByAngle
    | SortRows
    | FromTool
)
_BY_NAME: dict[str, Any] = {
    name: kind for kind in AnyCorrection.__args__ for name in kind.__annotations__["do"].__args__
}


def parse_correction(data: Any) -> Any:
    """Validate a table as the correction that its key `do` names."""
    if isinstance(data, _Correction):
        return data
    if not isinstance(data, dict):
        raise ValueError("a correction is a table with the key do")
    if "do" not in data and (near := get_close_matches("do", map(str.lower, data), n=1)):
        key = next(key for key in data if key.lower() == near[0])
        raise ValueError(f"unknown key '{key}'. Did you mean 'do'?")
    name = str(data.get("do", ""))
    if name not in _BY_NAME:
        cause = f"do cannot be '{name}'" if name else "do is missing"
        raise ValueError(f"{cause}. {choices_hint(name, _BY_NAME)}")
    return _BY_NAME[name].model_validate(data)
