"""A robot's measured values beside those of servos that were fitted to its dataset.

Lags and skips are measured here, because the fit measures them on its sample to learn what is
usual, and the checks measure them on each episode.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.core.channels import Channel, Measurements
from replay.core.units import Unit

LONGEST_LAG_S = 1.5
WRAP_RAD = 5.5  # an angle that changes by more in one row has wrapped
SOUND_GAINS = (0.7, 1.4)  # how far a state may move, as a multiple of what is commanded
DELTA_GAINS = (0.03, 1.3)  # the share of a delta that a servo covers in one row
ENOUGH_TRAVEL = 3.0  # in multiples of the least motion, to show a gain or a lag
_WINDOW_S = 0.2
_LAG_REACH_WINDOWS = 4
_SAME_MOTION = 0.7  # a correlation
_SKIPPED_SHARE = 0.6  # of a step. A lost row adds a whole one.
_START_ROWS = 4  # a follower may still be catching up with its leader


def window_rows(rate_hz: float) -> int:
    """Return over how many rows a motion is measured, so that the encoder's steps average out."""
    return max(round(_WINDOW_S * rate_hz), 2)


@dataclass(frozen=True)
class Axis:
    """One commanded number of the state, with what was fitted of it. Values are decoded ones."""

    name: str  # as the dataset calls it
    channel: Channel
    unit: Unit
    least_motion: float  # anything smaller is a servo's ordinary error
    tolerance: float
    is_gripper: bool  # or another joint of no arm. An object can hold it anywhere.
    has_own_unit: bool  # its commands are in another unit, so its gain was fitted freely
    is_summed: bool  # its commands are deltas or velocities, so errors add up
    copied_row: float | None  # k, if the command of row t is a copy of the state of row t + k
    lag_rows: float
    stops: tuple[float, float]  # infinite where there is none
    roughness: tuple[float, float]  # the usual unevenness of the steps of the state and the target


