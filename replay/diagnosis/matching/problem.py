"""A matching problem: stored values beside the implied ones, and the measure of their misfit.

Values are arrays of (rows, dims), where a dim is one component of a row's vector.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from replay.conventions.corrections import Shift
from replay.core.arrays import Floats, Ints
from replay.core.episode import Origin
from replay.diagnosis.explanation import ACTIONS, Fault

MOST_SHIFT = 10
ALL_SHIFTS = tuple(sorted(range(-MOST_SHIFT, MOST_SHIFT + 1), key=abs))
_NUMBER_NAMES = [
    "no",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
]
# How many rows make one unit of misfit. Errors that are more than rounding last for many rows.
EXACT_ROWS, NOISY_ROWS = 3.0, 15.0
# The noise, in noise floors, that raises the floor, and the noise that marks a source as noisy.
_NOISY_FLOORS, _LASTING_FLOORS = 2.0, 30.0
_AT_LIMIT = 0.003  # of the range
_EXACT_FLOOR = 5e-4  # in any unit. A higher noise floor means a noisy source.

Cell = tuple[str, int]  # a column's name, and an index into one of its rows


def cells_of(origin: Origin) -> list[Cell]:
    return [(origin.column, dim) for dim in range(origin.start, origin.stop)]


def names_of(cells: Iterable[Cell]) -> tuple[str, ...]:
    """Return the cells as a convention file names them, such as `actions[0:3]`."""
    runs: list[tuple[str, int, int]] = []
    for column, dim in cells:
        continues_run = runs and runs[-1][::2] == (column, dim)
        runs.append((column, runs.pop()[1] if continues_run else dim, dim + 1))
    return tuple(f"{column}[{start}:{stop}]" for column, start, stop in runs)


def joined(episodes: Sequence[Floats], rows: Sequence[int]) -> Floats:
    """Stack episodes, cut or padded to `rows`, with NaN between so that no shift mixes them."""
    parts = []
    for values, count in zip(episodes, rows, strict=True):
        after = MOST_SHIFT + max(count - len(values), 0)
        parts.append(np.pad(values[:count], ((MOST_SHIFT, after), (0, 0)), constant_values=np.nan))
    return np.vstack(parts)


def shifted(values: Floats, steps: int) -> Floats:
    return np.roll(values, -steps, axis=0)


def describe_shift(steps: int) -> str:
    noun = "steps" if abs(steps) > 1 else "step"
    return f"{_NUMBER_NAMES[abs(steps)]} {noun} {'late' if steps > 0 else 'early'}"


def shift_faults(subject: str, cells: Iterable[Cell], steps: int) -> tuple[Fault, ...]:
    """Return the fault of values that are `steps` late, or none for 0."""
    if not steps:
        return ()
    description = describe_shift(steps)
    if subject == ACTIONS:
        row = f"t{1 - steps:+d}".removesuffix("+0")
        description += f": action[t] produced observation[{row}]"
    correction = Shift(columns=names_of(cells), steps=steps)
    penalty = 1 + 0.05 * abs(steps) + (0 if subject == ACTIONS else 0.2)
    return (Fault("time_shift", subject, description, "shifted", (correction,), penalty=penalty),)


class Block(NamedTuple):
    """Dims of a vector that belong together, such as one arm's joints."""

    # The deltas are free vectors, and a position is a point.
    kind: Literal["position_delta", "rotation_delta", "position", "joints", "gripper", "other"]
    owner: str
    dims: list[int]
    units: Mapping[float, str] = {}  # names of units, by the factor that converts from each


class GripperRange(NamedTuple):
    """The declared values of a closed and of an open gripper."""

    closed: float
    open: float
    # Gives the misfit of a whole column, where the implied values are too rough to compare with.
    score: Callable[[Floats], float] | None = None
    travel_m: tuple[float, float] | None = None  # of a finger, closed and open
    other_closed: tuple[float, ...] = ()  # implied values that some recorders call closed


@dataclass(frozen=True)
class StoredForm:
    """Another form that the stored values may have, such as deltas or Euler angles."""

    implied: Callable[[int], Floats]  # the implied values in this form, for a given time shift
    faults: Callable[[list[int]], tuple[Fault, ...]]  # convert the given dims to the declared form
    prepare: Callable[[Floats], Floats] = np.asarray  # is applied to the stored values before a fit
    is_shifted_last: bool = False  # the time shift is undone after the conversion
    is_near_declared: bool = False  # close to the declared form, so that both show the same shift
    absorbs_offset: bool = False  # a fitted offset belongs to the form, and is no second fault
    is_an_offset: bool = False  # it only adds a constant, so it is not combined with a fitted one
    covers_grippers: bool = False
    size: Floats | float = 1.0  # by dim, relative to the declared form. It scales the noise too.

    @classmethod
    def fixed(cls, implied: Floats, fault: Fault) -> "StoredForm":
        """Return a form whose implied values and fault are always the same."""
        return cls(lambda shift: implied, lambda dims: (fault,))


