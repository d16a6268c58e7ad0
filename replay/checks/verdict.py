"""The one function that gives a verdict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay.checks.contacts import Event
from replay.checks.replays import OpenLoop
from replay.checks.suite import CheckedEpisode
from replay.core.channels import Channel
from replay.core.check_inputs import Conclusion, Limitation
from replay.core.findings import Deflection, Finding, Verdict
from replay.core.response import Response

_MOST_NAMED = 3  # joints in one reason


class NoReplay(NamedTuple):
    """Why an episode has no checked replay."""

    reason: str
    is_unreadable: bool = False


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    first_divergence: int | None = None
    preceded_by: Event | None = None


def judge(certain: Sequence[Finding], replay: CheckedEpisode | NoReplay) -> Judgement:
    """Return the verdict on an episode.

    The `certain` findings do not depend on the replay, so no limitation of it can excuse them.
    """
    if isinstance(replay, NoReplay):
        if replay.is_unreadable:
            return Judgement("unreadable", replay.reason)
        return _mismatch(certain, None) if certain else Judgement("unverifiable", replay.reason)
    episode, findings = replay.episode, replay.of_type(Finding)
    if certain:
        return _mismatch(certain, episode.open_loop)

    step = episode.unstable_step
    if step is not None and not any((finding.step or 0) < step for finding in findings):
        return Judgement("unverifiable", f"The physics went unstable at step {step}.", step)
    if findings:
        conclusion, judgement = Conclusion.FINDING, _mismatch(findings, episode.open_loop)
    elif (response := episode.inputs.response) and response.is_evidence:
        conclusion, judgement = _by_response(response, replay.of_type(Deflection))
    elif response and not episode.inputs.fitted_poses:  # a limitation says why it shows nothing
        conclusion, judgement = Conclusion.AGREEMENT, Judgement("unverifiable", "")
    else:
        conclusion, judgement = _by_open_loop(episode.open_loop, episode.one_step is not None)
    for limitation in (*episode.inputs.limitations, *replay.of_type(Limitation)):
        if conclusion in limitation.prevents:
            reason = f"{limitation.reason} {judgement.reason}".strip()
            return judgement._replace(verdict="unverifiable", reason=reason)
    return judgement


def _mismatch(findings: Sequence[Finding], run: OpenLoop | None) -> Judgement:
    first = min(findings, key=lambda finding: finding.step or 0)
    event = run.last_event(first.step or 0) if run else None
    return Judgement("mismatched", first.reason, first.step, event)


def _by_response(response: Response, held: list[Deflection]) -> tuple[Conclusion, Judgement]:
    """Judge a robot that follows its commands, but for what holds it back."""
    if held:
        named = sorted(held, key=lambda each: (not each.is_stop, each.step))[:_MOST_NAMED]
        more = f"; and {len(held) - len(named)} more" if len(held) > len(named) else ""
        reason = f"The robot follows its commands, but {'; '.join(d.reason for d in named)}{more}."
        return Conclusion.DRIFT, Judgement("drifted", reason, min(each.step for each in held))
    errors = np.abs(response.logged - response.open_loop).max(axis=0)
    is_arm = [not axis.is_gripper and axis.copied_row is None for axis in response.axes]
    worst = int(np.argmax(np.where(is_arm, errors / response.least_motions, -1)))
    axis = response.axes[worst]
    reason = (
        f"Every commanded value stays in tolerance of its fitted servo; {axis.name} is furthest "
        f"off, by {axis.unit.amount(errors[worst])}."
    )
    return Conclusion.AGREEMENT, Judgement("reproduced", reason)


def _by_open_loop(run: OpenLoop, steps_agree: bool) -> tuple[Conclusion, Judgement]:
    """Judge a replay in which no check found a fault."""
    if not (departures := run.departures()):
        tools_mm = [e for channel, e in run.errors.items() if channel.kind == "eef_position_mm"]
        worst_mm = max(float(np.nanmax(errors_mm)) for errors_mm in tools_mm)
        within = Channel("eef_position_mm", "").amount(max(worst_mm, 0.001))
        reason = f"Every channel stays in tolerance; the end effector is within {within}."
        return Conclusion.AGREEMENT, Judgement("reproduced", reason)

    def describe(row: int, channel: Channel) -> str:
        worst = channel.amount(float(np.nanmax(run.errors[channel])))
        return f"{channel} leaves tolerance at step {row}, by up to {worst}"

    for row, channel in departures:
        if run.cause_of(row, channel) is None:
            reason = (
                f"In open loop {describe(row, channel)}, with no contact or limit to explain it."
            )
            return Conclusion.UNEXPLAINED_DRIFT, Judgement("mismatched", reason, row)
    row, channel = departures[0]
    cause = run.cause_of(row, channel)
    drift = f"{describe(row, channel)}, after {cause}"
    if steps_agree:
        reason = f"The steps agree, but in open loop {drift}."
        return Conclusion.DRIFT, Judgement("drifted", reason, row, cause)
    reason = f"In open loop {drift}; run without --open-loop-only to tell drift from a fault."
    return Conclusion.DRIFT, Judgement("unverifiable", reason, row, cause)
