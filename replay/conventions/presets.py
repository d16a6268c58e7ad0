"""Choosing a preset for a dataset, and laying a user's file over it."""

from functools import cache
from pathlib import Path

from replay.conventions.schema import Convention
from replay.errors import ReplayError, choices_hint
from replay.files import data_dir
from replay.readers.base import Record
from replay.toml_files import read_toml, validate


def _preset_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(data_dir("configs").glob("*.toml"))}


def _load(file: Path) -> Convention:
    convention = validate(Convention, read_toml(file), file)
    names = _preset_files()
    if convention.preset is not None and convention.preset not in names:
        hint = choices_hint(convention.preset, names)
        raise ReplayError(f"{file}: there is no preset '{convention.preset}'. {hint}")
    return convention


@cache
def _preset(name: str) -> Convention:
    own = _load(_preset_files()[name])
    whole = _overlay(_preset(own.preset), own) if own.preset else own
    return whole.model_copy(update={"preset": name})


def _overlay(base: Convention, changes: Convention) -> Convention:
    merged = base.model_dump(exclude_unset=True)
    for key, change in changes.model_dump(exclude_unset=True).items():
        if isinstance(change, dict):
            # The changes come first, because the first observation pattern that fits wins.
            change = change | {k: v for k, v in merged.get(key, {}).items() if k not in change}
        merged[key] = change
    return Convention.model_validate(merged)


def load_convention(name_or_file: str | Path | None) -> Convention:
    """What `--config` names, before it is laid over a preset."""
    if name_or_file is None:
        return Convention(version=1)
    name, file = str(name_or_file), Path(name_or_file)
    if file.is_file():
        convention = _load(file)
        env = convention.recorder.env
        if env is not None and (file.parent / env).is_dir():
            recorder = convention.recorder.model_copy(update={"env": str(file.parent / env)})
            return convention.model_copy(update={"recorder": recorder})
        return convention
    if name in _preset_files():
        return Convention(version=1, preset=name)
    hint = choices_hint(name, _preset_files())
    raise ReplayError(f"'{name}' is neither a convention file nor a preset. {hint}")


def convention_for(record: Record, changes: Convention) -> Convention:
    name = changes.preset or max(_preset_files(), key=lambda name: _fit(_preset(name), record))
    return _overlay(_preset(name), changes)


def _fit(preset: Convention, record: Record) -> int:
    """How many of the columns and groups that the preset names are there."""
    present = {*record.columns, *(name.partition("/")[0] for name in record.columns)}
    return sum(name in present for name in preset.columns.model_dump().values())
