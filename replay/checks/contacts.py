"""What the robot was touching at each step, which decides how closely that step can agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Flags, Ints
from replay.core.channels import ARM_KINDS, CARRIER_KINDS, Channel, largest_nearby


class ContactLevel(IntEnum):
    FREE = 0  # an arm or its fingers touch nothing; an object does not touch a robot
    LIGHT = 1  # an arm carries an object through the air, or rubs on itself
    HARD = 2


class Event(NamedTuple):
    """The start of a contact or of a joint's stay at its limit."""

    step: int
    between: tuple[str, str]
    verb: str = "touched"

    @property
    def is_limit(self) -> bool:
        return self.verb == "reached"

    @classmethod
    def unlogged(cls, step: int, arm: str) -> "Event":
        return cls(step, (f"{arm}'s gripper", "an object that is not logged"), "may have met")

    def __str__(self) -> str:
        first, second = self.between
        return f"{first} {self.verb} {second} at step {self.step}"


@dataclass(frozen=True)
class ContactGroups:
    """Which contact group each part of a scene is."""

    group_names: list[str]
    arms: dict[str, tuple[int, int]]  # the arm's group, and its gripper's
    objects: dict[str, int]  # free ones
    articulations: dict[str, int]
    joint_names: dict[int, str]  # of the joints whose limits can start a drift

    @property
    def robot_groups(self) -> list[int]:
        return sorted({group for groups in self.arms.values() for group in groups})


@dataclass(frozen=True)
class Contacts:
    cast: ContactGroups
    touches: Flags  # (steps, groups, groups)
    at_limit: Flags  # (steps, joints)
    # By arm: from when on the recorder may have had a contact that the replay cannot have.
    unseen: Mapping[str, Event] = field(default_factory=dict)

    def is_unseen(self, channel: Channel) -> Flags:
        """By row."""
        rows = np.arange(len(self.touches) + 1)
        arms = self.unseen if channel.kind in CARRIER_KINDS else {channel.part} & {*self.unseen}
        return rows >= min((self.unseen[arm].step for arm in arms), default=len(rows))

    def touch(self, channel: Channel) -> Ints:
        """By row. A contact counts for the steps beside it, where the recorder may have had it."""
        if channel.kind in ARM_KINDS:
            levels = self._arm_levels(channel.part)
        elif channel.kind in CARRIER_KINDS:
            levels = np.max([self._arm_levels(arm) for arm in self.cast.arms], axis=0)
        elif channel.kind == "gripper_mm":
            levels = ContactLevel.HARD * self.touches[:, self.cast.arms[channel.part][1]].any(
                axis=1
            )
        else:
            group = (self.cast.objects | self.cast.articulations)[channel.part]
            levels = ContactLevel.HARD * self._reached_by_robot()[:, group]
        by_row = largest_nearby(np.pad(levels, (1, 0))).astype(np.int64)
        return np.where(self.is_unseen(channel), ContactLevel.HARD, by_row)

    def _arm_levels(self, arm: str) -> Ints:
        body, gripper = self.cast.arms[arm]
        others = np.ones(len(self.cast.group_names), bool)
        others[[body, gripper]] = False
        touched = self.touches[:, [body, gripper]].any(axis=1) & others
        carried = np.zeros_like(touched)
        for group in self.cast.objects.values():
            carried[:, group] = ~(self.touches[:, group] & others).any(axis=1)
        is_light = touched.any(axis=1) | self.touches[:, body, body]
        is_hard = (touched & ~carried).any(axis=1) | self.touches[:, body, gripper]
        return np.where(
            is_hard, ContactLevel.HARD, np.where(is_light, ContactLevel.LIGHT, ContactLevel.FREE)
        )

    def _reached_by_robot(self) -> Flags:
        """Directly, or through one other object."""
        direct = self.touches[:, self.cast.robot_groups].any(axis=1)
        movable = list(self.cast.objects.values())
        return direct | (self.touches[:, movable] & direct[:, movable, None]).any(axis=1)

    def robot_events(self) -> list[Event]:
        """In order. A gripper that closes on itself disturbs nothing."""
        grippers = {gripper for _, gripper in self.cast.arms.values()}
        events = [
            event
            for group in self.cast.robot_groups
            for event in self.events_of(group, with_itself=group not in grippers)
        ]
        for joint, name in self.cast.joint_names.items():
            steps = _onsets(self.at_limit[:, joint, None])[0]
            events += [Event(int(step), (name, "its limit"), "reached") for step in steps]
        return sorted([*events, *self.unseen.values()])

    def events_of(self, group: int, with_itself: bool = False) -> list[Event]:
        names = self.cast.group_names
        return [
            Event(int(step), (names[group], "itself" if other == group else names[other]))
            for step, other in zip(*_onsets(self.touches[:, group]), strict=True)
            if with_itself or other != group
        ]


def _onsets(flags: Flags) -> tuple[Ints, ...]:
    """The rows and columns at which a column turns true. Step `t` leads to row `t + 1`."""
    padded = np.pad(flags, ((1, 0), (0, 0)))
    steps, columns = np.nonzero(padded[1:] & ~padded[:-1])
    return steps + 1, columns
