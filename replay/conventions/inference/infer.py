"""The whole inference: from a sample of episodes to the tables of a convention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from typing import Any, get_args

from replay.conventions.chunks import chunk_length
from replay.conventions.inference import names
from replay.conventions.inference.commands import (
    CommandForm,
    arm_forms,
    form_of,
    position_form,
    rotation_form,
)
from replay.conventions.inference.following import Relations
from replay.conventions.inference.groups import GripperPlace, Group, Grouping
from replay.conventions.inference.pairing import Pairs, pair_by_names, pair_by_numbers
from replay.conventions.inference.slots import Slot, robot_columns, runs_of, slots_of
from replay.conventions.inference.tools import ToolSlots, find_tools, neighbouring_triples
from replay.conventions.inference.units import joint_unit, length_unit
from replay.core.quantity import Quantity
from replay.formats.base import Record


@dataclass
class Reading:
    """One way to read the columns. The keys of the tables are slices such as `action[0:6]`."""

    observations: dict[str, Quantity] = field(default_factory=dict)
    actions: dict[str, Quantity] = field(default_factory=dict)
    bases: dict[str, str] = field(default_factory=dict)  # the evidence for each key
    assumed: list[str] = field(default_factory=list)
    guessed_scales: list[str] = field(default_factory=list)  # the keys of normalised rates

    @property
    def quantities(self) -> set[Quantity]:
        return {quantity.decoded() for quantity in self.observations.values()}

    def add(self, slots: Sequence[Slot | None], basis: str, **fields: Any) -> list[str]:
        """Add a quantity, whose slots may lie apart or be missing, and return its keys."""
        stretches = (list(filter(None, same)) for _, same in groupby(slots, bool))
        pieces = [piece for stretch in stretches for piece in _pieces(stretch)]
        keys = [_key(piece) for piece in pieces]
        for key, piece in zip(keys, pieces, strict=True):
            start = {} if len(piece) == len(slots) else {"start_index": slots.index(piece[0])}
            table = self.actions if piece[0].is_command else self.observations
            table[key], self.bases[key] = Quantity.model_validate(fields | start), basis
        return keys


def _pieces(slots: Sequence[Slot]) -> list[list[Slot]]:
    """Split slots into the slices of single columns."""
    runs = runs_of(slots)
    return [p for run in runs for p in ([[s] for s in run] if run[0].is_scalar else [run])]


def _key(piece: Sequence[Slot]) -> str:
    return f"{piece[0].column}[{piece[0].index}:{piece[-1].index + 1}]"


@dataclass
class Inference:
    """What a sample shows. Only kinematics can tell the further readings from the first."""

    action_column: str = ""
    chunk_length: int = 1
    readings: list[Reading] = field(default_factory=lambda: [Reading()])


def infer(sample: Sequence[Record], rate_hz: float, action_column: str) -> Inference:
    """Read a sample of episodes that have the same columns. `action_column` is the likeliest."""
    columns = list(robot_columns(sample[0]))
    if action_column not in columns:
        action_column = next(filter(names.is_command, columns), "")
    if not action_column:
        return Inference()
    length = chunk_length(sample, action_column)
    slots = slots_of(sample, action_column, length)
    if len({slot.is_command for slot in slots}) < 2:
        return Inference(action_column, length)
    return Inference(action_column, length, list(_Reader(slots, rate_hz).readings()))


class _Reader:
    """Finds the tools and the pairs once, and then lays them out in each way that is left open."""

    def __init__(self, slots: list[Slot], rate_hz: float) -> None:
        self._slots = slots
        commands, states = ([s for s in slots if s.is_command is own] for own in (True, False))
        self._relations = Relations(commands, states, rate_hz)
        self._asked_tools, self._tools = find_tools(commands), find_tools(states)
        self._pairs = self._paired(commands, states)
        if self._add_unnamed_positions():
            self._pairs = self._paired(commands, states)
        self._grouping = Grouping(self._free(states), self._pairs, self._relations)

    def _free(self, slots: Sequence[Slot]) -> list[Slot]:
        """Return the slots that are no part of a pose, if both sides have one to compare."""
        tools = [*self._tools, *(self._asked_tools if self._tools else ())]
        taken = {slot for tool in tools for slot in tool.slots}
        return [slot for slot in slots if slot not in taken and slot.role != "unrelated"]

    def _paired(self, commands: list[Slot], states: list[Slot]) -> Pairs:
        commands, states = self._free(commands), self._free(states)
        pairs = pair_by_names(commands, states)
        taken = {*pairs, *pairs.values()}
        commands, states = ([s for s in slots if s not in taken] for slots in (commands, states))
        return pairs | pair_by_numbers(commands, states, self._relations)

    def _add_unnamed_positions(self) -> bool:
        """Give each bare rotation the three numbers beside it, unless those are an arm's joints."""
        bare = [tool for tool in (*self._asked_tools, *self._tools) if not tool.position]
        for tool in bare:
            free = [slot for slot in self._free(self._slots) if slot.role is None]
            asked = {slot for each in self._asked_tools for slot in each.position}
            for triple in neighbouring_triples(tool, free):
                if any(self._pairs.get(slot) in (None, *asked) for slot in triple):
                    tool.position = triple
                    break
        return bool(bare)

    def readings(self) -> Iterator[Reading]:
        has_tool = any(tool.position and tool.rotation for tool in self._tools)
        places: list[GripperPlace] = [None, *get_args(get_args(GripperPlace)[0])]
        choices = max((len(tool.encodings) for tool in self._tools), default=1)
        seen = []
        for order, place, choice in product((1, -1), places, range(max(choices, 1))):
            reading = self._reading(self._grouping.groups(place, has_tool), order, choice)
            if (tables := (reading.observations, reading.actions)) not in seen:
                seen.append(tables)
                yield reading
            if not has_tool:
                return

    def _reading(self, groups: list[Group], tool_order: int, encoding_choice: int) -> Reading:
        reading = Reading()
        arms = [group for group in groups if group.kind == "joints" and group.owner != "lift"]
        scale, unit = joint_unit([s for arm in arms for s in arm.states]) if arms else (1.0, "")
        if arms:
            reading.assumed.append(f"the joints are in {unit}, judging by their range")
        commanded = [arm for arm in arms if self._pairs_of(arm)]
        forms = arm_forms(list(map(self._pairs_of, commanded)), self._relations)
        for group in groups:
            other_scale = length_unit(group.states)[0] if group.owner == "lift" else 1.0
            form = forms[commanded.index(group)] if group in commanded else None
            self._add_group(reading, group, scale if group in arms else other_scale, form)
        owners = [arm.owner for arm in arms]
        for index, tool in enumerate(self._tools[::tool_order]):
            owner = tool.side or ("arm" if len(self._tools) == 1 else f"arm{index + 1}")
            if owner not in owners and len(owners) == len(self._tools):
                owner = owners[index]
            self._add_tool(reading, tool, f"{owner}_eef", encoding_choice)
        self._add_rest(reading)
        return reading

    def _pairs_of(self, group: Group) -> list[tuple[Slot, Slot]]:
        return [(self._pairs[state], state) for state in group.states if state in self._pairs]

    def _add_group(
        self, reading: Reading, group: Group, scale: float, form: CommandForm | None
    ) -> None:
        fields = {"kind": group.kind, "of": group.owner}
        reading.add(group.states, group.basis, scale=scale, **fields)
        if pairs := self._pairs_of(group):
            if group.states[0].role == "twist":  # its state is a velocity too
                form = CommandForm("target", "its name")
            commands = [self._pairs.get(state) for state in group.states]
            form = form or form_of(pairs, self._relations)
            self._add_commands(reading, commands, form, scale, fields)

    def _add_commands(
        self,
        reading: Reading,
        commands: Sequence[Slot | None],
        form: CommandForm,
        scale: float,
        fields: dict[str, Any],
    ) -> None:
        keys = reading.add(commands, form.basis, scale=scale * form.scale, **fields, **form.fields)
        if form.name != "target" and form.basis != "modality.json":
            plural = "velocities" if form.name == "velocity" else "deltas"
            reading.assumed.append(f"{', '.join(keys)} are {plural}, judging by {form.basis}")
        if form.scale != 1 and fields["kind"] not in ("gripper", "other_joints"):
            reading.guessed_scales += keys

    def _add_tool(self, reading: Reading, tool: ToolSlots, frame: str, choice: int) -> None:
        sided = [asked for asked in self._asked_tools if asked.side == tool.side and tool.side]
        is_paired = len(self._asked_tools) == len(self._tools)
        in_order = self._asked_tools[self._tools.index(tool)] if is_paired else ToolSlots()
        asked = sided[0] if sided else in_order
        moving = position_form(asked, tool, self._relations)
        if tool.position:
            scale, unit = length_unit(tool.position)
            fields = {"kind": "position", "of": frame}
            basis = "its name" if tool.position[0].role else "the rotation beside it"
            reading.add(tool.position, basis, scale=scale, **fields)
            note = f"for their kinematics, the tools' positions are taken to be in {unit}"
            if Quantity(kind="joints", of=frame.removesuffix("_eef")) in reading.quantities:
                reading.assumed += [] if note in reading.assumed else [note]
            if moving:
                self._add_commands(reading, asked.position, moving, scale, fields)
        if tool.rotation:
            encoding = tool.encodings[min(choice, len(tool.encodings) - 1)]
            fields = {"kind": "rotation", "of": frame, "encoding": encoding}
            keys = reading.add(tool.rotation, tool.basis, scale=tool.rotation_scale, **fields)
            if len(tool.encodings) > 1:
                reading.assumed.append(f"{', '.join(keys)} is a rotation, as {encoding}")
            if form := rotation_form(asked, tool, moving, self._relations.rate_hz):
                if len(asked.encodings) == 1 or len(asked.rotation) != len(tool.rotation):
                    fields["encoding"] = asked.encodings[0]
                if len(asked.rotation) == 3 and form.name != "target" and len(asked.encodings) > 1:
                    fields["encoding"] = "axis_angle"
                is_target = form.name == "target"
                scale = asked.rotation_scale if is_target else 1.0
                self._add_commands(reading, asked.rotation, form, scale, fields)

    def _add_rest(self, reading: Reading) -> None:
        """List what is left of the actions, and of each column that is partly understood."""
        known = {
            (key.rpartition("[")[0], index)
            for key in reading.bases
            for index in range(*map(int, key.rpartition("[")[2][:-1].split(":")))
        }
        columns = {self._slots[0].column, *(column for column, _ in known)}
        rest = [s for s in self._slots if s.column in columns and (s.column, s.index) not in known]
        for piece in _pieces(rest):
            is_zero = not any(slot.size for slot in piece)
            reading.add(piece, "all zeros" if is_zero else "", kind="values", of=_key(piece))
