"""Checks of whether the actions explain the log, for a replay with the recorder's own dynamics."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from replay.checks.allowances import CheckResult
from replay.checks.contacts import ContactLevel
from replay.checks.jumps import jumps
from replay.checks.replays import OneStep, ReplayedEpisode
from replay.checks.thresholds import has_step_limits, step_threshold
from replay.core.arrays import Floats
from replay.core.channels import Channel, errors_between
from replay.core.findings import Finding, FindingKind, NotChecked

_FEWEST_STEPS = 4  # that make an error persistent
_PERSISTENT_SHARE = 0.05
_FEWEST_CONTACT_STEPS = 10
_BIAS_SHARE = 0.009  # of the motion; actions times 0.97 give 0.013 or more
_BIAS_STANDARD_ERRORS = 6.0
_SMALLEST_SKIP_MM = 0.2
_ACCUMULATION_FACTOR = 5.0  # over the single-step limit, for a whole run without contact


def check_steps(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Find errors that persist, missing rows, and single steps that miss the log."""
    if (steps := episode.one_step) is None or episode.inputs.arms_alone:
        return
    throughout = [*_persistent_errors(steps), *_bias_along_motion(steps)]
    # The first says it all: a wrong action shows on every channel.
    findings = list(islice((result for result in throughout if isinstance(result, Finding)), 1))
    yield from findings
    yield from (result for result in throughout if not isinstance(result, Finding))
    yield from missing_rows(steps)

    single = list(jumps(steps, scatter={}))
    if not findings and any(isinstance(result, Finding) for result in single):
        repeats = [errors_between(steps.predicted, repeat) for repeat in steps.perturbed()]
        scatter = {c: np.max([repeat[c] for repeat in repeats], 0) for c in steps.contact_levels}
        single = list(jumps(steps, scatter))
    yield from single

    for channel, levels in steps.contact_levels.items():
        has_few = (levels[1:] != ContactLevel.HARD).sum() < _FEWEST_STEPS
        if channel.kind == "eef_position_mm" and has_few:
            yield NotChecked(
                f"small faults of {channel.part}: it has too few steps without contact"
            )


