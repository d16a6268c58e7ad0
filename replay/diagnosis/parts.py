"""The parts of a record that a comparison holds against implied values, and their misfit.

Arrays are `joined` over the episodes. NaN marks what is not known.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from replay.conventions import rotations
from replay.conventions.corrections import AnyCorrection
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.episode import Origin

MOST_SHIFT = 10
LENGTH_UNITS = {1e-3: "millimetres", 1e-2: "centimetres", 0.0254: "inches"}
ANGLE_UNITS = {np.pi / 180: "degrees", 2 * np.pi: "turns", 180 / np.pi: "radians, unlike the state"}
_AT_LIMIT = 0.003  # of the range
_ACTIVE_FLOORS = 100
_ROTATION_WEIGHT = 3.0  # as many numbers as a position has
_BEYOND_OPENINGS, _RANGE_WEIGHT = 0.3, 3.0  # a teleoperator's hand gets that far past the range

Cell = tuple[str, int]  # a column's name, and an index into one of its rows


def cells_of(origin: Origin) -> tuple[Cell, ...]:
    return tuple((origin.column, index) for index in range(origin.start, origin.stop))


def names_of(cells: Iterable[Cell]) -> tuple[str, ...]:
    """Return the cells as a convention file names them, such as `actions[0:3]`."""
    runs: list[tuple[str, int, int]] = []
    for column, index in cells:
        continues_run = runs and runs[-1][::2] == (column, index)
        runs.append((column, runs.pop()[1] if continues_run else index, index + 1))
    return tuple(f"{column}[{start}:{stop}]" for column, start, stop in runs)


def joined(episodes: Sequence[Floats], rows: Sequence[int]) -> Floats:
    """Stack episodes, cut or padded to `rows`, with NaN after each so that no shift mixes them."""
    stacked = np.full((sum(rows) + MOST_SHIFT * len(rows), episodes[0].shape[1]), np.nan)
    start = 0
    for values, count in zip(episodes, rows, strict=True):
        stacked[start : start + min(count, len(values))] = values[:count]
        start += count + MOST_SHIFT
    return stacked


def blurred(values: Floats) -> Floats:
    """Average each row with its neighbours, which cancels an error that alternates in sign."""
    return (np.roll(values, 1, axis=0) + 2 * values + np.roll(values, -1, axis=0)) / 4


def losses(errors: Floats, floor: float) -> Floats:
    """Return the mean of each column's logarithmic loss, which outliers cannot dominate.

    It falls by 1 when all errors shrink e-fold, down to the floor. It is 0 if none is known.
    """
    each = np.log1p((errors / floor) ** 2) / 2
    is_known = ~np.isnan(each)
    return np.asarray(np.where(is_known, each, 0).sum(axis=-2) / np.maximum(is_known.sum(-2), 1))


class GripperRange(NamedTuple):
    """What a gripper's values are declared to be."""

    closed: float
    open: float
    score: Callable[[Floats], float] | None = None  # adds a misfit of its values on all rows
    # Other ways to store it: a name, and rising stored values with the declared ones beside them.
    curves: Mapping[str, tuple[Floats, Floats]] = {}
    only_sign_acts: bool = False


@dataclass(frozen=True, eq=False)
class Part:
    """Stored numbers that belong together, such as one arm's joints, and what they should be."""

    # A move and a turn are deltas of a tool's position and rotation. An opening is the value of a
    # gripper that has no declared range, as a real one has not.
    kind: Literal["move", "turn", "position", "rotation", "joints", "gripper", "opening", "other"]
    owner: str
    cells: tuple[Cell, ...]
    implied: Floats  # in the stored units; wxyz for a rotation
    floor: float  # the noise of the implied values
    encoding: str = ""  # of a rotation
    units: Mapping[float, str] = field(default_factory=dict)  # by the factor that converts each
    limits: tuple[float, float] | None = None  # at which the controller clips
    rad_per_unit: float = 1.0  # of a turn
    gripper: GripperRange | None = None
    state: Origin | None = None  # where the value that it commands is measured
    is_delta: bool = False  # it is declared to count from that state
    # By the name of other axes: the implied values along them, and what converts those.
    other_axes: Mapping[str, tuple[Floats, tuple[AnyCorrection, ...]]] = field(default_factory=dict)
    added: Floats | None = None  # what a later correction adds to the stored values
    is_blurred: bool = False  # the implied values are `blurred`, so the stored ones have to be too

    @property
    def names(self) -> tuple[str, ...]:
        return names_of(self.cells)

    def wanted(self, rows: Ints | slice = slice(None)) -> Floats:
        """Return what the stored values should be."""
        return self.implied[rows] - (0 if self.added is None else self.added[rows])

    def is_at_limit(self, implied: Floats) -> Flags:
        """Return where the controller has clipped, so that the stored value may be any larger."""
        if self.limits is None:
            return np.zeros(implied.shape, bool)
        low, high = self.limits
        slack = max(10 * self.floor, _AT_LIMIT * (high - low))
        return np.asarray((np.abs(implied - low) < slack) | (np.abs(implied - high) < slack))

    def misfit(self, stored: Floats, rows: Ints) -> Floats:
        """Return the misfit of each of the part's numbers, judged on some of the rows."""
        values = stored if self.added is None else stored + self.added
        implied, given = self.implied[rows], values[rows]
        if self.kind == "rotation":
            errors = quaternions.angle_between_rad(decoded(given, self.encoding), implied)
            each = _ROTATION_WEIGHT * losses(errors[:, None], self.floor)[0] / len(self.cells)
            return np.full(len(self.cells), each)
        errors = given - implied
        if self.limits is not None:
            errors[self.is_at_limit(implied) & (errors * implied > 0)] = 0
        misfits = losses(errors, self.floor)
        if self.kind in ("move", "turn"):  # a keyboard's deltas are mostly 0, which shows little
            is_active = np.abs(implied) > _ACTIVE_FLOORS * self.floor
            misfits = np.maximum(
                misfits, losses(np.where(is_active, errors, np.nan), self.floor) / 2
            )
        return misfits + self._gripper_misfit(values[:, 0])

    def _gripper_misfit(self, values: Floats) -> float:
        if (gripper := self.gripper) is None:
            return 0.0
        openings = (values[~np.isnan(values)] - gripper.closed) / (gripper.open - gripper.closed)
        beyond = np.abs(openings - 0.5).max(initial=0) - 0.5 - _BEYOND_OPENINGS
        misfit = 0.0 if gripper.only_sign_acts else _RANGE_WEIGHT * float(np.clip(beyond, 0, 1))
        return misfit + (gripper.score(values) if gripper.score else 0.0)


def decoded(stored: Floats, encoding: str) -> Floats:
    """Return rotations as unit quaternions, with NaN on the rows that hold none."""
    is_known, wxyz = ~np.isnan(stored).any(axis=1), np.full((len(stored), 4), np.nan)
    if is_known.any():
        own = rotations.decode(stored[is_known], encoding)
        wxyz[is_known] = own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-12)
    return wxyz