@dataclass(frozen=True)
class MatchProblem:
    """Stored and implied values, both `joined`. NaN marks what is unknown or held out."""

    subject: str
    cells: list[Cell]
    blocks: list[Block]
    stored: Floats
    implied: Floats
    floor: Floats  # the noise floor of each dim: smaller differences mean nothing
    limits: Floats | None = None  # (2, dims): values beyond these are clipped
    grippers: Mapping[int, GripperRange] = field(default_factory=dict)
    forms: Sequence[StoredForm] = ()
    shifts: Sequence[int] = ALL_SHIFTS
    may_reorder_blocks: bool = True

    @property
    def rows(self) -> Ints:
        """Return the rows on which any implied value is known."""
        return np.flatnonzero(np.isfinite(self.implied).any(axis=1))

    def names(self, dims: Iterable[int]) -> tuple[str, ...]:
        return names_of(self.cells[dim] for dim in dims)


@dataclass(frozen=True)
class MisfitMetric:
    """Measures how far values are from the implied ones, in a way that outliers cannot dominate."""

    implied: Floats  # (rows, dims)
    floor: Floats
    limits: Floats | None
    counts: Floats  # of known rows by dim. They stay fixed when a shift or a form loses rows.
    is_noisy: bool = False
    noise_factor: float = 1.0  # the factor by which the measured noise has raised the floor

    @classmethod
    def on(cls, implied: Floats, floor: Floats) -> "MisfitMetric":
        is_noisy = bool(floor.min() > _EXACT_FLOOR)
        return cls(implied, floor, None, np.isfinite(implied).sum(axis=0), is_noisy)

    def residuals(self, values: Floats) -> Floats:
        """Return the values minus the implied ones, or 0 where clipping hides the difference.

        The result is NaN where either is unknown. `values` may have leading axes.
        """
        residuals = values - self.implied
        if self.limits is None:
            return residuals
        low, high = self.limits
        slack = np.maximum(10 * self.floor, _AT_LIMIT * (high - low))
        is_beyond = (np.abs(self.implied - high) < slack) & (residuals > 0)
        is_beyond |= (np.abs(self.implied - low) < slack) & (residuals < 0)
        return np.where(is_beyond, 0.0, residuals)

    def misfit(self, values: Floats) -> Floats:
        """Return the Cauchy loss of each dim."""
        losses = np.log1p((self.residuals(values) / self.floor) ** 2) / 2
        known = np.isfinite(losses)
        mean = np.where(known, losses, 0).sum(axis=-2) / np.maximum(known.sum(axis=-2), 1)
        return mean * self.counts / (NOISY_ROWS if self.is_noisy else EXACT_ROWS)

    def total(self, values: Floats) -> float:
        return float(self.misfit(values).sum()) + self.baseline

    @property
    def baseline(self) -> float:
        """Return the misfit of the noise itself, so that a noisy match cannot beat an exact one."""
        return float(self.counts.sum() * np.log(self.noise_factor) / NOISY_ROWS)

    def of(self, dims: Sequence[int]) -> "MisfitMetric":
        """Return the metric for some of the dims."""
        limits = None if self.limits is None else self.limits[:, dims]
        implied, floor, counts = self.implied[:, dims], self.floor[dims], self.counts[dims]
        return replace(self, implied=implied, floor=floor, limits=limits, counts=counts)

    def noise(self, values: Floats) -> float:
        """Return the median residual of the moving values, as a multiple of the noise floor."""
        residuals = np.abs(self.residuals(values)) / self.floor
        moves = np.abs(np.diff(self.implied, axis=0, prepend=np.nan)) > self.floor
        is_informative = np.isfinite(residuals) & moves
        return float(np.median(residuals[is_informative])) if is_informative.any() else 0.0

    def for_noise(self, floors: float) -> "MisfitMetric":
        """Return the metric with its noise floor multiplied by `floors`, if that is large."""
        if floors < _NOISY_FLOORS:
            return self
        return replace(
            self,
            floor=self.floor * floors,
            is_noisy=self.is_noisy or floors > _LASTING_FLOORS,
            noise_factor=floors,
        )
