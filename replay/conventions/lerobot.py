"""The convention of a LeRobot dataset: its own description, or a preset that its metadata fits."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from replay.conventions.columns import as_table
from replay.conventions.modality import ACTION_COLUMNS, STATE_COLUMNS, Part, describe, meaning
from replay.conventions.patterns import meaning_by_pattern
from replay.conventions.presets import overlay, preset_named
from replay.conventions.schema import Convention
from replay.core.errors import Unreadable
from replay.core.quantity import Quantity
from replay.formats.base import Record

_WIDE_LAYOUT, ROBOSUITE_PRESET = "lerobot-canonical80", "lerobot-robosuite"
_ROBOT_ALIASES = {"agilex": "aloha-agilex", "robotwin": "aloha-agilex"}


class LeRobotHint(NamedTuple):
    """The preset for an environment's datasets, where they do not describe themselves."""

    preset: str
    state_width: int | None = None  # that the preset needs. None if it takes any dataset.


def lerobot_convention(
    record: Record,
    changes: Convention,
    chosen: LeRobotHint | None,
    shipped: Mapping[str, LeRobotHint],
) -> Convention:
    """Return the whole convention. The hints are of the user's environment and the shipped ones."""
    robots = {name: hint for name, hint in shipped.items() if hint.state_width}
    described = describe(record)
    robot = re.sub(r"[_ ]", "-", str(record.attributes.get("robot_type")).lower())
    robot = _ROBOT_ALIASES.get(robot, robot)
    state, action = (
        next((name for name in names if name in record.columns), names[0])
        for names in (STATE_COLUMNS, ACTION_COLUMNS)
    )
    observations, actions = _meanings(described.states), _meanings(described.actions)
    name = changes.preset or _fitting_preset(record, observations, state, chosen, robots.get(robot))
    preset = preset_named(name)
    if name == _WIDE_LAYOUT and record.attributes.get("modality") is not None:
        # The preset adds what the file cannot say. The file's own actions may differ from its.
        preset = preset.model_copy(update={"observations": {}, "actions": {}})

    own: dict[str, object] = {"version": 1, "columns": {"actions": action}}
    if name == ROBOSUITE_PRESET:
        own["observations"] = _robosuite_meanings(record, described.states)
    else:
        own["columns"] = {"actions": action, "cameras": described.cameras}
        if not preset.observations:
            own |= {"observations": observations, "actions": actions}
        elif not preset.actions and state != STATE_COLUMNS[0]:
            own["observations"] = {state: preset.observations[STATE_COLUMNS[0]]}
        if preset.recorder.env is None and robot in robots:
            own["recorder"] = {"env": robot}
    convention = overlay(preset, Convention.model_validate(own))
    # A user's table replaces the dataset's own: their slices would overlap.
    replaced: dict[str, object] = {
        table: {} for table in ("observations", "actions") if getattr(changes, table)
    }
    if "actions" in changes.columns.model_fields_set:
        replaced["actions"] = {}
    return overlay(convention.model_copy(update=replaced), changes)


def of_usual_layout(sample: list[Record]) -> list[Record]:
    """A damaged episode must not decide how the others are read."""
    by_layout: dict[frozenset[Any], list[Record]] = defaultdict(list)
    for record in sample:
        with suppress(Unreadable):
            if layout := _layout(record):
                by_layout[layout].append(record)

    def rank(layout: frozenset[Any]) -> tuple[int, int]:
        """Between equals, `info.json` decides."""
        features = by_layout[layout][0].attributes["features"]
        stated = [
            (features[name].get("shape"), width) for name, width in layout if name in features
        ]
        return len(by_layout[layout]), len(stated) + sum(shape == [w] for shape, w in stated)

    return by_layout[max(by_layout, key=rank)] if by_layout else []


def _layout(record: Record) -> frozenset[tuple[str, int | None]]:
    """Its columns, with the width of those that are read in any case. Empty without rows."""
    described = describe(record)
    used = {part.column for part in (*described.states, *described.actions)}
    shapes = {name: as_table(record, name).shape for name in used}
    if not all(rows for rows, _ in shapes.values()):
        return frozenset()
    return frozenset((name, shapes[name][1] if name in used else None) for name in record.columns)


def _meanings(parts: list[Part]) -> dict[str, Quantity]:
    """Where two parts would mean the same, neither is known to."""
    meanings = {part: meaning(part) for part in parts}
    counts = Counter((quantity.kind, quantity.of) for quantity in meanings.values())
    return {
        part.key: quantity
        if counts[quantity.kind, quantity.of] == 1
        else Quantity(kind="values", of=f"{part.name}[{part.start}]")
        for part, quantity in meanings.items()
    }


def _fitting_preset(
    record: Record,
    observations: dict[str, Quantity],
    state: str,
    chosen: LeRobotHint | None,
    by_robot_type: LeRobotHint | None,
) -> str:
    if chosen and chosen.state_width is None:
        return chosen.preset
    if observations == preset_named(_WIDE_LAYOUT).observations:
        return _WIDE_LAYOUT
    is_described = record.attributes.get("modality") is not None or any(
        quantity.is_pose for quantity in observations.values()
    )
    known = chosen or by_robot_type
    width = as_table(record, state).shape[1] if state in record.columns else None
    if known and not is_described and width == known.state_width:
        return known.preset
    if chosen is None and ("env_args" in record.attributes or _names_robosuite(record)):
        return ROBOSUITE_PRESET
    return "lerobot"


def _names_robosuite(record: Record) -> bool:
    """Its objects too: joints and poses alone are checked without a model."""
    packed = preset_named("robosuite").columns.object_state
    names = {name.rpartition(".")[2] for name in record.columns}
    has_states = preset_named(ROBOSUITE_PRESET).columns.states in record.columns
    return has_states or bool(names & {*packed} and any(n.startswith("robot0_") for n in names))


def _robosuite_meanings(record: Record, parts: list[Part]) -> dict[str, Quantity]:
    """For the parts of one vector that go by robosuite's names."""
    patterns = preset_named("robosuite").observations
    meanings = {
        part.key: meaning_by_pattern(part.name, patterns)
        for part in parts
        if part.column in STATE_COLUMNS
    }
    return {key: quantity for key, quantity in meanings.items() if quantity is not None}
