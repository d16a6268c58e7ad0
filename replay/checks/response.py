"""Checks of a robot against servos that were fitted to its dataset. See docs/real-robots.md."""

from collections.abc import Iterator, Sequence

import numpy as np

from replay.checks.allowances import CheckResult
from replay.checks.axis_response import AxisResponse
from replay.checks.replays import ReplayedEpisode
from replay.core.findings import Finding, FindingKind, ValueWarning, WarningKind
from replay.core.response import ENOUGH_TRAVEL, Response

_LEAST_SHIFT_ROWS, _TIMES_SPREAD, _OF_LAG = 0.75, 6.0, 0.15
_LEAST_SKIP, _TIMES_USUAL_SKIP = 8.0, 2.5
_SHARED_GAIN_WITHIN, _FEWEST_FOR_SHARED_GAIN = 0.06, 3
_MOST_NAMED = 3
_CLAIM = "The log does not follow the actions: "


def check_response(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Find axes that do not follow their commands, shifts and lost rows, and name any stop."""
    if (response := episode.inputs.response) is None:
        return
    axes = [AxisResponse(response, index) for index in range(len(response.axes))]
    faults = {axis: fault for axis in axes if (fault := axis.fault())}
    shifts, has_arms = list(_shifts(response)), not all(axis.is_gripper for axis in response.axes)
    # Unless an arm moves, nothing confirms that the columns were read rightly.
    if not response.is_evidence:
        for axis in [axis for axis in faults if axis.axis.is_gripper]:
            yield ValueWarning(WarningKind.GRIPPER_RANGE, faults.pop(axis).reason)
    # A shift makes every axis miss in fast motion, so it is the better reason.
    if findings := shifts or _joined(list(faults.values())):
        yield from findings
    else:
        yield from _shared_gain(response, axes)
        yield from _frozen(response) if has_arms else ()
        yield from _lost_rows(response) if has_arms else ()
    for axis in axes:
        yield from axis.deflections()


def _joined(faults: Sequence[Finding]) -> list[Finding]:
    """Return one finding that names several axes, since each may be a fault of its own."""
    if not faults:
        return []
    first, named = min(faults, key=lambda fault: fault.step or 0), faults[:_MOST_NAMED]
    more = f"; and {len(faults) - len(named)} more" if len(faults) > len(named) else ""
    return [first._replace(reason=f"{_CLAIM}{'; '.join(fault.reason for fault in named)}{more}.")]


def _shifts(response: Response) -> Iterator[Finding]:
    for channel, extra_rows in response.extra_lags_rows():
        usual_rows = float(
            np.median([response.axes[i].lag_rows for i in response.indices[channel]])
        )
        lag_rows, spread_rows = usual_rows + extra_rows, response.lag_spread_rows
        limit_rows = np.inf if spread_rows is None else _TIMES_SPREAD * spread_rows
        if lag_rows < -_LEAST_SHIFT_ROWS:
            reason = f"is where they ask {-lag_rows:.1f} rows before they ask it"
        elif abs(extra_rows) > max(limit_rows, _OF_LAG * usual_rows, _LEAST_SHIFT_ROWS):
            reason = (
                f"trails its commands by {lag_rows:.1f} rows, and by {usual_rows:.1f} in the "
                "dataset's other episodes"
            )
        else:
            continue
        yield Finding(FindingKind.TIME_SHIFT, 1, f"{_CLAIM}{channel.part} {reason}.")


def _shared_gain(response: Response, axes: Sequence[AxisResponse]) -> Iterator[Finding]:
    """Find a scale that is too slight to convict one joint, and that a whole arm shares."""
    for channel, indices in response.indices.items():
        moving = [axes[i] for i in indices if response.travels[i] > 2 * ENOUGH_TRAVEL]
        if len(moving) < _FEWEST_FOR_SHARED_GAIN or moving[0].axis.is_gripper:
            continue
        excess = np.array([axis.slope for axis in moving]) - 1
        is_alike = (np.sign(excess) == np.sign(excess[0])).all() and not moving[0].axis.is_summed
        # The slope of a servo that the fit follows loosely is no more exact than its usual error.
        scatter = np.median(
            [each.axis.tolerance / 2 / np.ptp(response.open_loop[:, each.index]) for each in moving]
        )
        if is_alike and np.abs(np.median(excess)) > max(_SHARED_GAIN_WITHIN, scatter):
            gain = 1 + np.median(excess)
            reason = f"{_CLAIM}{channel.part} moves {gain:.2f} times as far as they ask."
            yield Finding(FindingKind.WRONG_GAIN, 1, reason)


def _frozen(response: Response) -> Iterator[Finding]:
    """Find a state that is not updated. No obstacle holds every joint still to the last digit."""
    window = response.window_rows + round(
        max(a.lag_rows for a in response.axes if not a.is_gripper)
    )
    arms = [index for index, axis in enumerate(response.axes) if not axis.is_gripper]
    logged, replayed = response.logged[:, arms], response.open_loop[:, arms]
    is_still = (logged[window:] == logged[:-window]).all(axis=1)
    rows = np.flatnonzero(is_still)
    asked = np.abs(replayed[rows + window] - replayed[rows]) / response.least_motions[arms]
    for row in rows[(asked > 1).sum(axis=1) > 1][:1]:
        reason = f"{_CLAIM}from step {row} on, no joint changes at all, while several should move."
        yield Finding(FindingKind.NOT_FOLLOWING, int(row), reason)


def _lost_rows(response: Response) -> Iterator[Finding]:
    rows, clearness = response.skips()
    lost = rows[clearness > max(_LEAST_SKIP, _TIMES_USUAL_SKIP * response.usual_skip)]
    for row in lost[:1]:
        more = f", and before {len(lost) - 1} later steps" if len(lost) > 1 else ""
        yield Finding(
            FindingKind.MISSING_ROW,
            int(row),
            f"A row is missing before step {row}{more}: the robot moves two steps' worth in one.",
        )
