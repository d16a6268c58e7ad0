"""Choosing the convention of a LeRobot dataset, from its metadata or from a preset."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from replay.conventions import libero, robocasa
from replay.conventions.chunks import unpadded_width
from replay.conventions.columns import as_table
from replay.conventions.modality import (
    ACTION_COLUMNS,
    STATE_COLUMNS,
    ColumnDescription,
    ModalityPart,
    describe,
    meaning,
)
from replay.conventions.patterns import meaning_by_pattern
from replay.conventions.presets import overlay, preset_named
from replay.conventions.schema import Convention
from replay.core.errors import Unreadable
from replay.core.quantity import Quantity
from replay.formats.base import Record

_WIDE_LAYOUT, ROBOSUITE_PRESET = "lerobot-canonical80", "lerobot-robosuite"
_ROBOT_ALIASES = {"agilex": "aloha-agilex", "robotwin": "aloha-agilex"}


class LeRobotHint(NamedTuple):
    """The preset for an environment's datasets, for those that do not describe their columns."""

    preset: str
    state_width: int | None = None  # the width that the preset needs, or None for any


def lerobot_convention(
    sample: Sequence[Record],
    changes: Convention,
    chosen: LeRobotHint | None,
    shipped: Mapping[str, LeRobotHint],
) -> Convention:
    """Return the dataset's full convention, with the user's `changes` applied.

    `chosen` is the hint of the user's environment, and `shipped` has those of the shipped ones.
    """
    record = sample[0]
    robots = {name: hint for name, hint in shipped.items() if hint.state_width}
    described = describe(record)
    robot = re.sub(r"[_ ]", "-", str(record.attributes.get("robot_type")).lower())
    robot = _ROBOT_ALIASES.get(robot, robot)
    state, action = (
        next((name for name in names if name in record.columns), names[0])
        for names in (STATE_COLUMNS, ACTION_COLUMNS)
    )
    observations, actions = _meanings(described.states), _meanings(described.actions)
    name = (
        changes.preset
        or _robosuite_relative(sample, described, state, action, chosen)
        or _fitting_preset(record, observations, state, chosen, robots.get(robot))
    )
    preset = preset_named(name)
    if name == _WIDE_LAYOUT and record.attributes.get("modality") is not None:
        # The preset adds only what the file cannot state, because the file's actions may differ
        # from the preset's.
        preset = preset.model_copy(update={"observations": {}, "actions": {}})

    from_dataset: dict[str, object] = {"version": 1, "columns": {"actions": action}}
    if name == ROBOSUITE_PRESET:
        from_dataset["observations"] = _robosuite_meanings(record, described.states)
    elif name == libero.LEROBOT_PRESET:
        is_opening = libero.gripper_is_opening(sample, action)
        from_dataset["columns"] = {"actions": action, "gripper_is_opening": is_opening}
    elif name == robocasa.PRESET:
        parts = robocasa.action_parts(described)
        from_dataset["columns"] = {"actions": action, "action_parts": parts}
        from_dataset["observations"] = robocasa.state_meanings(described)
    else:
        from_dataset["columns"] = {"actions": action, "cameras": described.cameras}
        if not preset.observations:
            from_dataset |= {"observations": observations, "actions": actions}
        elif not preset.actions and state != STATE_COLUMNS[0]:
            from_dataset["observations"] = {state: preset.observations[STATE_COLUMNS[0]]}
        if preset.recorder.env is None and robot in robots:
            from_dataset["recorder"] = {"env": robot}
    convention = overlay(preset, Convention.model_validate(from_dataset))
    # A user's table replaces the dataset's own: their slices would overlap.
    replaced: dict[str, object] = {
        table: {} for table in ("observations", "actions") if getattr(changes, table)
    }
    if "actions" in changes.columns.model_fields_set:
        replaced["actions"] = {}
    return overlay(convention.model_copy(update=replaced), changes)


def of_usual_layout(sample: list[Record]) -> list[Record]:
    """Return the records with the most common layout, so that damaged ones decide nothing."""
    by_layout: dict[frozenset[Any], list[Record]] = defaultdict(list)
    for record in sample:
        with suppress(Unreadable):
            if layout := _layout(record):
                by_layout[layout].append(record)

    def rank(layout: frozenset[Any]) -> tuple[int, int]:
        """Rank a layout by its number of episodes, then by its agreement with `info.json`."""
        features = by_layout[layout][0].attributes.get("features", {})
        stated = [
            (features[name].get("shape"), width) for name, width in layout if name in features
        ]
        return len(by_layout[layout]), len(stated) + sum(shape == [w] for shape, w in stated)

    return by_layout[max(by_layout, key=rank)] if by_layout else []


