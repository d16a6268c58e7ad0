"""Finding tool poses. Quaternions and rotation matrices show themselves by their lengths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from replay.conventions import rotations
from replay.conventions.inference import names
from replay.conventions.inference.slots import Slot, runs_of, table_of
from replay.conventions.modality import has_word, words_of
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.units import RAD_PER_DEGREE

_UNIT_LENGTH_WITHIN = 2e-3
_FLIP_RAD = 0.3  # no tool turns this far in one row
_EULER = ("euler_angles_rpy", "euler_angles_ypr")


@dataclass
class ToolSlots:
    """The slots of one tool's pose, of which either half may be missing."""

    position: list[Slot] = field(default_factory=list)
    rotation: list[Slot] = field(default_factory=list)
    encodings: tuple[str, ...] = ()  # those that the rotation may have, the likeliest first
    basis: str = "its name"

    @property
    def slots(self) -> list[Slot]:
        return [*self.position, *self.rotation]

    @property
    def side(self) -> str | None:
        return self.slots[0].side

    @property
    def rotation_scale(self) -> float:
        is_degrees = len(self.rotation) == 3 and max(slot.size for slot in self.rotation) > 7
        return RAD_PER_DEGREE if is_degrees else 1.0

    def rotations_wxyz(self, encoding: str) -> Floats:
        """Return the rotation on each row, which is NaN between episodes."""
        stored = self.rotation_scale * table_of(self.rotation)
        is_known, wxyz = np.isfinite(stored).all(axis=1), np.full((len(stored), 4), np.nan)
        wxyz[is_known] = rotations.decode(stored[is_known], encoding)
        return wxyz


def find_tools(slots: Sequence[Slot]) -> list[ToolSlots]:
    """Return the tools among states or among commands. A position without a name is left out."""
    free = [slot for slot in slots if slot.role in ("tool", None) or _is_stated_rotation(slot)]
    tools = list(_stated_rotations(free))
    for width in (9, 6, 4):
        tools += _rotations_by_numbers(_without(free, tools), width)
    tools += _flipping_vectors([slot for slot in _without(free, tools) if slot.role is None])
    named = [slot for slot in _without(free, tools) if slot.role == "tool"]
    for side in dict.fromkeys(slot.side for slot in named):
        own = [tool for tool in tools if tool.side == side]
        tools += _completed(own, [slot for slot in named if slot.side == side])
    order = {slot: index for index, slot in enumerate(slots)}
    tools.sort(key=lambda tool: min(map(order.__getitem__, tool.slots)))
    # A second column of the same tool is not needed.
    sides = [tool.side for tool in tools]
    return [t for i, t in enumerate(tools) if t.side is None or t.side not in sides[:i]]


def _without(slots: Sequence[Slot], tools: list[ToolSlots]) -> list[Slot]:
    taken = {slot for tool in tools for slot in tool.slots}
    return [slot for slot in slots if slot not in taken]


def _is_stated_rotation(slot: Slot) -> bool:
    return slot.part is not None and slot.part.encoding is not None and slot.role != "unrelated"


def _stated_rotations(slots: Sequence[Slot]) -> Iterator[ToolSlots]:
    for part in dict.fromkeys(slot.part for slot in slots if _is_stated_rotation(slot)):
        assert part is not None
        rotation = [slot for slot in slots if slot.part == part]
        yield ToolSlots([], rotation, (str(part.encoding),), "modality.json")


def _rotations_by_numbers(slots: Sequence[Slot], width: int) -> Iterator[ToolSlots]:
    """Yield the windows of a width that hold rotations. Beside constants, the liveliest wins."""
    windows = [run[i : i + width] for run in runs_of(slots) for i in range(len(run) - width + 1)]
    windows = [window for window in windows if _holds_rotations(window)]
    taken: set[Slot] = set()
    for window in sorted(windows, key=lambda window: -sum(slot.span > 0 for slot in window)):
        if taken.isdisjoint(window):
            taken.update(window)
            if width == 4:
                is_w_first = has_word(words_of(window[0].name), "q?w")
                is_w_last = has_word(words_of(window[-1].name), "q?w")
                orders = ("xyzw", "wxyz") if is_w_last or not is_w_first else ("wxyz", "xyzw")
                yield ToolSlots([], window, orders, "its unit length")
            else:
                encoding = "matrix" if width == 9 else "rotation_6d"
                yield ToolSlots([], window, (encoding,), "its orthonormal vectors")


