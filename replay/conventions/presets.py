"""Choosing a preset for a dataset, and applying a user's convention file on top of it."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import get_args

from replay.conventions.libero import PRESET_PREFIX, libero_preset
from replay.conventions.schema import Convention
from replay.core.errors import ReplayError, Unverifiable, choices_hint
from replay.core.files import data_dir, environment_file
from replay.core.quantity import Quantity, WholeKind
from replay.core.toml_files import place_of, read_toml, validate
from replay.formats.base import Record

UNKNOWN_ROBOT = "unknown-robot"


def _preset_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(data_dir("configs").glob("*.toml"))}


def _load(file: Path) -> Convention:
    convention = validate(Convention, read_toml(file), file)
    names = _preset_files()
    if convention.preset is not None and convention.preset not in names:
        hint = choices_hint(convention.preset, names)
        place = place_of(file, ["preset"])
        raise ReplayError(f"{place}: there is no preset '{convention.preset}'. {hint}")
    return convention


@cache
def _load_preset(name: str) -> Convention:
    return _load(_preset_files()[name])


@cache
def preset_named(name: str) -> Convention:
    """Return a preset merged with the presets that it inherits from."""
    written = _load_preset(name)
    merged = overlay(preset_named(written.preset), written) if written.preset else written
    return merged.model_copy(update={"preset": name})


def overlay(base: Convention, changes: Convention) -> Convention:
    """Return `base` with the keys that `changes` sets, and with the corrections of both."""
    merged = base.model_dump(exclude_unset=True, exclude={"corrections"})
    for key, change in changes.model_dump(exclude_unset=True, exclude={"corrections"}).items():
        if isinstance(change, dict):
            # The changes come first, because the first observation pattern that fits wins.
            change = change | {k: v for k, v in merged.get(key, {}).items() if k not in change}
        merged[key] = change
    return Convention.model_validate(
        merged | {"corrections": base.corrections + changes.corrections}
    )


def folders_of(convention: Convention, start: Path) -> dict[str, Path]:
    """Return the keys of `[recorder]` that name a folder, with paths resolved from `start`."""
    env, assets = convention.recorder.env, convention.recorder.assets
    folders = {} if assets is None else {"assets": start / assets}
    # A shipped environment's name wins over a folder that only happens to have it.
    is_path = env and (
        environment_file(start / env) or (("/" in env or "." in env) and (start / env).exists())
    )
    return folders | ({"env": start / env} if env and is_path else {})


def load_convention(name_or_file: str | Path | None) -> Convention:
    """Load the file or preset that `--config` names, without merging it with its preset."""
    if name_or_file is None:
        return Convention(version=1)
    name, file = str(name_or_file), Path(name_or_file)
    if file.is_file():
        convention = _load(file)
        folders = folders_of(convention, file.parent)
        return convention.with_recorder(**{key: str(folder) for key, folder in folders.items()})
    if name in _preset_files():
        return Convention(version=1, preset=name)
    hint = choices_hint(name, _preset_files())
    raise ReplayError(f"'{name}' is neither a convention file nor a preset. {hint}")


def lineage(convention: Convention) -> list[str]:
    """Return the name of the convention's preset, then that of the preset's base, and so on."""
    names, name = [], convention.preset
    while name is not None:
        names.append(name)
        name = _load_preset(name).preset
    return names


def convention_for(
    record: Record, changes: Convention, is_allowed: Callable[[Convention], bool]
) -> Convention:
    """Apply the user's changes to the preset that they name, or else to the best allowed one."""
    if changes.preset:
        return overlay(preset_named(changes.preset), changes)
    if (name := libero_preset(record)) and is_allowed(preset_named(name)):
        return overlay(preset_named(name), changes)
    chosen_by_numbers = ("lerobot", PRESET_PREFIX, UNKNOWN_ROBOT)
    presets = [preset_named(n) for n in _preset_files() if not n.startswith(chosen_by_numbers)]
    best = max(filter(is_allowed, presets), key=lambda preset: _rank(preset, record))
    return overlay(best, changes)


def _rank(preset: Convention, record: Record) -> tuple[int, bool, bool, int]:
    """Rank a preset by how many of the columns and groups that it names are in the record.

    Among equals, one that finds the actions wins, and then the one that assumes least. So a preset
    never takes a file from its base unless it explains more of that file.
    """
    present = {*record.columns, *(name.partition("/")[0] for name in record.columns)}
    names = {name for name in preset.columns.model_dump().values() if isinstance(name, str)}
    group = f"{preset.columns.observations}/" if preset.columns.observations else ""
    observations = [group + name for name in preset.observations]
    names |= {*observations, *(name.partition("/")[0] for name in observations)}
    has_actions, assumes_no_robot = preset.columns.actions in present, preset.recorder.env is None
    return len(names & present), has_actions, assumes_no_robot, -len(lineage(preset))


def _is_laid_out_by_model(table: Mapping[str, Quantity]) -> bool:
    return any(quantity.kind in get_args(WholeKind) for quantity in table.values())


def needs_model(changes: Convention, merged: Convention) -> bool:
    """Return whether the user has described columns of their own in the layout of a model."""
    preset = preset_named(str(merged.preset))
    own = {k: q for k, q in changes.observations.items() if preset.observations.get(k) != q}
    return _is_laid_out_by_model(own | changes.actions)


def without_known_robot(
    convention: Convention, changes: Convention, record: Record, is_other_preset: bool
) -> Convention:
    """Return the convention for a robot that is fitted. Tables that stay empty are inferred.

    With `is_other_preset`, the convention's preset is that of a simulator, and is left behind.
    """
    tables = {}
    for name in ("observations", "actions"):
        stated = getattr(convention if changes.preset and not is_other_preset else changes, name)
        is_own = getattr(changes, name) or getattr(preset_named(str(convention.preset)), name)
        tables[name] = stated if is_own and not _is_laid_out_by_model(stated) else {}
    if is_other_preset:
        kept = convention.columns.model_dump(include={"actions", "cameras"}, exclude_defaults=True)
        own = Convention.model_validate({"version": 1, "columns": kept})
        convention = overlay(overlay(preset_named(UNKNOWN_ROBOT), own), changes)
        convention = convention.model_copy(update={"preset": UNKNOWN_ROBOT})
    if not convention.columns.cameras and not convention.columns.images:
        cameras = {_camera_name(column): column for column in record.image_loaders}
        columns = convention.columns.model_copy(update={"cameras": cameras})
        convention = convention.model_copy(update={"columns": columns})
    return convention.model_copy(update=tables)


def _camera_name(column: str) -> str:
    return re.sub(r"^(observations?|obs)/(images/)?", "", column)


def refuse_unused(changes: Convention, keys: Iterable[str], family: str) -> None:
    """Raise if the user sets any of `keys`, which would otherwise be ignored silently."""
    stated = changes.model_dump(exclude_defaults=True)
    for key in keys:
        table, _, name = key.partition(".")
        is_set = name in stated.get(table, {}) if name else bool(stated.get(table))
        if is_set:
            raise Unverifiable(f"The convention sets {key}, which does not apply to {family}.")
