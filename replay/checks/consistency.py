"""Checks of the log against itself."""

from collections.abc import Iterator

import numpy as np

from replay.checks.allowances import Allowance, CheckResult, Threshold
from replay.checks.replays import ReplayedEpisode
from replay.core.channels import channel_error, distance
from replay.core.check_inputs import Conclusion, Limitation, RedundantColumn
from replay.core.findings import Finding, FindingKind, NotChecked, ValueWarning, WarningKind

# Far above rounding in a recorded XML (six digits), and far below any real fault.
_LIMITS_SI = {"position": 5e-5, "rotation": 1e-3, "joint_velocities": 1e-3}
_JOINT_LIMIT_SI = 1e-4
_LARGEST_VALUE_SI = 8.0  # of a joint angle or a scene's coordinate; it scales a relative precision
_COARSEST_PRECISION = 2e-3
_INEXACT_FACTOR = 10
_DETOUR_FACTOR = 1.5  # between two samples an object need not go straight
_SHOWN_AS = {"position": (1000, " mm"), "rotation": (180 / np.pi, " deg")}


def check_redundant_columns(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Compare each observation with the value that the rest of the log implies for it."""
    columns, loose = episode.inputs.redundant_columns, episode.inputs.loosely_sampled_columns
    if loose is not None and any(map(is_contradicted, columns)):
        yield NotChecked("the observations' timing: at this rate they are sampled between actions")
        columns = loose
    for column in columns:
        if column.guessed_of and is_contradicted(column) and not _is_confirmed(column, episode):
            yield NotChecked(
                f"{column.name}: it is not the pose of {column.guessed_of} in the model"
            )
        else:
            yield from compare_column(column)


def _is_confirmed(guess: RedundantColumn, episode: ReplayedEpisode) -> bool:
    """Return whether a guessed meaning fits most rows, the object's other columns, or elsewhere."""

    def fits(column: RedundantColumn) -> bool:
        errors = distance(column.kind, column.logged, column.implied)
        return len(_threshold(column).rows_over(errors)) < len(errors) / 2

    def is_witness(column: RedundantColumn) -> bool:
        moves = np.nan_to_num(np.ptp(column.implied, axis=0)).max() > _JOINT_LIMIT_SI
        return column.name == guess.name or (column.guessed_of == guess.guessed_of and moves)

    inputs = episode.inputs
    if any(map(fits, filter(is_witness, inputs.redundant_columns))):
        return True
    return any(map(fits, filter(is_witness, inputs.other_episodes_columns())))


def is_contradicted(column: RedundantColumn) -> bool:
    return any(isinstance(result, Finding) for result in compare_column(column))


def compare_column(column: RedundantColumn) -> Iterator[CheckResult]:
    errors, threshold = distance(column.kind, column.logged, column.implied), _threshold(column)
    yield from threshold.allowance_uses(errors)
    rows = threshold.rows_over(errors)
    for row in rows[:1]:
        scale, unit = _SHOWN_AS.get(column.kind, (1, ""))
        yield Finding(
            FindingKind.CONTRADICTION,
            int(row),
            f"The log contradicts itself: at step {row}, '{column.name}' is "
            f"{errors[row] * scale:.3g}{unit} from what {column.implied_by} give, and it "
            f"disagrees on {len(rows)} of {len(errors)} rows.",
        )


def _threshold(column: RedundantColumn) -> Threshold:
    kind, implied = column.kind, column.implied
    limit = _LIMITS_SI.get(kind, _JOINT_LIMIT_SI)
    threshold = Threshold(limit)
    if column.slack_share or column.latest is not None:
        motion = np.pad(distance(kind, implied[1:], implied[:-1]), 2)
        nearby = np.maximum.reduce([motion[:-3], motion[1:-2], motion[2:-1]])
        widened = _INEXACT_FACTOR * limit + column.slack_share * nearby
        threshold = threshold.set_to(Allowance.SAMPLING_TIME, widened)
    if column.latest is not None:
        # An object that lands can swing out and back, at the speed of the row before.
        apart = np.pad(distance(kind, implied, column.latest), (1, 0))
        detour = _DETOUR_FACTOR * np.maximum(apart[:-1], apart[1:])
        threshold = threshold.plus(Allowance.SAMPLING_TIME, detour)
    return threshold.plus(Allowance.ROUNDING, _LARGEST_VALUE_SI * column.precision)


def check_precision(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Refuse to judge a log that is so coarse that no threshold would mean anything."""
    if episode.inputs.noise.precision > _COARSEST_PRECISION and episode.inputs.response is None:
        reason = "Supply the log with more digits: it is rounded to about a centimetre."
        yield Limitation(Conclusion.PASS | Conclusion.MISMATCH, reason)


def check_clock(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Check that the stored time advances by one action's period at each row."""
    clock = episode.inputs.clock
    if clock is None or not (gaps_s := np.diff(clock.times_s)).any():  # some converters store none
        return
    rounding_s = 2 * clock.precision * np.abs(clock.times_s).max()
    threshold = Threshold(clock.timestep_s / 2).plus(Allowance.ROUNDING, rounding_s)
    errors_s = np.r_[0, np.abs(gaps_s - clock.period_s)]
    yield from threshold.allowance_uses(errors_s)
    for row in threshold.rows_over(errors_s)[:1]:
        yield Finding(
            FindingKind.CLOCK_GAP,
            int(row),
            f"The states' clock moves {gaps_s[row - 1]:.4g} s into step {row}, where one action "
            f"takes {clock.period_s:.4g} s: rows are missing or repeated, or the rate is wrong.",
        )


def check_stated_rate(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Warn of a rate in the metadata at which the actions were not played."""
    if episode.inputs.stated_rate_hz is not None:
        stated_hz, played_hz = episode.inputs.stated_rate_hz
        yield ValueWarning(
            WarningKind.STATED_RATE,
            f"the dataset states {stated_hz:g} Hz, but its actions replay at {played_hz:.4g} Hz, "
            "so its timestamps are not the robot's time",
        )


def check_commanded_poses(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Where actions hold both joints and a tool pose, check that the two agree."""
    for pose in episode.inputs.commanded_poses:
        channel = pose.channel
        misses = [channel_error(channel, pose.commanded, option) for option in pose.by_joints]
        errors = np.where(pose.is_judged, np.min(misses, axis=0), 0)
        steps = np.flatnonzero(errors > episode.open_loop.tolerances[channel.kind])
        for step in steps[:1]:
            yield Finding(
                FindingKind.CONTRADICTION,
                int(step) + 1,
                f"The actions contradict themselves: in action {step}, '{pose.name}' is "
                f"{channel.amount(errors[step])} from where the commanded joints put "
                f"{channel.part}'s tool, and they disagree in {len(steps)} of {len(errors)} "
                "actions.",
            )
