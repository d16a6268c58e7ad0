"""Checks of an arm that is replayed without the objects, for faults that no contact explains."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from replay.checks.allowances import Allowance, AllowanceUse, CheckResult
from replay.checks.lag import delayed, fit_lag_and_gain
from replay.checks.one_step import missing_rows
from replay.checks.replays import ReplayedEpisode
from replay.checks.thresholds import step_limits
from replay.checks.unseen_contacts import FreeMotion, length_mm
from replay.core.arrays import Flags
from replay.core.check_inputs import Conclusion, Limitation
from replay.core.findings import Finding, FindingKind, NotChecked
from replay.core.text import plural

# An episode begins with an approach through the air. A fault that lasts shows on most of its steps,
# and on most of the others too.
_APPROACH_STEPS, _MOST, _FEWEST_STEPS = 12, 0.75, 4
_GAIN_LIMIT, _EXACT_GAIN_LIMIT = 0.015, 0.003  # as shares of the motion
_DOUBTFUL_GAIN_LIMIT, _GROSS_SHARE = 0.04, 0.3
_FAST_SHARE = 0.3  # of an episode's usual fast step
_LAGS_ROWS = (0, -1, 1, -2, 2)
_CLEARLY_BETTER = 3.0
_SURE_THRESHOLDS = 2.0
_FINGER_WINDOW_ROWS, _FINGER_LIMITS = 3, 4.0  # times the limit of one step
_FULLY_OPEN_M, _STUCK_OPEN_ROWS, _CLOSING_MM = 7e-4, 8, 3.0
_COMMAND_RAMP_ROWS = 10  # in which the fingers' unlogged goal gets from one end to the other
_STALE_ROWS, _STALE_LIMITS, _UNCHANGED = 10, 3.0, 1e-6


def check_arms_alone(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Judge each arm strictly where it is free, and put its other misses down to contacts."""
    if (steps := episode.one_step) is None or not episode.inputs.arms_alone:
        return
    motions = [FreeMotion(arm, steps) for arm in episode.inputs.arms_alone]
    for free in motions:
        arm = free.arm
        if not arm.has_speeds and free.rows <= _APPROACH_STEPS + 1:
            yield Limitation(
                Conclusion.PASS,
                "Supply the joints' speeds: the episode is too short to tell its unknown start "
                "from a fault.",
            )
            continue
        yield from islice(_motion_faults(free), 1)
        if arm.joints_are_doubtful and _lasts(free.misses[free.is_telling & ~free.is_gripping]):
            yield Limitation(
                Conclusion.PASS,
                "Supply the joints or the model: most steps miss the log, and the cause may be "
                "that the robot's base and its first joints are not known.",
            )
        yield from _fingers_against_command(free)
        yield from _fingers_stuck_open(free)
        for channel in free.channels:
            yield from free.threshold(channel).allowance_uses(np.r_[0, steps.errors[channel][1:]])
        if free.misses.any():
            yield AllowanceUse(Allowance.UNLOGGED_OBJECT, np.flatnonzero(free.misses))
            yield NotChecked("faults that hold an arm back as a contact does, or fall within one")
    yield from missing_rows(steps)
    if sum((free.is_telling & ~free.misses).sum() for free in motions) < _FEWEST_STEPS:
        yield Limitation(
            Conclusion.PASS,
            "Supply the objects: without them only free motion can be judged, and there is too "
            "little of it.",
        )


def _motion_faults(free: FreeMotion) -> Iterator[Finding]:
    """Yield the faults in the tool's motion, those that last the whole episode first."""
    yield from _time_shift(free)
    yield from _wrong_gain(free)
    yield from _persistent_misses(free)
    yield from _stale_rows(free)
    yield from _driven_steps(free)
    yield from _driven_stretch(free)
    yield from _negated_axes(free)


