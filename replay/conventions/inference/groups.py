"""Gathering slots into the parts of a robot: arms, grippers, other joints, a lift and a base."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from replay.conventions.inference.following import Relations
from replay.conventions.inference.pairing import STRONG, Pairs, named_groups
from replay.conventions.inference.slots import Slot, runs_of
from replay.conventions.modality import has_word
from replay.core.copies import copied_row

# Where the gripper is in a block of joints that does not name it. None lets its values decide.
GripperPlace = Literal["last", "nowhere", "first"] | None
_FEWEST_JOINTS, _MOST_JOINTS = 5, 8  # of an arm; the larger number counts its gripper too
_OTHER_UNIT = 3.0  # the ratio of the ranges of a gripper's command and state


@dataclass
class Group:
    """The states of one part of the robot."""

    kind: str  # of its quantity
    owner: str
    states: list[Slot]
    basis: str  # what showed it


class Grouping:
    """Groups the states that are no part of a tool's pose."""

    def __init__(self, states: Sequence[Slot], pairs: Pairs, relations: Relations) -> None:
        self._states, self._pairs, self._relations = states, pairs, relations

    def groups(self, gripper_place: GripperPlace, has_tool: bool) -> list[Group]:
        """Return the groups. With a tool, an unnamed block may be an arm that nothing commands."""
        groups: list[Group] = []
        named = named_groups(self._states)
        has_gripper = any(role == "gripper" or "hand" in owner for role, owner in named)
        blocks = [(side, slots) for (role, side), slots in named.items() if role == "joint"]
        unnamed = [state for state in self._states if state.role in (None, "tool")]
        blocks += [("", run) for run in self._unnamed_blocks(unnamed, has_tool and not blocks)]
        arms, others = [], []
        for side, slots in blocks:
            halves = self._halved(slots)
            place = "nowhere" if has_gripper else gripper_place or self._gripper_place(halves)
            for block in halves:
                joints, rest = self._split(block, place)
                arms += [(side, joints, rest)] if joints else []
                others += [] if joints else [rest]
        # A lone joint is no arm. Nor is a short or a third unnamed block beside whole arms.
        whole = [arm for arm in arms if arm[1][0].role == "joint" or len(arm[1]) >= _FEWEST_JOINTS]
        first_two = sorted(whole, key=lambda arm: any(map(self._is_copy, arm[1])))[:2]
        whole = [arm for arm in whole if arm in first_two or arm[1][0].role == "joint"]
        whole = [arm for arm in whole or arms if len(arm[1]) > 1]
        others += [
            [*joints, *rest] for arm in arms if arm not in whole for _, joints, rest in [arm]
        ]
        arms = whole
        sides = [side for side, _, _ in arms]
        for number, (side, joints, rest) in enumerate(arms, 1):
            owner = side if side and sides.count(side) == 1 else f"arm{number}"
            if sides == [""]:
                owner = "arm" if len(joints) <= _MOST_JOINTS else "robot"
            basis = "its name" if joints[0].role == "joint" else "following its commands"
            groups.append(Group("joints", owner, joints, basis))
            if len(rest) == 1:
                groups.append(Group("gripper", owner, rest, "its place and its range"))
            elif rest:
                others.append(rest)
        for number, slots in enumerate(others, 1):
            groups.append(Group("other_joints", f"part{number}", slots, "its commands"))
        only_arm = groups[0].owner if len(arms) == 1 else "arm"
        return groups + [
            self._named_group(role, owner, slots, only_arm)
            for (role, owner), slots in named.items()
            if role != "joint"
        ]

    def _named_group(self, role: str, owner: str, slots: list[Slot], only_arm: str) -> Group:
        commanded = [slot for slot in slots if slot in self._pairs]
        if role == "gripper" and len(commanded or slots) == 1:
            return Group("gripper", owner or only_arm, commanded or slots, "its name")
        if role == "lift" and len(slots) == 1 and not owner:
            return Group("joints", "lift", slots, "its name")
        if role == "twist" and len(slots) == 3 and not owner:
            return Group("twist", "base", slots, "its name")
        name = owner if role == "other_joint" else f"{owner}_{role}".lstrip("_")
        return Group("other_joints", name, slots, "its name")

    def _unnamed_blocks(self, states: list[Slot], needs_arm: bool) -> Iterator[list[Slot]]:
        """Yield runs of unnamed joints. A run ends with a gripper, and where copies begin."""
        bridged = self._with_short_gaps(states)
        for run in runs_of(bridged):
            block: list[Slot] = []
            is_copy = None
            for state in run:
                copies = self._is_copy(state)
                is_other_kind = None not in (copies, is_copy) and copies != is_copy
                is_after_gripper = block and self._is_loose(block[-1]) and not self._is_loose(state)
                if (is_other_kind or is_after_gripper) and len(block) >= _FEWEST_JOINTS:
                    yield block
                    block, is_copy = [], None
                block.append(state)
                is_copy = copies if is_copy is None else is_copy
            yield block
        if needs_arm and not bridged:
            moving = [s for s in states if s.span and s not in self._relations.velocities]
            yield from (run for run in runs_of(moving) if len(run) >= _FEWEST_JOINTS)

    def _with_short_gaps(self, states: list[Slot]) -> list[Slot]:
        """Return the commanded states, and each single one between or before those."""
        kept = {state for state in states if self._is_commanded(state)}
        for before, state, after in zip(states, states[1:], states[2:], strict=False):
            is_between = state.follows(before) and after.follows(state)
            if is_between and state.span and all(map(self._is_servo, (before, after))):
                kept.add(state)
        for first, second in pairwise(states):  # padding never stands at a column's start
            is_first = first.index == 0 and first in self._pairs and second.follows(first)
            if is_first and first.span and self._is_servo(second):
                kept.add(first)
        return [state for state in states if state in kept]

    def _is_commanded(self, state: Slot) -> bool:
        """Return whether a state has a command. A constant shows that only by being held."""
        if (command := self._pairs.get(state)) is None:
            return False
        is_held = command.size > 0 and self._relations.between(command, state).is_near
        return command.span > 0 or is_held

    def _is_servo(self, state: Slot) -> bool:
        return self._is_commanded(state) and not self._is_loose(state)

    def _is_copy(self, state: Slot) -> bool | None:
        if (command := self._pairs.get(state)) is None or not command.span:
            return None
        return copied_row(command.values, state.values, self._relations.rate_hz) is not None

    def _is_loose(self, state: Slot) -> bool:
        """Return whether a state is switched by a command in another unit, or is never logged."""
        if (command := self._pairs.get(state)) is None:
            return False
        relation = self._relations.between(command, state)
        is_rate = relation.is_rate and relation.strength > STRONG
        return not relation.is_near and not is_rate and (command.is_switch or not state.span)

    def _split(self, block: list[Slot], place: GripperPlace) -> tuple[list[Slot], list[Slot]]:
        """Split a block into an arm's joints and its gripper or fingers. Either may be empty."""
        count, last = len(block) - self._loose_at_end(block), block[-1]
        # A numbered joint may be the gripper, but a wrist is not, nor what modality.json declares.
        is_joint = has_word(last.words, "shoulder|elbow|wrist") or (last.role and last.part)
        if count < len(block) or not _FEWEST_JOINTS < count <= _MOST_JOINTS or is_joint:
            return block[:count], block[count:]
        if place == "first":
            return block[1:], block[:1]
        return (block[:-1], block[-1:]) if place == "last" else (block, [])

    def _loose_at_end(self, block: list[Slot]) -> int:
        is_loose = [state.role != "joint" and self._is_loose(state) for state in reversed(block)]
        return [*is_loose, False].index(False)

    def _halved(self, block: list[Slot]) -> list[list[Slot]]:
        """Split a block in two if it is as long as two arms, and does not end in a hand."""
        half, rest = divmod(len(block), 2)
        is_two_arms = not rest and _FEWEST_JOINTS <= half <= _MOST_JOINTS
        is_two_arms &= self._loose_at_end(block) < 2
        return [block[:half], block[half:]] if is_two_arms else [block]

    def _gripper_place(self, arms: list[list[Slot]]) -> GripperPlace:
        """Decide alike for all arms, since an idle gripper does not show what it is."""
        places: tuple[tuple[GripperPlace, int], ...] = (("last", -1), ("first", 0))
        for place, index in places:
            ends = [arm[index] for arm in arms if self._pairs.get(arm[index])]
            ends = [end for end in ends if self._pairs[end].span]
            is_open = place == "last" or all(end.role is None and self._closes(end) for end in ends)
            if ends and is_open and all(map(self._looks_like_gripper, ends)):
                return place
        return "nowhere"

    def _closes(self, state: Slot) -> bool:
        """Return whether a command goes down to zero and no further, as no arm's joint does."""
        return abs(self._pairs[state].low) < 0.02 * self._pairs[state].span

    def _looks_like_gripper(self, state: Slot) -> bool:
        command = self._pairs[state]
        relation = self._relations.between(command, state)
        is_opening = (
            -0.02 * state.span <= state.low < state.span and command.low > -command.span / 3
        )
        if relation.is_near:
            return is_opening
        if relation.is_rate and not command.is_switch:
            return False
        ratio = state.span / max(command.span, 1e-30)
        is_other_unit = not 1 / _OTHER_UNIT < ratio < _OTHER_UNIT and relation.strength > 0.5
        return command.is_switch or is_other_unit or is_opening