def check_before_contact(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Stand in for `check_steps`: until a contact, open loop has no reason to leave the log."""
    if episode.one_step is not None or episode.inputs.arms_alone:
        return
    run, noise = episode.open_loop, episode.inputs.noise
    end = run.events[0].step - 1 if run.events else None
    for channel, errors in run.errors.items():
        if channel.is_of_object or not has_step_limits(channel, noise):
            continue
        threshold = step_threshold(channel, noise, "free")
        errors_a_step = errors[:end] / _ACCUMULATION_FACTOR
        yield from threshold.allowance_uses(errors_a_step)
        for row in threshold.rows_over(errors_a_step)[:1]:
            worst = channel.amount(errors[:end].max())
            reason = f"From step {row}, before any contact, {channel} strays by up to {worst}."
            yield Finding(FindingKind.PERSISTENT_ERROR, int(row), reason)


def _persistent_errors(steps: OneStep) -> Iterator[CheckResult]:
    for channel, levels in steps.contact_levels.items():
        is_free, is_touching = levels == ContactLevel.FREE, levels != ContactLevel.FREE
        if channel.kind != "eef_position_mm":  # an unlogged load bends a wrist and stops fingers
            is_touching &= ~steps.contacts.may_be_unlogged(channel)
        fewest_free = np.clip((is_free.sum() - 1) / 2, 2, _FEWEST_STEPS)  # for very short episodes
        free = step_threshold(channel, steps.noise, "persistent")
        touching = step_threshold(channel, steps.noise, "contact")
        for where, is_counted, threshold, fewest, share in (
            ("without", is_free, free, fewest_free, _PERSISTENT_SHARE),
            ("in", is_touching, touching, _FEWEST_CONTACT_STEPS, 0.5),
        ):
            is_counted[0] = False
            errors = np.where(is_counted, steps.errors[channel], 0)
            off, needed = threshold.rows_over(errors), max(fewest, share * is_counted.sum())
            if len(off) >= needed:
                yield Finding(
                    FindingKind.PERSISTENT_ERROR,
                    int(off[0]),
                    f"The actions do not explain the log: from step {off[0]} on, {channel} "
                    f"misses it by {channel.amount(np.median(errors[off]))} a step (median), "
                    f"on {len(off)} of the {is_counted.sum()} steps {where} contact.",
                )
            elif (errors > threshold.base).sum() >= needed:
                yield from threshold.allowance_uses(errors)


def _tool_motions_mm(steps: OneStep) -> Iterator[tuple[Channel, Floats, Floats]]:
    """Yield each tool's logged motion by step, and by how much the prediction fell short of it."""
    for channel, logged_m in steps.logged.items():
        if channel.kind == "eef_position_mm" and channel in steps.contact_levels:
            shortfall_m = (logged_m - steps.predicted[channel])[1:]
            yield channel, 1000 * np.diff(logged_m, axis=0), 1000 * shortfall_m


def _bias_along_motion(steps: OneStep) -> Iterator[CheckResult]:
    """Find a wrong scale, which adds error along the motion. Light contact only adds noise."""
    for channel, motion_mm, shortfall_mm in _tool_motions_mm(steps):
        length_mm = np.linalg.norm(motion_mm, axis=1)
        is_light = steps.contact_levels[channel][1:] == ContactLevel.LIGHT
        light = np.flatnonzero(is_light & (length_mm > 0))
        if len(light) < _FEWEST_CONTACT_STEPS:
            continue
        along_mm = np.sum(shortfall_mm * motion_mm, axis=1)[light] / length_mm[light]
        bias_mm = along_mm.mean()
        noise_mm = _BIAS_STANDARD_ERRORS * along_mm.std() / np.sqrt(len(light))
        if not abs(bias_mm) > max(noise_mm, _BIAS_SHARE * length_mm[light].mean()):
            continue
        errors_mm = np.zeros(len(motion_mm) + 1)
        errors_mm[light[along_mm / bias_mm > 0.5] + 1] = abs(bias_mm)
        threshold = step_threshold(channel, steps.noise, "persistent")
        yield from threshold.allowance_uses(errors_mm)
        for row in threshold.rows_over(errors_mm)[:1]:
            yield Finding(
                FindingKind.WRONG_GAIN,
                int(row),
                f"The actions do not explain the log: from step {row} on, {channel} "
                f"moves {channel.amount(abs(bias_mm))} a step "
                f"{'less' if bias_mm > 0 else 'more'} than logged.",
            )


def missing_rows(steps: OneStep) -> Iterator[CheckResult]:
    """Find steps on which the log makes the predicted move and one more, even in contact."""
    for channel, motion_mm, shortfall_mm in _tool_motions_mm(steps):
        before, here, after = motion_mm[:-2], motion_mm[1:-1], motion_mm[2:]
        usual, extra = (before + after) / 2, shortfall_mm[1:-1]
        size_mm = np.linalg.norm(extra, axis=1)
        neighbours_mm = np.linalg.norm(shortfall_mm, axis=1)
        is_skip = (
            (size_mm > _SMALLEST_SKIP_MM)
            & (size_mm > 3 * np.maximum(neighbours_mm[:-2], neighbours_mm[2:]))
            & (np.linalg.norm(extra - usual, axis=1) < 0.4 * size_mm)
            & (np.linalg.norm(here - extra - usual, axis=1) < 0.4 * size_mm)
        )
        errors_mm = np.pad(np.where(is_skip, size_mm, 0), (2, 0))
        threshold = step_threshold(channel, steps.noise, "free")
        yield from threshold.allowance_uses(errors_mm)
        for row in threshold.rows_over(errors_mm)[:1]:
            yield Finding(
                FindingKind.MISSING_ROW,
                int(row),
                f"A row seems to be missing before step {row}: there {channel} moves "
                f"{channel.amount(errors_mm[row])} further than its action takes it.",
            )
