"""Stating in a copy which of its joint actions are deltas."""

import json
from collections.abc import Iterable
from pathlib import Path

from replay.backends.actions import ConvertedActions
from replay.conventions.columns import split_slice
from replay.conventions.modality import ACTION_COLUMNS
from replay.conventions.schema import Convention
from replay.core.episode import Origin
from replay.formats.text import read_json


def _cells(names: Iterable[str]) -> set[tuple[str, int]]:
    spans = map(split_slice, names)
    return {(column, i) for column, span in spans if span for i in range(span.start, span.stop)}


def without_deltas(convention: Convention, origins: Iterable[Origin]) -> Convention:
    """Return a convention that no longer calls these actions deltas or velocities."""
    cells = {(origin.column, origin.start) for origin in origins}
    actions = {
        name: quantity.absolute() if cells & (_cells([name]) or {(name, 0)}) else quantity
        for name, quantity in convention.actions.items()
    }
    return convention.model_copy(update={"actions": actions}) if actions else convention


def state_in_modality(dataset: Path, actions: ConvertedActions) -> bool:
    """Mark the parts in GR00T's `modality.json`. Return whether it now states all the deltas."""
    if not (file := dataset / "meta/modality.json").is_file():
        return False
    deltas = _cells(name for each in actions.added_states for name in each.columns)
    targets = {(origin.column, origin.start) for origin in actions.absolute_origins}
    stated, parts = read_json(file), []
    for part in stated.get("action", {}).values():
        columns = [part["original_key"]] if part.get("original_key") else ACTION_COLUMNS
        parts += [(part, _cells([f"{c}[{part['start']}:{part['end']}]"])) for c in columns]
    # A part that also holds a gripper or padding cannot be marked.
    marked = [(part, cells) for part, cells in parts if cells <= deltas]
    is_stated = deltas <= {cell for _, cells in marked for cell in cells}
    for part, cells in parts:
        if cells & targets:
            part["absolute"] = True
    for part, _ in marked if is_stated else ():
        part["absolute"] = False
    if targets or (is_stated and deltas):
        file.write_text(json.dumps(stated, indent=4, ensure_ascii=False), encoding="utf-8")
    return is_stated
