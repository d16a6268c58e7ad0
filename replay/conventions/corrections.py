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
_CANCELLED = 2e-6  # of two terms' size: what float32 and an estimate leave of an exact zero


def _known_encoding(name: str) -> str:
    if name not in rotations.ENCODINGS:
        raise ValueError(f"unknown encoding '{name}'. {choices_hint(name, rotations.ENCODINGS)}")
    return name


def _allow_one_name(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Names = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_allow_one_name)]


def _sum(first: Floats, second: Floats) -> Floats:
    """Up to robosuite 1.4, a rotation of exactly zero means something else than a tiny one."""
    total = first + second
    return np.where(np.abs(total) < _CANCELLED * (np.abs(first) + np.abs(second)), 0.0, total)


class _Correction(Table):
    episodes: Literal["all", "mismatched"] | tuple[str, ...] = "all"

    @field_validator("episodes", mode="before")
    @classmethod
    def _is_scope(cls, episodes: Any) -> Any:
        scopes = ("all", WHERE_MISMATCHED)
        is_list = isinstance(episodes, list | tuple) and len(episodes) > 0
        if episodes in scopes or (is_list and all(isinstance(own, str) for own in episodes)):
            return episodes
        hint = choices_hint(str(episodes), scopes)
        raise ValueError(f'it cannot be {episodes!r}. {hint} Or list ids, as in ["demo_0"].')


class _OfColumns(_Correction):
    columns: Names

    def _change_each(
        self, sheet: CorrectedRecord, width: int, change: Callable[[Floats], Floats]
    ) -> None:
        # From the right, so that a change of width moves none of the others.
        for name in sorted(self.columns, key=sheet.start_of, reverse=True):
            sheet.replace(name, change(sheet.read([name], width)))


class SkipStart(_Correction):
    do: Literal["skip_start"] = "skip_start"
    rows: PositiveInt

    def apply(self, sheet: CorrectedRecord) -> None:
        sheet.lose(sheet.lost_first + self.rows, 0)


class Shift(_OfColumns):
    """Row `t` takes what row `t + steps` holds."""

    do: Literal["shift"] = "shift"
    steps: int

    def apply(self, sheet: CorrectedRecord) -> None:
        for name in self.columns:
            sheet.shift(name, self.steps)


class Reorder(_OfColumns):
    """Place `i` takes what place `order[i]` holds."""

    do: Literal["reorder"] = "reorder"
    order: tuple[int, ...]

    @model_validator(mode="after")
    def _is_permutation(self) -> "Reorder":
        if sorted(self.order) != list(range(len(self.order))):
            raise ValueError(f"order has to hold each of 0 to {len(self.order) - 1} once")
        return self

    def apply(self, sheet: CorrectedRecord) -> None:
        sheet.write(self.columns, sheet.read(self.columns, len(self.order))[:, self.order])


class Rescale(_OfColumns):
    do: Literal["rescale"] = "rescale"
    scale: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0

    def apply(self, sheet: CorrectedRecord) -> None:
        values = sheet.read(self.columns)
        for own in (self.scale, self.offset):
            if isinstance(own, tuple):
                sheet.read(self.columns, len(own))  # which checks the width
        sheet.write(self.columns, _sum(values * self.scale, np.array(self.offset)))


class Reencode(_OfColumns):
    do: Literal["reencode"] = "reencode"
    stored_as: Encoding
    to: Encoding
    invert: bool = False

    def apply(self, sheet: CorrectedRecord) -> None:
        def change(values: Floats) -> Floats:
            wxyz = rotations.decode(values, self.stored_as)
            return rotations.encode(quaternions.inverse(wxyz) if self.invert else wxyz, self.to)

        self._change_each(sheet, rotations.width_of(self.stored_as), change)


