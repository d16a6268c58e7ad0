"""What the robot was touching at each step, which decides how closely that step can agree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Flags, Ints
from replay.core.channels import ARM_KINDS, CARRIER_KINDS, Channel, largest_nearby


class ContactLevel(IntEnum):
    FREE = 0  # an arm or its fingers touch nothing; an object does not touch a robot
    LIGHT = 1  # an arm carries an object through the air, or rubs on itself
    HARD = 2


class EventKind(Enum):
    """The value is the verb that describes the event."""

    CONTACT = "touched"
    JOINT_LIMIT = "reached"
    UNLOGGED_OBJECT = "may have met"
    ESTIMATE = "started from"
    FRICTION = "was held back by"


class Event(NamedTuple):
    """The start of something that can take a sound replay away from its log."""

    step: int
    between: tuple[str, str]
    kind: EventKind = EventKind.CONTACT

    @classmethod
    def unlogged_object(cls, step: int, arm: str) -> "Event":
        between = f"{arm}'s gripper", "an object that is not logged"
        return cls(step, between, EventKind.UNLOGGED_OBJECT)

    @property
    def is_limit(self) -> bool:
        return self.kind is EventKind.JOINT_LIMIT

    def __str__(self) -> str:
        first, second = self.between
        return f"{first} {self.kind.value} {second} at step {self.step}"


@dataclass(frozen=True)
class ContactGroups:
    """The index of each part of a scene in the table of contacts."""

    names: list[str]
    arms: dict[str, tuple[int, int]]  # the arm's group, and its gripper's
    objects: dict[str, int]  # free ones
    articulations: dict[str, int]
    joint_names: dict[int, str]  # of the joints whose limits can start a drift

    def of_arms(self, arms: Iterable[str]) -> list[int]:
        return sorted({group for arm in arms for group in self.arms[arm]})

    def of_object(self, name: str) -> int:
        return (self.objects | self.articulations)[name]


@dataclass(frozen=True)
class Contacts:
    """The contacts of one replay. Step `t` leads to row `t + 1`."""

    groups: ContactGroups
    touches: Flags  # (steps, groups, groups)
    at_limit: Flags  # (steps, joints)
    # By arm, the event from which on the recorder may have had a contact that the replay lacks.
    unlogged: Mapping[str, Event] = field(default_factory=dict)

    def may_be_unlogged(self, channel: Channel) -> Flags:
        """Return the rows on which something that the replay lacks may move the channel."""
        rows = np.arange(len(self.touches) + 1)
        steps = [
            event.step
            for arm, event in self.unlogged.items()
            if arm == channel.part or channel.kind in CARRIER_KINDS
        ]
        return rows >= min(steps, default=len(rows))

    def levels(self, channel: Channel) -> Ints:
        """Return the `ContactLevel` that the replay had on each row."""
        if channel.kind in ARM_KINDS:
            return _by_row(self._arm_levels(channel.part))
        if channel.kind in CARRIER_KINDS:
            return _by_row(np.max([self._arm_levels(arm) for arm in self.groups.arms], axis=0))
        if channel.kind == "gripper_mm":
            gripper = self.groups.arms[channel.part][1]
            is_touching = _by_row(self.touches[:, gripper].any(axis=1)) > 0
        else:
            is_touching = self.is_touched_by(channel.part, self.groups.arms)
        return np.where(is_touching, ContactLevel.HARD, ContactLevel.FREE)

    def is_touched_by(self, item: str, arms: Iterable[str]) -> Flags:
        """Return the rows on which those arms touch an object, directly or through one other."""
        direct = self.touches[:, self.groups.of_arms(arms)].any(axis=1)
        movable = list(self.groups.objects.values())
        indirect = (self.touches[:, movable] & direct[:, movable, None]).any(axis=1)
        return _by_row((direct | indirect)[:, self.groups.of_object(item)]) > 0

    def _arm_levels(self, arm: str) -> Ints:
        body, gripper = self.groups.arms[arm]
        others = np.ones(len(self.groups.names), bool)
        others[[body, gripper]] = False
        touched = self.touches[:, [body, gripper]].any(axis=1) & others
        carried = np.zeros_like(touched)
        for group in self.groups.objects.values():
            carried[:, group] = ~(self.touches[:, group] & others).any(axis=1)
        is_light = touched.any(axis=1) | self.touches[:, body, body]
        is_hard = (touched & ~carried).any(axis=1) | self.touches[:, body, gripper]
        return np.select([is_hard, is_light], [ContactLevel.HARD, ContactLevel.LIGHT])

    def robot_events(self) -> list[Event]:
        """Return the events in order. A gripper that closes on itself disturbs nothing."""
        grippers = {gripper for _, gripper in self.groups.arms.values()}
        events = [
            event
            for group in self.groups.of_arms(self.groups.arms)
            for event in self.events_of(group, with_itself=group not in grippers)
        ]
        for joint, name in self.groups.joint_names.items():
            steps = _onsets(self.at_limit[:, joint, None])[0]
            events += [Event(int(s), (name, "its limit"), EventKind.JOINT_LIMIT) for s in steps]
        events += self.unlogged.values()
        return sorted(events, key=lambda event: (event.step, event.between))

    def events_of(self, group: int, with_itself: bool = False) -> list[Event]:
        names = self.groups.names
        return [
            Event(int(step), (names[group], "itself" if other == group else names[other]))
            for step, other in zip(*_onsets(self.touches[:, group]), strict=True)
            if with_itself or other != group
        ]


def _by_row(by_step: Ints | Flags) -> Ints:
    """Count a contact for the steps beside it too, where the recorder may have had it."""
    return largest_nearby(np.pad(by_step.astype(float), (1, 0))).astype(np.int64)


def _onsets(flags: Flags) -> tuple[Ints, ...]:
    """Return the rows and columns at which a column turns true."""
    padded = np.pad(flags, ((1, 0), (0, 0)))
    steps, columns = np.nonzero(padded[1:] & ~padded[:-1])
    return steps + 1, columns
