"""Which state each command drives.

Reading never repairs. Where names or the order of the entries say which state a command belongs
to, that holds even if the numbers disagree, so that swapped joints or arms show as a fault.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np

from replay.conventions.inference import names
from replay.conventions.inference.following import Relations
from replay.conventions.inference.slots import Slot

Pairs = dict[Slot, Slot]  # the command of each state
STRONG = 0.75  # a correlation that shows that a state follows
_CERTAIN, _SWITCHED = 0.97, 0.5  # the same for a single pair, and for a gripper's switch
_SHORTEST_RUN = 3
_NAMED_ROLES = ("joint", "gripper", "other_joint", "lift", "twist")


def named_groups(slots: Sequence[Slot]) -> dict[tuple[str, str], list[Slot]]:
    """Group slots by role and owner. Where two columns hold the same group, the first counts."""
    groups: dict[tuple[str, str], list[Slot]] = defaultdict(list)
    for slot in slots:
        if slot.role in _NAMED_ROLES:
            owner = slot.side or ""
            if slot.role == "other_joint":
                owner = f"{owner}_{names.body_part_of(slot.words)}".lstrip("_")
            group = groups[slot.role, owner]
            if not group or (slot.family == group[0].family and not _repeats(slot, group)):
                group.append(slot)
    return groups


def _repeats(slot: Slot, group: list[Slot]) -> bool:
    """Return whether a command is the velocity of joints whose targets are in the group."""
    return names.proposes_velocity(slot.words) != names.proposes_velocity(group[0].words)


def pair_by_names(commands: Sequence[Slot], states: Sequence[Slot]) -> Pairs:
    """Pair the groups that have the same role, owner and size."""
    pairs: Pairs = {}
    asking = named_groups(commands)
    for key, logged in named_groups(states).items():
        asked = asking.get(key, [])
        by_name = {names.identity(command.name): command for command in asked}
        wanted = [names.identity(state.name) for state in logged]
        if len(asked) == len(logged) == len(by_name) and set(wanted) == set(by_name):
            asked = [by_name[name] for name in wanted]
        # One command may drive two fingers, of which the first is enough.
        if len(asked) == len(logged) or (key[0] == "gripper" and len(asked) == 1):
            pairs |= zip(logged, asked, strict=False)
    return pairs


def pair_by_numbers(
    commands: Sequence[Slot], states: Sequence[Slot], relations: Relations
) -> Pairs:
    """Pair runs of commands with the runs of states that follow them, the clearest run first."""
    measured = [state for state in states if state not in relations.velocities]
    pairs: Pairs = {}
    while run := _best_run(commands, measured, pairs, relations):
        pairs |= run
    while moved := _better_partner(measured, pairs, relations):
        pairs = {s: c for s, c in pairs.items() if c not in moved.values()} | moved
    for asked, logged in product(_families(commands), _families(states)):
        if in_order := _same_order(asked, logged, pairs, relations):
            others = {s: c for s, c in pairs.items() if s not in logged and c not in asked}
            pairs = others | in_order
    return pairs | _dead_neighbours(commands, states, pairs)


def _families(slots: Sequence[Slot]) -> list[list[Slot]]:
    families = defaultdict(list)
    for slot in slots:
        families[slot.family].append(slot)
    return list(families.values())


def _best_run(
    commands: Sequence[Slot], states: Sequence[Slot], taken: Pairs, relations: Relations
) -> Pairs:
    """Return the run of free pairs with the highest total merit. It may bridge a faulty pair."""
    used, best, best_merit = {*taken, *taken.values()}, {}, 0.0
    for diagonal in _diagonals(commands, states):
        run: Pairs = {}
        merit = 0.0
        for command, state in diagonal:
            if command in used or state in used:
                run, merit = {}, 0.0
                continue
            run[state] = command
            merit += _merit(command, state, relations)
            if merit <= 0:
                run, merit = {}, 0.0
            elif merit > best_merit and _is_convincing(run, relations):
                best, best_merit = dict(run), merit
    return best


def _diagonals(
    commands: Sequence[Slot], states: Sequence[Slot]
) -> Iterator[list[tuple[Slot, Slot]]]:
    for asked, logged in product(_families(commands), _families(states)):
        for offset in range(1 - len(asked), len(logged)):
            yield list(zip(asked[max(-offset, 0) :], logged[max(offset, 0) :], strict=False))


def _merit(command: Slot, state: Slot, relations: Relations) -> float:
    relation = relations.between(command, state)
    if relation.strength > (_SWITCHED if command.is_switch else STRONG):
        return relation.strength + (0.5 if relation.is_near or relation.is_rate else 0)
    if not command.size or not command.span:
        return 0.1 if relation.is_near and command.size else -0.1
    return 0.1 if relation.is_near else -0.7


def _is_convincing(run: Pairs, relations: Relations) -> bool:
    """Return whether a run is more than chance. A joint moves with the tool, for example."""
    strong = 0
    for state, command in run.items():
        relation = relations.between(command, state)
        is_target = relation.as_target > STRONG and relation.is_near
        is_switched = command.is_switch and abs(relation.as_target) > _SWITCHED
        if is_target or is_switched or relation.strength > _CERTAIN:
            return True
        strong += relation.strength > STRONG
    return strong >= _SHORTEST_RUN


def _better_partner(states: Sequence[Slot], pairs: Pairs, relations: Relations) -> Pairs:
    """Return a pair for a command that its run has carried past a joint which the leader lacks."""

    def is_target(command: Slot, state: Slot) -> bool:
        relation = relations.between(command, state)
        return relation.is_near and relation.as_target > STRONG

    for state, command in pairs.items():
        if not is_target(command, state):
            free = (other for other in states if other not in pairs and is_target(command, other))
            if other := next(free, None):
                return {other: command}
    return {}


def _same_order(asked: list[Slot], logged: list[Slot], found: Pairs, relations: Relations) -> Pairs:
    """Pair two columns index by index, if they are equally wide and the numbers bear that out.

    Entries that have changed places do bear it out, since that is the mark of a swap. Parts in
    any other order are another layout.
    """
    indices = [
        (asked.index(c), logged.index(s)) for s, c in found.items() if s in logged and c in asked
    ]
    if len(asked) != len(logged) or not indices:
        return {}
    leads_to = dict(indices)
    is_swap = all(leads_to.get(state, command) == command for command, state in indices)
    in_place = np.mean([command == state for command, state in indices]) > 0.5
    strong = [relations.between(asked[c], logged[s]) for c, s in indices]
    strong = [relation for relation in strong if relation.strength > STRONG]
    # A tool's deltas may be in another frame than its pose, so rates have to speak for themselves.
    needed = 0.7 if sum(relation.is_rate for relation in strong) > len(strong) / 2 else 0.3
    is_borne_out = len(strong) >= needed * sum(command.span > 0 for command in asked)
    return dict(zip(logged, asked, strict=True)) if is_borne_out and (is_swap or in_place) else {}


def _dead_neighbours(commands: Sequence[Slot], states: Sequence[Slot], pairs: Pairs) -> Pairs:
    """Extend each run by a command whose state never changes, unless that state is padding."""
    next_of = {a: b for slots in (commands, states) for a, b in pairwise(slots)}
    used, added = {*pairs, *pairs.values()}, {}
    for state, command in pairs.items():
        dead, moving = next_of.get(state), next_of.get(command)
        if dead is None or moving is None or {dead, moving} & used or dead.span or not moving.span:
            continue
        after = next_of.get(dead)
        is_padding = after is not None and after.follows(dead) and not after.span
        if dead.follows(state) and moving.follows(command) and not is_padding:
            added[dead] = moving
    return added
