"""The two replays of an episode beside its log."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.checks.allowances import Allowance
from replay.checks.contacts import ContactLevel, Contacts, Event
from replay.checks.thresholds import has_step_limits
from replay.core.arrays import Flags, Ints
from replay.core.channels import (
    CARRIER_KINDS,
    Channel,
    Errors,
    Measurements,
    errors_between,
    motion,
)
from replay.core.check_inputs import CheckInputs, Noise

_RECENT_STEPS = 3


@dataclass(frozen=True)
class OpenLoop:
    """The replay of all actions from the logged start."""

    logged: Measurements
    replayed: Measurements
    contacts: Contacts
    tolerances: Mapping[str, float]  # by kind of channel

    @cached_property
    def errors(self) -> Errors:
        return errors_between(self.logged, self.replayed)

    @cached_property
    def events(self) -> list[Event]:
        return self.contacts.robot_events()

    def departures(self) -> list[tuple[int, Channel]]:
        """Return the first row at which each channel is out of tolerance, earliest first."""
        out = {
            channel: errors > self.tolerances[channel.kind]
            for channel, errors in self.errors.items()
            if channel.kind in self.tolerances
        }
        rows = [(int(is_out.argmax()), channel) for channel, is_out in out.items() if is_out.any()]
        return sorted(rows, key=lambda departure: departure[0])

    def last_event(self, row: int) -> Event | None:
        """Return the last contact up to a row or, if there is none, the last joint limit."""
        before = [event for event in self.events if event.step <= row]
        return max(before, key=lambda event: (not event.is_limit, event.step), default=None)

    def cause_of(self, row: int, channel: Channel) -> Event | None:
        """Return the event that could have amplified a rounding error into this departure."""
        groups = self.contacts.groups
        if channel.part in groups.arms or channel.kind in CARRIER_KINDS:
            return self.last_event(row)
        if not any(not event.is_limit and event.step <= row + 1 for event in self.events):
            # No robot has touched anything, but a tumbling object goes its own way too.
            recent = self.replayed[channel][max(row - _RECENT_STEPS, 0) : row + 1]
            events = self.contacts.events_of(groups.of_object(channel.part))
            impacts = [event for event in events if event.step <= row]
            if impacts and motion(channel, recent).sum() > self.tolerances[channel.kind] / 10:
                return impacts[-1]
            # A robot that has already drifted can miss an object that it hit in the log.
            if not any(r <= row and c.part in groups.arms for r, c in self.departures()):
                return None
        return self.last_event(row + 1)


@dataclass(frozen=True)
class OneStep:
    """The replay of each action from the logged row before it."""

    logged: Measurements
    predicted: Measurements
    contacts: Contacts
    noise: Noise
    # These cost a replay each, so a check calls them only when it has to. They repeat the
    # prediction under changes too small to be a fault, with late actions, and with one negated.
    perturbed: Callable[[], Iterable[Measurements]] = tuple
    with_lag: Callable[[int], Measurements] = lambda _: {}
    with_negated: Callable[[int], Measurements] = lambda _: {}

    @cached_property
    def errors(self) -> Errors:
        return errors_between(self.logged, self.predicted)

    @cached_property
    def contact_levels(self) -> dict[Channel, Ints]:
        """Return each judged channel's level by row, with a possible contact counted as hard."""
        return {
            channel: np.where(
                np.any(list(self.possible_contacts(channel).values()), axis=0),
                ContactLevel.HARD,
                self.contacts.levels(channel),
            )
            for channel in self.logged
            if has_step_limits(channel, self.noise)
        }

    def possible_contacts(self, channel: Channel) -> dict[Allowance, Flags]:
        """Return, by reason, the rows that count as in contact although the replay has none."""
        rows = np.arange(len(self.logged[channel]))
        is_near_object = np.broadcast_to(self.noise.near_object_of_unknown_size, rows.shape)
        return {
            Allowance.UNKNOWN_OBJECT_SIZE: is_near_object,
            Allowance.UNKNOWN_START_SPEED: rows < self.noise.unknown_start_speed_rows,
            Allowance.UNKNOWN_MASS: self._moves_unknown_mass(channel),
            Allowance.UNLOGGED_OBJECT: self.contacts.may_be_unlogged(channel),
        }

    def _moves_unknown_mass(self, channel: Channel) -> Flags:
        groups, rows = self.contacts.groups, np.zeros(len(self.logged[channel]), bool)
        if channel.part in groups.arms:
            for name in self.noise.objects_of_unknown_mass & set(groups.objects):
                rows |= self.contacts.is_touched_by(name, [channel.part])
        return rows


@dataclass(frozen=True)
class ReplayedEpisode:
    """The argument of every check in `suite.CHECKS`."""

    inputs: CheckInputs
    open_loop: OpenLoop
    one_step: OneStep | None = None  # absent with --open-loop-only, and without dynamics
    unstable_step: int | None = None  # where the physics gave up in either replay
