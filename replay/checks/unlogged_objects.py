"""Checks for the faults that no unlogged object explains, where one widens the thresholds."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from replay.checks.allowances import CheckResult
from replay.checks.contacts import EventKind
from replay.checks.lag import fit_lag_and_gain
from replay.checks.replays import OneStep, ReplayedEpisode
from replay.core.channels import Channel, Measurements, channel_error, motion
from replay.core.findings import Finding, FindingKind, NotChecked

_FEWEST_STEPS = 20
_NARROWER_MM, _NARROWER_SHARE = 1.0, 0.25
_SIGNIFICANT_MM, _CLEARLY_BETTER = 0.1, 8.0
_TURNING_DEG, _STEADY_SHARE, _MISSING_SHARE = 0.2, 0.98, 0.6


def check_near_unlogged_objects(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Find a wrong turn of an object, a shift in time, and fingers that close too far."""
    steps, events = episode.one_step, episode.open_loop.contacts.unlogged
    if episode.inputs.arms_alone:
        return
    if any(event.kind is EventKind.UNLOGGED_OBJECT for event in events.values()):
        yield NotChecked("small or slow faults of an arm after it may have met an unlogged object")
    if steps is None or not steps.noise.has_same_dynamics:
        return
    if not episode.inputs.near_unlogged_objects:
        return
    for channel in steps.logged:
        if channel.kind == "object_rotation_deg":
            yield from _wrong_turns(steps, channel)

    @cache
    def predicted_with(lag_rows: int) -> Measurements:
        return steps.with_lag(lag_rows) if lag_rows else steps.predicted

    for arm in events:
        if (tool := Channel("eef_position_mm", arm)) in steps.logged:
            yield from _time_shift(steps, tool, predicted_with)
        if (fingers := Channel("gripper_mm", arm)) in steps.logged:
            yield from _fingers_too_narrow(steps, fingers)


def _fingers_too_narrow(steps: OneStep, channel: Channel) -> Iterator[Finding]:
    """What fingers hold keeps them apart. Only a passing knock pushes them together."""
    contacts = steps.contacts
    gripper = contacts.groups.arms[channel.part][1]
    # An object in the replay, whose place was only estimated, may hold our fingers apart.
    is_empty = np.r_[False, ~np.delete(contacts.touches[:, gripper], gripper, axis=1).any(axis=1)]
    is_counted = is_empty & contacts.may_be_unlogged(channel)
    narrower_mm = 1000 * (steps.predicted[channel] - steps.logged[channel])[:, 0]
    rows = np.flatnonzero(is_counted & (narrower_mm > _NARROWER_MM))
    if len(rows) >= max(_FEWEST_STEPS, _NARROWER_SHARE * is_counted.sum()):
        yield Finding(
            FindingKind.PERSISTENT_ERROR,
            int(rows[0]),
            f"The actions do not explain the log: on {len(rows)} steps from step {rows[0]} on, "
            f"{channel} is further closed than they leave it.",
        )


def _time_shift(
    steps: OneStep, tool: Channel, predicted_with: Callable[[int], Measurements]
) -> Iterator[Finding]:
    """Find a run of steps that fit far better with the actions a step earlier or later."""
    fit = fit_lag_and_gain(
        lambda lag_rows: predicted_with(lag_rows)[tool],
        steps.logged[tool],
        partial(channel_error, tool),
        lags_rows=(0, -1, 1),
    )
    errors_mm = fit.residuals[0]
    for lag_rows, shifted_mm in zip(fit.lags_rows[1:], fit.residuals[1:], strict=True):
        is_better = errors_mm > np.maximum(_CLEARLY_BETTER * shifted_mm, _SIGNIFICANT_MM)
        is_worse = shifted_mm > np.maximum(_CLEARLY_BETTER * errors_mm, _SIGNIFICANT_MM)
        # The run that leads up to the most evidence for the shift, net of that against it.
        balance = np.cumsum(is_better.astype(int) - is_worse)
        gained = balance - np.minimum.accumulate(balance)
        if gained.max() >= _FEWEST_STEPS:
            first = int(np.flatnonzero(gained[: gained.argmax()] == 0)[-1]) + 1
            yield Finding(
                FindingKind.TIME_SHIFT,
                first,
                f"The actions do not explain the log: from step {first} on, they fit {tool} "
                f"far better when taken a step {'later' if lag_rows > 0 else 'earlier'}.",
            )


def _wrong_turns(steps: OneStep, channel: Channel) -> Iterator[Finding]:
    """An object turns little in a step, so a wrong axis stays under any threshold for contact."""
    logged_wxyz = steps.logged[channel]
    turned_deg = motion(channel, logged_wxyz)
    # An object that rattles in a grip goes nowhere, and no replay follows that.
    onward_deg = channel_error(channel, logged_wxyz[:-2], logged_wxyz[2:])
    is_steady = np.pad(onward_deg > _STEADY_SHARE * (turned_deg[1:-1] + turned_deg[2:]), 1)
    turning = np.flatnonzero(is_steady & (turned_deg > _TURNING_DEG))
    missed = turning[steps.errors[channel][turning] > turned_deg[turning] / 2]
    if len(missed) >= max(_FEWEST_STEPS, _MISSING_SHARE * len(turning)):
        yield Finding(
            FindingKind.WRONG_DIRECTION,
            int(missed[0]),
            f"The actions do not explain the log: on {len(missed)} of the {len(turning)} steps on "
            f"which it changes, {channel} misses by over half of that change.",
        )