class Turn(_OfColumns):
    """Of vectors, or with an `encoding` of rotations, about the world's axes or their own."""

    do: Literal["turn"] = "turn"
    by_deg: Vector  # a rotation vector
    encoding: Encoding | None = None
    about: Literal["world", "own"] = "world"

    @model_validator(mode="after")
    def _has_axes(self) -> "Turn":
        if self.about == "own" and self.encoding is None:
            raise ValueError("about cannot be 'own' without an encoding: a vector has no axes")
        return self

    def apply(self, sheet: CorrectedRecord) -> None:
        turn, encoding = quaternions.from_rotation_vector(np.radians(self.by_deg)), self.encoding
        if encoding is None:
            self._change_each(sheet, 3, lambda vectors: quaternions.rotate(turn, vectors))
            return

        def change(values: Floats) -> Floats:
            wxyz = rotations.decode(values, encoding)
            pair = (turn, wxyz) if self.about == "world" else (wxyz, turn)
            return rotations.encode(quaternions.multiply(*pair), encoding)

        self._change_each(sheet, rotations.width_of(encoding), change)


class MoveAlong(_OfColumns):
    """Moves a position to another point of the same tool."""

    do: Literal["move_along"] = "move_along"
    by_m: Vector
    rotation: str
    encoding: Encoding

    def apply(self, sheet: CorrectedRecord) -> None:
        stored = sheet.read([self.rotation], rotations.width_of(self.encoding))
        move_m = quaternions.rotate(rotations.decode(stored, self.encoding), np.array(self.by_m))
        self._change_each(sheet, 3, lambda position_m: position_m + move_m)


class AddState(_OfColumns):
    """Between deltas and targets. With an `encoding` the values are rotations, and compose."""

    do: Literal["add_state", "subtract_state", "add_first_state"] = "add_state"
    state: Names
    encoding: Encoding | None = None

    def apply(self, sheet: CorrectedRecord) -> None:
        values, subtracts = sheet.read(self.columns), self.do == "subtract_state"
        state = sheet.read(self.state, values.shape[1])
        rows = np.arange(len(values)) * (self.do != "add_first_state")
        state = state[np.minimum(rows, len(state) - 1)]
        if self.encoding is None:
            sheet.write(self.columns, _sum(values, -state if subtracts else state))
            return
        sheet.read(self.columns, rotations.width_of(self.encoding))
        turn, start = (rotations.decode(own, self.encoding) for own in (values, state))
        wxyz = quaternions.multiply(turn, quaternions.inverse(start) if subtracts else start)
        sheet.write(self.columns, rotations.encode(wxyz, self.encoding))


class Accumulate(_OfColumns):
    """Each row becomes the sum of itself and all before it."""

    do: Literal["accumulate"] = "accumulate"

    def apply(self, sheet: CorrectedRecord) -> None:
        sheet.write(self.columns, np.cumsum(sheet.read(self.columns), axis=0))


class FromTool(_OfColumns):
    """Makes an operational-space action a move along the world's axes, from the logged tool."""

    do: Literal["from_tool_axes", "subtract_tool_position", "subtract_tool_rotation"]
    tool: str
    unit: PositiveFloat = 1.0  # the metres or radians that the result counts in
    observed: bool = False  # the pose in the observations, and not that of the states or joints

    def apply_at(self, sheet: CorrectedRecord, tool: Poses) -> None:
        """Apply it with the tool's pose on each row, which takes a model to work out."""

        def change(values: Floats) -> Floats:
            rows = np.minimum(np.arange(len(values)), len(tool.position_m) - 1)
            position_m, wxyz = tool.position_m[rows], tool.rotation_wxyz[rows]
            if self.do == "from_tool_axes":
                return quaternions.rotate(wxyz, values) / self.unit
            if self.do == "subtract_tool_position":
                return (values - position_m) / self.unit
            turn_rad = quaternions.turn_between_rad(wxyz, quaternions.from_rotation_vector(values))
            is_none = np.linalg.norm(turn_rad, axis=1, keepdims=True) < _CANCELLED
            return np.where(is_none, 0.0, turn_rad / self.unit)

        self._change_each(sheet, 3, change)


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
    | FromTool
)
_BY_NAME: dict[str, Any] = {
    name: kind for kind in AnyCorrection.__args__ for name in kind.__annotations__["do"].__args__
}


def parse_correction(data: Any) -> Any:
    """By its `do`, with the near name for a mistyped one."""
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