@dataclass(frozen=True)
class Response:
    """One episode and its replays, each of shape (rows, axes)."""

    axes: tuple[Axis, ...]
    commands: Floats  # as stored, or summed
    targets: Floats  # what they ask for, after the fitted gain and offset
    logged: Floats
    open_loop: Floats
    one_step: Floats
    window_rows: int
    lag_spread_rows: float | None  # how much the lag differs between episodes, if there are several
    usual_skip: float  # the clearest of `skips` in a usual episode

    @cached_property
    def indices(self) -> dict[Channel, list[int]]:
        indices: dict[Channel, list[int]] = {}
        for index, axis in enumerate(self.axes):
            indices.setdefault(axis.channel, []).append(index)
        return indices

    def by_channel(self, values: Floats) -> Measurements:
        """Split one of the arrays into channels. Those of no known unit get their column's own."""
        scales = [axis.unit.scale if axis.channel.unit == "units" else 1 for axis in self.axes]
        stored = values / scales
        return {channel: stored[:, indices] for channel, indices in self.indices.items()}

    @property
    def tolerances(self) -> dict[str, float]:
        """Return the widest tolerance of each kind of channel, in that channel's unit."""
        widest: dict[str, float] = {}
        for axis in self.axes:
            stored = float(f"{axis.tolerance / axis.unit.scale:.3g}")
            widest[axis.channel.kind] = max(widest.get(axis.channel.kind, 0), stored)
        return widest

    @cached_property
    def least_motions(self) -> Floats:
        return np.array([axis.least_motion for axis in self.axes])

    @cached_property
    def travels(self) -> Floats:
        """Return how far each axis is asked to move, in multiples of its least motion."""
        ranges = np.minimum(np.ptp(self.open_loop, axis=0), np.ptp(self.targets, axis=0))
        return np.asarray(ranges / self.least_motions)

    @property
    def is_evidence(self) -> bool:
        """Return whether an arm, a lift or a base is commanded to move, and by no mere copy."""
        return any(
            travel > ENOUGH_TRAVEL and not axis.is_gripper and axis.copied_row is None
            for axis, travel in zip(self.axes, self.travels, strict=True)
        )

    def extra_lags_rows(self) -> Iterator[tuple[Channel, float]]:
        """Yield each arm that moves enough, with the rows by which it trails its replay."""
        for channel, indices in self.indices.items():
            axis = self.axes[indices[0]]
            if axis.is_gripper or self.travels[indices].max() < ENOUGH_TRAVEL:
                continue
            least, reach = self.least_motions[indices], _LAG_REACH_WINDOWS * self.window_rows
            asked, made = (values[:, indices] / least for values in (self.open_loop, self.logged))
            lag_rows, correlation = lag_between(asked, made, self.window_rows, reach)
            if correlation > _SAME_MOTION:
                yield channel, lag_rows

    def skips(self) -> tuple[Ints, Floats]:
        """Return the rows that lie two steps after the row before, and how clearly each does.

        Clearness is in multiples of the usual roughness. A command that jumps by itself is no lost
        row, so the state has to jump too.
        """
        arms = [index for index, axis in enumerate(self.axes) if not axis.is_gripper]
        # A delta or a velocity shows nothing of a row that is lost with it.
        absolute = [index for index in arms if not self.axes[index].is_summed]
        roughness = np.array([axis.roughness for axis in self.axes])
        roughness[[axis.is_summed for axis in self.axes]] *= 2  # so the state alone has to be clear
        states = self.logged[:, arms] / roughness[arms, 0]
        targets = self.targets[:, absolute] / roughness[absolute, 1]
        extra, expected = unevenness(np.hstack([states, targets]))
        # The two columns of `sums` add up all axes, and the states alone.
        sums = np.column_stack([np.ones(extra.shape[1]), np.arange(extra.shape[1]) < len(arms)])
        products, squares = (extra * expected) @ sums, expected**2 @ sums
        is_skip = (products > _SKIPPED_SHARE * squares).all(axis=1)
        # A servo's burst comes rows after its command's, and a lost row shows in both at once.
        of_targets, target_squares = (v[:, 0] - v[:, 1] for v in (products, squares))
        is_skip &= of_targets >= -_SKIPPED_SHARE / 3 * target_squares
        is_skip[:_START_ROWS] = False
        steps = np.flatnonzero(is_skip)
        # A short burst of motion also has a step above its neighbours' mean, but not above both.
        half_gap = (states[steps + 3] - states[steps + 2] - states[steps + 1] + states[steps]) / 2
        to_larger = np.abs(np.sum(half_gap * expected[steps, : len(arms)], axis=1))
        steps = steps[products[steps, 1] - to_larger > _SKIPPED_SHARE / 2 * squares[steps, 1]]
        # A twitch between two rows of rest is none either.
        speeds = np.sqrt(squares[steps, 0])
        return steps + 2, np.minimum(products[steps, 0] / speeds, speeds)


def lag_between(leading: Floats, trailing: Floats, window: int, reach: int) -> tuple[float, float]:
    """Return by how many rows the second motion trails the first, and their correlation then.

    Both are (rows, axes), in comparable units. The lag is at most `reach` rows either way.
    """
    first, second = (values[window:] - values[:-window] for values in (leading, trailing))
    reach = min(reach, len(first) // 3)
    inner = second[reach : len(second) - reach].ravel()
    if reach < 1 or not inner.any():
        return 0.0, 0.0
    # Every lag is judged on the same rows of the second motion, so that none is favoured.
    rows, energy = len(second) - 2 * reach, np.r_[0, np.cumsum(np.sum(first**2, axis=1))]
    starts = np.arange(2 * reach, -1, -1)
    products = np.array([first[start : start + rows].ravel() @ inner for start in starts])
    lengths = np.sqrt(np.maximum(energy[starts + rows] - energy[starts], 1e-30) * (inner @ inner))
    scores = products / lengths
    best = int(scores.argmax())
    between = 0.0
    if 0 < best < 2 * reach and (bend := scores[best - 1] - 2 * scores[best] + scores[best + 1]):
        between = (scores[best - 1] - scores[best + 1]) / (2 * bend)
    return float(best - reach + between), float(scores[best])


def unevenness(values: Floats) -> tuple[Floats, Floats]:
    """Return by how much each inner step exceeds the mean of its neighbours, and that mean."""
    steps = np.diff(values, axis=0)
    expected = (steps[:-2] + steps[2:]) / 2
    return steps[1:-1] - expected, expected