def _lasts(is_off: Flags) -> bool:
    """Return whether most steps of the approach are off, and most of all the steps."""
    if len(is_off) < _FEWEST_STEPS:
        return False
    return bool(is_off[:_APPROACH_STEPS].mean() >= _MOST and is_off.mean() > 0.5)


def _is_grossly_driven(free: FreeMotion) -> Flags:
    errors_mm = length_mm(free.logged_moves - free.predicted_moves)
    is_off = free.misses & (errors_mm > _GROSS_SHARE * free.size_mm)
    is_off[is_off] = [free.is_driven(int(row)) for row in np.flatnonzero(is_off)]
    return is_off


def _persistent_misses(free: FreeMotion) -> Iterator[Finding]:
    rows = np.flatnonzero(free.is_telling & ~free.is_gripping)
    is_off = free.misses[rows]
    if free.arm.joints_are_doubtful:  # wrong joints cause errors too, but none as large as these
        is_off = _is_grossly_driven(free)[rows]
    if _lasts(is_off):
        off = rows[is_off]
        channel = max(
            free.channels,
            key=lambda c: np.median((free.steps.errors[c] / free.threshold(c).limit)[off]),
        )
        yield Finding(
            FindingKind.PERSISTENT_ERROR,
            int(off[0]),
            f"The actions do not explain the log: from step {off[0]} on, {channel} misses it by "
            f"{channel.amount(np.median(free.steps.errors[channel][off]))} a step (median), on "
            f"{len(off)} of the {len(rows)} steps on which it moves and holds nothing.",
        )


def _wrong_gain(free: FreeMotion) -> Iterator[Finding]:
    """Find a tool that goes further than its actions take it, or less far, by a steady share."""
    predicted_m, logged_m = free.predicted_moves[:, :3], free.logged_moves[:, :3]
    lengths_m = np.linalg.norm(predicted_m, axis=1)
    rows = np.flatnonzero(free.is_telling & ~free.is_gripping)
    if not len(rows):
        return
    rows = rows[lengths_m[rows] > _FAST_SHARE * np.quantile(lengths_m[rows], 0.9)]
    excess = (
        np.sum((logged_m - predicted_m)[rows] * predicted_m[rows], axis=1) / lengths_m[rows] ** 2
    )
    noise_m = step_limits(free.position, free.steps.noise).persistent / 1000
    limit = (_EXACT_GAIN_LIMIT if free.arm.has_speeds else _GAIN_LIMIT) + noise_m / lengths_m[rows]
    limits = {"further": limit, "less far": -limit}
    if free.arm.joints_are_doubtful:  # with wrong joints, motors saturate at other times
        limits = {"further": limit + _DOUBTFUL_GAIN_LIMIT}
    for word, signed_limit in limits.items():
        if _lasts(is_off := excess / signed_limit > 1):
            first = int(rows[is_off][0])
            yield Finding(
                FindingKind.WRONG_GAIN,
                first,
                f"The actions do not explain the log: from step {first} on, {free.position} goes "
                f"{100 * abs(np.median(excess[is_off])):.1f}% {word} than they take it.",
            )


def _time_shift(free: FreeMotion) -> Iterator[Finding]:
    """Find moves that are those of other steps. The tool's move depends little on where it is."""
    fit = fit_lag_and_gain(
        lambda lag_rows: delayed(free.predicted_moves, lag_rows),
        free.logged_moves,
        lambda expected, measured: length_mm(measured - expected),
        _LAGS_ROWS,
    )
    errors_mm, floor_mm = fit.residuals[0], step_limits(free.position, free.steps.noise).free
    for lag_rows, shifted_mm in zip(fit.lags_rows[1:], fit.residuals[1:], strict=True):
        is_better = free.is_telling & (
            errors_mm > np.maximum(_CLEARLY_BETTER * shifted_mm, floor_mm)
        )
        is_worse = free.is_telling & (
            shifted_mm > np.maximum(_CLEARLY_BETTER * errors_mm, floor_mm)
        )
        if is_better.sum() >= max(_FEWEST_STEPS, _CLEARLY_BETTER * is_worse.sum()):
            first = int(is_better.argmax())
            yield Finding(
                FindingKind.TIME_SHIFT,
                first,
                f"The actions do not explain the log: from step {first} on, they fit "
                f"{free.position} far better when taken {plural(abs(int(lag_rows)), 'step')} "
                f"{'later' if lag_rows > 0 else 'earlier'}.",
            )


