"""From findings and the open-loop run to a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from replay.checks.contacts import Contacts, Event
from replay.checks.thresholds import Noise
from replay.core.channels import (
    ARM_KINDS,
    CARRIER_KINDS,
    Channel,
    Errors,
    Measurements,
    errors_between,
)
from replay.core.findings import Finding

Verdict = Literal["reproduced", "drifted", "mismatched", "unverifiable", "unreadable"]

_ACCUMULATION_FACTOR = 5.0  # over the single-step bar, for a whole run without contact
_RECENT_STEPS = 3


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    first_divergence: int | None = None
    preceded_by: Event | None = None


@dataclass(frozen=True)
class OpenLoop:
    logged: Measurements
    replayed: Measurements
    contacts: Contacts
    tolerances: Mapping[str, float]  # by kind of channel

    @cached_property
    def errors(self) -> Errors:
        return errors_between(self.logged, self.replayed)

    @cached_property
    def _events(self) -> list[Event]:
        return self.contacts.robot_events()

    def departures(self) -> list[tuple[int, Channel]]:
        """The first row at which each channel is out of tolerance, earliest first."""
        out = {
            channel: errors > self.tolerances[channel.kind]
            for channel, errors in self.errors.items()
            if channel.kind in self.tolerances
        }
        rows = [(int(is_out.argmax()), channel) for channel, is_out in out.items() if is_out.any()]
        return sorted(rows, key=lambda departure: departure[0])

    def last_event(self, row: int) -> Event | None:
        """The last contact up to a row, or for want of one the last joint limit."""
        before = [event for event in self._events if event.step <= row]
        return max(before, key=lambda event: (not event.is_limit, event.step), default=None)

    def cause_of(self, row: int, channel: Channel) -> Event | None:
        """What could have amplified a rounding error into this departure."""
        cast = self.contacts.cast
        if channel.part in cast.arms or channel.kind in CARRIER_KINDS:
            return self.last_event(row)
        if not any(not event.is_limit and event.step <= row + 1 for event in self._events):
            # No robot has touched anything, but a tumbling object goes its own way too.
            replayed = self.replayed[channel][max(row - _RECENT_STEPS, 0) : row + 1]
            moved = errors_between({channel: replayed[1:]}, {channel: replayed[:-1]})[channel].sum()
            group = (cast.objects | cast.articulations)[channel.part]
            own = [event for event in self.contacts.events_of(group) if event.step <= row]
            if own and moved > self.tolerances[channel.kind] / 10:
                return own[-1]
            # A robot that has already drifted can miss an object that it hit in the log.
            if not any(r <= row and c.part in cast.arms for r, c in self.departures()):
                return None
        return self.last_event(row + 1)

    def findings_before_contact(self, noise: Noise) -> list[Finding]:
        """Stands in for the one-step measure: until a contact, a replay has no reason to stray."""
        end = self._events[0].step - 1 if self._events else None
        findings = []
        for channel, errors in self.errors.items():
            if channel.kind in (*ARM_KINDS, *CARRIER_KINDS, "gripper_mm") and noise.has_bar(
                channel
            ):
                bar = _ACCUMULATION_FACTOR * noise.bar(channel).free
                for row in np.flatnonzero(errors[:end] > bar)[:1]:
                    worst = channel.amount(errors[:end].max())
                    reason = (
                        f"From step {row}, before any contact, {channel} strays by up to {worst}."
                    )
                    findings.append(Finding(int(row), reason))
        return findings


def judge(run: OpenLoop, findings: Sequence[Finding], steps_were_checked: bool) -> Judgement:
    if findings:
        first = min(findings, key=lambda finding: finding.step)
        return Judgement("mismatched", first.reason, first.step, run.last_event(first.step))
    departures = run.departures()
    if not departures:
        worst_mm = max(
            float(np.nanmax(e)) for c, e in run.errors.items() if c.kind == "eef_position_mm"
        )
        within = Channel("eef_position_mm", "").amount(max(worst_mm, 0.001))
        return Judgement(
            "reproduced", f"Every channel stays in tolerance; the end effector is within {within}."
        )

    def describe(row: int, channel: Channel) -> str:
        worst = channel.amount(float(np.nanmax(run.errors[channel])))
        return f"{channel} leaves tolerance at step {row}, by up to {worst}"

    for row, channel in departures:
        if run.cause_of(row, channel) is None:
            reason = (
                f"In open loop {describe(row, channel)}, with no contact or limit to explain it."
            )
            return Judgement("mismatched", reason, row)
    row, channel = departures[0]
    cause = run.cause_of(row, channel)
    drift = f"{describe(row, channel)}, after {cause}"
    if steps_were_checked:
        return Judgement("drifted", f"The steps agree, but in open loop {drift}.", row, cause)
    advice = "run without --open-loop-only to tell drift from a fault"
    return Judgement("unverifiable", f"In open loop {drift}; {advice}.", row, cause)