def _layout(record: Record) -> frozenset[tuple[str, int | None]]:
    """Return each column's name, with its width if it is a state or an action.

    The result is empty for an episode without rows.
    """
    described = describe(record)
    used = {part.column for part in (*described.states, *described.actions)}
    shapes = {name: as_table(record, name).shape for name in used}
    if not all(rows for rows, _ in shapes.values()):
        return frozenset()
    return frozenset((name, shapes[name][1] if name in used else None) for name in record.columns)


def _meanings(parts: list[ModalityPart]) -> dict[str, Quantity]:
    """Return each part's meaning. Parts that would mean the same are all treated as unknown."""
    meanings = {part: meaning(part) for part in parts}
    counts = Counter((quantity.kind, quantity.of) for quantity in meanings.values())
    return {
        part.key: quantity
        if counts[quantity.kind, quantity.of] == 1
        else Quantity(kind="values", of=f"{part.name}[{part.start}]")
        for part, quantity in meanings.items()
    }


def _robosuite_relative(
    sample: Sequence[Record],
    described: ColumnDescription,
    state: str,
    action: str,
    chosen: LeRobotHint | None,
) -> str | None:
    """Return the preset of RoboCasa or LIBERO, if the dataset is in one of their forms."""
    if chosen and chosen.preset != ROBOSUITE_PRESET:
        return None
    if robocasa.is_robocasa(described):
        return robocasa.PRESET
    record = sample[0]
    has_widths = all(
        libero.table_of_width(record, column, width) is not None
        for column, width in ((state, libero.STATE_WIDTH), (action, libero.ACTION_WIDTH))
    )
    if not has_widths or _robosuite_meanings(record, described.states):
        return None
    is_panda = any(libero.has_tool_state(each, state) for each in sample)
    if chosen:  # the robot is known, so names are enough, and faulty fingers do not hide the form
        is_panda |= any("grip" in p.name and (p.start, p.end) == (6, 8) for p in described.states)
    return libero.LEROBOT_PRESET if is_panda else None


def _fitting_preset(
    record: Record,
    observations: dict[str, Quantity],
    state: str,
    chosen: LeRobotHint | None,
    by_robot_type: LeRobotHint | None,
) -> str:
    """Return the name of the preset that fits the dataset's columns and metadata."""
    if chosen and chosen.state_width is None:
        return chosen.preset
    if observations == preset_named(_WIDE_LAYOUT).observations:
        return _WIDE_LAYOUT
    is_described = record.attributes.get("modality") is not None or any(
        quantity.is_pose for quantity in observations.values()
    )
    known = chosen or by_robot_type
    if known and known.state_width and not is_described and state in record.columns:
        values = as_table(record, state)
        is_padded = values.shape[1] > known.state_width == unpadded_width(values)
        if values.shape[1] == known.state_width or is_padded:
            return known.preset
    if chosen is None and ("env_args" in record.attributes or _has_robosuite_columns(record)):
        return ROBOSUITE_PRESET
    return "lerobot"


def _has_robosuite_columns(record: Record) -> bool:
    """Return whether the record has robosuite's states, or both its robot and object columns.

    Robot columns alone do not count, because joints and poses can be checked without a model.
    """
    packed = preset_named("robosuite").columns.object_state
    names = {name.rpartition(".")[2] for name in record.columns}
    has_states = preset_named(ROBOSUITE_PRESET).columns.states in record.columns
    has_objects = any(name in names for name in packed)
    return has_states or (has_objects and any(name.startswith("robot0_") for name in names))


def _robosuite_meanings(record: Record, parts: list[ModalityPart]) -> dict[str, Quantity]:
    """Return the meanings of those parts of the state vector that have robosuite's names."""
    patterns = preset_named("robosuite").observations
    meanings = {
        part.key: meaning_by_pattern(part.name, patterns)
        for part in parts
        if part.column in STATE_COLUMNS
    }
    return {key: quantity for key, quantity in meanings.items() if quantity is not None}