def _negated_axes(free: FreeMotion) -> Iterator[Finding]:
    """Find an axis that is used too little for the other checks, and goes against its action."""
    errors = free.logged_moves - free.predicted_moves
    for axis, (index, actions) in enumerate(free.arm.delta_actions.items()):
        by_row = np.r_[0, actions][: free.rows]
        is_used = free.is_telling & (np.abs(by_row) > _FAST_SHARE * np.abs(by_row).max())
        is_against = is_used & (errors[:, axis] * by_row < 0) & free.misses
        if is_against.sum() < max(_FEWEST_STEPS, _MOST * is_used.sum()):
            continue
        # An obstacle gives such errors too, but not of the size that the other sign explains.
        negated = free.logged_moves - free.moves_to(free.steps.with_negated(index))
        is_better = is_used & (_CLEARLY_BETTER * length_mm(negated) < length_mm(errors))
        if is_better.sum() >= max(_FEWEST_STEPS, is_used.sum() / 2):
            first = int(is_better.argmax())
            yield Finding(
                FindingKind.WRONG_DIRECTION,
                first,
                f"The actions do not explain the log: from step {first} on, they fit "
                f"{free.position} far better with actions[{index}] negated.",
            )


def _driven_steps(free: FreeMotion) -> Iterator[Finding]:
    """Find the first step on which a free arm is pushed along, which no obstacle does."""
    for first in free.first_misses():
        # A fault that grows is first seen just over the threshold, where noise could put it too.
        rows = np.arange(first, free.rows)
        sure = rows[np.logical_and.accumulate(free.misses[rows] & ~free.is_excused[rows])]
        sure = sure[free.error_ratios[sure] > _SURE_THRESHOLDS]
        if len(sure) and all(map(free.is_driven, range(first, sure[0] + 1))):
            row = int(sure[0])
            channel = max(
                free.channels,
                key=lambda c: free.steps.errors[c][row] / free.threshold(c).limit_at(row),
            )
            yield Finding(
                FindingKind.JUMP,
                row,
                f"No action explains step {row}: {channel} is "
                f"{channel.amount(free.steps.errors[channel][row])} from where one step leads (the "
                f"threshold is {channel.amount(free.threshold(channel).limit_at(row))}). It moves "
                "more than it should, so no contact explains that either.",
            )
            return


def _driven_stretch(free: FreeMotion) -> Iterator[Finding]:
    """Find an arm that is pushed along for longer than it could spring back from a contact."""
    rows = np.flatnonzero(free.is_telling & ~free.is_excused)
    if len(rows) < _APPROACH_STEPS:
        return
    # An object that slides or tips over can push an arm too, but slowly.
    moved_mm = length_mm(free.logged_moves)[rows]
    is_off = _is_grossly_driven(free)[rows] & (moved_mm > _FAST_SHARE * np.quantile(moved_mm, 0.9))
    counts = np.convolve(is_off, np.ones(_APPROACH_STEPS), "valid")
    for start in np.flatnonzero(counts >= _MOST * _APPROACH_STEPS)[:1]:
        first = int(rows[start + is_off[start:].argmax()])
        yield Finding(
            FindingKind.PERSISTENT_ERROR,
            first,
            f"The actions do not explain the log: from step {first} on, {free.position} keeps "
            "moving in a way that they do not take it, and that no contact explains.",
        )