def _holds_rotations(window: list[Slot]) -> bool:
    if max(slot.size for slot in window) > 1.1:
        return False
    is_named = all(names.proposes_rotation(slot.words) for slot in window)
    if not is_named and sum(slot.span > 0 and not slot.is_switch for slot in window) < 2:
        return False
    values = table_of(window)
    vectors = values.reshape(len(values), -1, 4 if len(window) == 4 else 3)
    products = vectors @ vectors.transpose(0, 2, 1) - np.eye(vectors.shape[1])
    errors = np.abs(products).max(axis=(1, 2))
    return bool(np.mean(errors < _UNIT_LENGTH_WITHIN) > np.mean(np.isfinite(errors)) / 2)


def _flipping_vectors(slots: Sequence[Slot]) -> Iterator[ToolSlots]:
    """Yield rotation vectors, which turn into their own negative when their length reaches pi."""
    for run in runs_of(slots):
        for start in range(3, len(run) - 2):
            vectors = table_of(window := run[start : start + 3])
            before, after = vectors[:-1], vectors[1:]
            is_flip = np.linalg.norm(before + after, axis=1) < _FLIP_RAD / 2
            is_flip &= np.abs(np.linalg.norm(before, axis=1) - np.pi) < _FLIP_RAD / 2
            # One number that wraps by itself may be a joint.
            if (is_flip & (np.sort(np.abs(before), axis=1)[:, 1] > _FLIP_RAD / 2)).any():
                yield ToolSlots([], window, ("axis_angle",), "its flips at half a turn")


def _completed(tools: list[ToolSlots], named: list[Slot]) -> Iterator[ToolSlots]:
    """Give tools their named positions, and yield further tools, whose rotation has 3 numbers."""
    turning = [slot for slot in named if names.proposes_rotation(slot.words)]
    runs = runs_of([slot for slot in named if slot not in turning])
    triples = [run[i : i + 3] for run in runs for i in range(0, len(run) - 2, 3)]
    angles = [run for run in runs_of(turning) if len(run) == 3]
    for tool in tools:
        tool.position = triples.pop(0) if triples else []
    if not tools and (triples or angles):
        tool = ToolSlots(triples.pop(0) if triples else [])
        if rest := angles or [t for t in triples if t[0].follows(tool.position[-1])]:
            tool.rotation = rest[0]
            tool.encodings = _encodings_of_three(tool)
        yield tool


def _encodings_of_three(tool: ToolSlots) -> tuple[str, ...]:
    """Order the encodings of three numbers. A wrong one turns a wrap into a sudden flip."""

    def flips(encoding: str) -> int:
        wxyz = tool.rotations_wxyz(encoding)
        return int(np.sum(quaternions.angle_between_rad(wxyz[1:], wxyz[:-1]) > _FLIP_RAD))

    is_axis_angle = names.proposes_axis_angle(tool.rotation[0].words)
    proposed = ("axis_angle", *_EULER) if is_axis_angle else (_EULER[0], "axis_angle", _EULER[1])
    return tuple(sorted(proposed, key=flips))


def neighbouring_triples(tool: ToolSlots, free: Sequence[Slot]) -> Iterator[list[Slot]]:
    """Yield the three free slots before a rotation, and then the three after it."""
    slots = sorted([*free, *tool.rotation], key=lambda slot: (slot.column, slot.index))
    for run in runs_of(slots):
        if tool.rotation[0] in run:
            start = run.index(tool.rotation[0])
            stop = start + len(tool.rotation)
            triples = run[max(start - 3, 0) : start], run[stop : stop + 3]
            yield from (triple for triple in triples if len(triple) == 3)
