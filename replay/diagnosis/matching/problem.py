"""Stored numbers beside the values that the rest of the log implies for them."""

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
_IN_WORDS = ["no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
# How many rows make one unit of misfit. Errors that are more than rounding last for many rows.
EXACT_ROWS, NOISY_ROWS = 3.0, 15.0
_NOISY_FLOORS, _LASTING_FLOORS = 2.0, 30.0
_AT_LIMIT = 0.003  # of the range
_EXACT_FLOOR = 5e-4  # in any unit. A higher noise floor means a noisy source.

Cell = tuple[str, int]  # a column's name, and an index into one of its rows


def cells_of(origin: Origin) -> list[Cell]:
    return [(origin.column, place) for place in range(origin.start, origin.stop)]


def names_of(cells: Iterable[Cell]) -> tuple[str, ...]:
    """As a convention file has them."""
    runs: list[tuple[str, int, int]] = []
    for column, place in cells:
        goes_on = runs and runs[-1][::2] == (column, place)
        runs.append((column, runs.pop()[1] if goes_on else place, place + 1))
    return tuple(f"{column}[{start}:{stop}]" for column, start, stop in runs)


def joined(episodes: Sequence[Floats], rows: Sequence[int]) -> Floats:
    """One below the other, cut or filled to `rows`, and so far apart that no shift mixes them."""
    parts = []
    for values, count in zip(episodes, rows, strict=True):
        after = MOST_SHIFT + max(count - len(values), 0)
        parts.append(np.pad(values[:count], ((MOST_SHIFT, after), (0, 0)), constant_values=np.nan))
    return np.vstack(parts)


def shifted(values: Floats, steps: int) -> Floats:
    return np.roll(values, -steps, axis=0)


def shift_words(steps: int) -> str:
    noun = "steps" if abs(steps) > 1 else "step"
    return f"{_IN_WORDS[abs(steps)]} {noun} {'late' if steps > 0 else 'early'}"


def shift_faults(subject: str, cells: Iterable[Cell], steps: int) -> tuple[Fault, ...]:
    if not steps:
        return ()
    words = shift_words(steps)
    if subject == ACTIONS:
        row = f"t{1 - steps:+d}".removesuffix("+0")
        words += f": action[t] produced observation[{row}]"
    correction = Shift(columns=names_of(cells), steps=steps)
    price = 1 + 0.05 * abs(steps) + (0 if subject == ACTIONS else 0.2)
    return (Fault("time_shift", subject, words, "shifted", (correction,), price=price),)


class Block(NamedTuple):
    """Places of a vector that belong together."""

    # The deltas are free vectors, and a position is a point.
    kind: Literal["position_delta", "rotation_delta", "position", "joints", "gripper", "other"]
    owner: str
    places: list[int]
    units: Mapping[float, str] = {}  # names of units, by the factor that converts from each


class GripperRange(NamedTuple):
    closed: float
    open: float
    # Gives the misfit of a whole column, where the implied values are too rough to compare with.
    judge: Callable[[Floats], float] | None = None
    travel_m: tuple[float, float] | None = None  # of a finger, closed and open
    other_closed: tuple[float, ...] = ()  # implied values that some recorders call closed


@dataclass(frozen=True)
class Form:
    """Another thing that the stored numbers may be: deltas, say, or Euler angles."""

    implied: Callable[[int], Floats]  # the implied values in this form, for a given time shift
    faults: Callable[[list[int]], tuple[Fault, ...]]  # convert the given dims to the declared form
    prepare: Callable[[Floats], Floats] = np.asarray  # is applied to the stored values before a fit
    is_shifted_last: bool = False  # the time shift is undone after the conversion
    is_slight: bool = False  # close to the declared form, so that both show the same shift
    absorbs_offset: bool = False  # a fitted offset belongs to the form, and is no second fault
    is_an_offset: bool = False  # it only adds a constant, so it is not combined with a fitted one
    covers_grippers: bool = False
    size: Floats | float = 1.0  # by dim, relative to the declared form. It scales the noise too.

    @classmethod
    def fixed(cls, implied: Floats, fault: Fault) -> "Form":
        return cls(lambda shift: implied, lambda places: (fault,))


@dataclass(frozen=True)
class View:
    """Both tables are `joined`. NaN marks what is not known, or is kept for the proof."""

    subject: str
    cells: list[Cell]
    blocks: list[Block]
    stored: Floats
    implied: Floats
    floor: Floats  # the noise floor of each dim: smaller differences mean nothing
    limits: Floats | None = None  # (2, dims): values beyond these are clipped
    grippers: Mapping[int, GripperRange] = field(default_factory=dict)
    forms: Sequence[Form] = ()
    shifts: Sequence[int] = ALL_SHIFTS
    may_reorder_blocks: bool = True

    @property
    def rows(self) -> Ints:
        return np.flatnonzero(np.isfinite(self.implied).any(axis=1))

    def names(self, places: Iterable[int]) -> tuple[str, ...]:
        return names_of(self.cells[place] for place in places)


@dataclass(frozen=True)
class Ruler:
    """Measures how far values are from the implied ones, so that a few wild rows decide nothing."""

    implied: Floats  # (rows, dims)
    floor: Floats
    limits: Floats | None
    counts: Floats  # of known rows by dim. They stay fixed when a shift or a form loses rows.
    is_noisy: bool = False
    roughness: float = 1.0  # the factor by which the measured noise has raised the floor

    @classmethod
    def on(cls, implied: Floats, floor: Floats) -> "Ruler":
        is_noisy = bool(floor.min() > _EXACT_FLOOR)
        return cls(implied, floor, None, np.isfinite(implied).sum(axis=0), is_noisy)

    def misses(self, values: Floats) -> Floats:
        """NaN where either is unknown. `values` may have leading axes."""
        misses = values - self.implied
        if self.limits is None:
            return misses
        low, high = self.limits
        slack = np.maximum(10 * self.floor, _AT_LIMIT * (high - low))
        is_beyond = (np.abs(self.implied - high) < slack) & (misses > 0)
        is_beyond |= (np.abs(self.implied - low) < slack) & (misses < 0)
        return np.where(is_beyond, 0.0, misses)

    def misfit(self, values: Floats) -> Floats:
        """By place."""
        losses = np.log1p((self.misses(values) / self.floor) ** 2) / 2
        known = np.isfinite(losses)
        mean = np.where(known, losses, 0).sum(axis=-2) / np.maximum(known.sum(axis=-2), 1)
        return mean * self.counts / (NOISY_ROWS if self.is_noisy else EXACT_ROWS)

    def total(self, values: Floats) -> float:
        return float(self.misfit(values).sum()) + self.baseline

    @property
    def baseline(self) -> float:
        """The misfit of the noise itself, without which a rough match would beat an exact one."""
        return float(self.counts.sum() * np.log(self.roughness) / NOISY_ROWS)

    def of(self, places: Sequence[int]) -> "Ruler":
        limits = None if self.limits is None else self.limits[:, places]
        implied, floor, counts = self.implied[:, places], self.floor[places], self.counts[places]
        return replace(self, implied=implied, floor=floor, limits=limits, counts=counts)

    def noise(self, values: Floats) -> float:
        """The typical miss, in floors, of what is not at rest."""
        misses = np.abs(self.misses(values)) / self.floor
        moves = np.abs(np.diff(self.implied, axis=0, prepend=np.nan)) > self.floor
        is_telling = np.isfinite(misses) & moves
        return float(np.median(misses[is_telling])) if is_telling.any() else 0.0

    def for_noise(self, floors: float) -> "Ruler":
        if floors < _NOISY_FLOORS:
            return self
        return replace(
            self,
            floor=self.floor * floors,
            is_noisy=self.is_noisy or floors > _LASTING_FLOORS,
            roughness=floors,
        )
