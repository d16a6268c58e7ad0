"""Checks of logged poses against logged joints, through kinematics fitted to the dataset."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from replay.checks.allowances import Allowance, AllowanceUse, CheckResult, Threshold
from replay.checks.lag import delayed, fit_lag_and_gain
from replay.checks.replays import ReplayedEpisode
from replay.core.channels import channel_error, largest_nearby, motion
from replay.core.check_inputs import FittedPoses
from replay.core.findings import Finding, FindingKind

# Where the dataset fits closely, so must every row: the threshold is a share of the tolerance.
_TIMES_NOISE, _LEAST_SHARE = 20.0, 0.2
# Where it fits roughly, it takes many rows over twice the tolerance, or one far over it.
_ROUGH_FACTOR, _ROUGH_SHARE, _FAR_FACTOR = 2.0, 0.25, 15.0


def check_fitted_kinematics(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Find poses that are not where the joints put them, or that are a row early or late."""
    is_real = episode.inputs.response is not None and episode.inputs.response.is_evidence
    for poses in episode.inputs.fitted_poses:
        yield from _pose_errors(poses, episode.open_loop.tolerances, is_real)
        yield from _time_shift(poses, episode.open_loop.tolerances[poses.channel.kind])


def _pose_errors(
    poses: FittedPoses, tolerances: Mapping[str, float], is_real: bool
) -> Iterator[CheckResult]:
    channel = poses.channel
    errors = channel_error(channel, poses.logged, poses.by_joints)
    tolerance = tolerances[channel.kind]
    share = _TIMES_NOISE * poses.noise_mm / tolerances["eef_position_mm"]
    is_close_fit = share < 1
    widened = tolerance * (share if is_close_fit else _ROUGH_FACTOR)
    threshold = Threshold(tolerance * _LEAST_SHARE).at_least(Allowance.FIT_NOISE, widened)
    if is_real:  # a driver sends joints and poses apart, so now and then one is a row older
        step = largest_nearby(np.nan_to_num(motion(channel, poses.by_joints)))
        threshold = threshold.plus(Allowance.SAMPLING_TIME, step)
    yield from threshold.allowance_uses(errors)
    if not len(off := threshold.rows_over(errors)):
        return
    is_far = np.nanmax(errors) > _FAR_FACTOR * tolerance
    if is_close_fit or is_far or len(off) > _ROUGH_SHARE * np.isfinite(errors).sum():
        yield Finding(
            FindingKind.CONTRADICTION,
            int(off[0]),
            f"The log contradicts itself: at step {off[0]}, {channel} is "
            f"{channel.amount(errors[off[0]])} from where its joints put it on the chain that "
            f"fits the dataset, and they disagree on {len(off)} of {len(errors)} rows.",
        )
    else:
        yield AllowanceUse(Allowance.FIT_NOISE, off)


def _time_shift(poses: FittedPoses, tolerance: float) -> Iterator[Finding]:
    channel, by_joints = poses.channel, partial(delayed, poses.by_joints)
    error = partial(channel_error, channel)
    fit = fit_lag_and_gain(by_joints, poses.logged, error, lags_rows=(0, -1, 1))
    best, in_step = fit.best(np.nanmean), fit.best(np.nanmean, among=fit.lags_rows == 0)
    if in_step.misfit > max(2 * best.misfit, tolerance / 10):
        where = "behind" if best.lag_rows > 0 else "ahead of"
        reason = f"The log contradicts itself: {channel} runs a step {where} its joints."
        yield Finding(FindingKind.TIME_SHIFT, 1, reason)