def _stale_rows(free: FreeMotion) -> Iterator[Finding]:
    """Find a value that is repeated while the actions pull it one way and then the other."""
    moves = {
        free.position: (1000, free.logged_moves[:, :3], free.predicted_moves[:, :3]),
        free.rotation: (np.degrees(1), free.logged_moves[:, 3:], free.predicted_moves[:, 3:]),
    }
    if (fingers := free.steps.logged.get(free.fingers)) is not None:
        before = np.vstack([fingers[:1], fingers[:-1]])
        moves[free.fingers] = 1000, fingers - before, free.steps.predicted[free.fingers] - before
    for channel, (to_unit, logged, predicted) in moves.items():
        limit = _STALE_LIMITS * step_limits(channel, free.steps.noise).free / to_unit
        changes = np.flatnonzero(~(np.abs(logged).max(axis=1) < _UNCHANGED))
        for first, end in zip(np.r_[0, changes] + 1, np.r_[changes, free.rows], strict=True):
            pulls = predicted[first:end]
            if len(pulls) < _STALE_ROWS:
                continue
            if (np.minimum(pulls.max(axis=0), -pulls.min(axis=0)) > limit).any():
                yield Finding(
                    FindingKind.NOT_FOLLOWING,
                    int(first),
                    f"The actions do not explain the log: {channel} keeps one value on "
                    f"{len(pulls)} steps from step {first} on, while they move it to and fro.",
                )


def _fingers_against_command(free: FreeMotion) -> Iterator[Finding]:
    """Find fingers that all move as they were not told to. An object can only stop them."""
    if (logged := free.steps.logged.get(free.fingers)) is None:
        return
    ends = np.array([logged[:-1], free.steps.predicted[free.fingers][1:]])
    outside_mm = 1000 * np.abs(logged[1:] - np.clip(logged[1:], ends.min(axis=0), ends.max(axis=0)))
    by_row_mm = np.where(free.may_touch, 0, np.r_[0, np.nan_to_num(outside_mm).min(axis=1)])
    by_row_mm[: free.steps.noise.unknown_start_speed_rows] = 0
    # At first their goal is not known, so they may go the commanded way at any speed.
    logged_m, predicted_m = (
        (end - ends[0])[:_COMMAND_RAMP_ROWS].sum(axis=0) for end in (logged[1:], ends[1])
    )
    if logged_m @ predicted_m > 0:
        by_row_mm[:_COMMAND_RAMP_ROWS] = 0
    summed_mm = np.convolve(by_row_mm, np.ones(_FINGER_WINDOW_ROWS))[: free.rows]
    limit_mm = _FINGER_LIMITS * step_limits(free.fingers, free.steps.noise).free
    for row in np.flatnonzero(summed_mm > limit_mm)[:1]:
        yield Finding(
            FindingKind.WRONG_DIRECTION,
            int(row),
            f"The actions do not explain the log: up to step {row}, {free.fingers} moves "
            f"{free.fingers.amount(summed_mm[row])} in a way that they do not command.",
        )


def _fingers_stuck_open(free: FreeMotion) -> Iterator[Finding]:
    """Find fingers that stay fully open while they are told to close. Nothing is that wide."""
    if free.arm.open_fingers_m is None or free.fingers not in free.steps.logged:
        return
    logged_m = free.steps.logged[free.fingers]
    is_pulled = free.steps.errors[free.fingers] > _CLOSING_MM
    # Fingers that never change are as open as they get, if they were told to open too.
    is_constant = np.ptp(logged_m, axis=0).max() == 0 and (~is_pulled).sum() > _COMMAND_RAMP_ROWS
    is_open = np.abs(logged_m - free.arm.open_fingers_m).max(axis=1) < _FULLY_OPEN_M
    is_stuck = (is_open | is_constant) & is_pulled
    if len(rows := np.flatnonzero(is_stuck & ~free.may_touch)) >= _STUCK_OPEN_ROWS:
        yield Finding(
            FindingKind.NOT_FOLLOWING,
            int(rows[0]),
            f"The actions do not explain the log: on {len(rows)} steps from step {rows[0]} on, "
            f"{free.fingers} stays fully open while they close it.",
        )
