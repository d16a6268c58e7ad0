"""Choosing a preset for a dataset, and laying a user's file over it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from replay.backends.environments import Environment, holds_environment
from replay.backends.servo.environment import ServoEnvironment
from replay.conventions.schema import Convention
from replay.core.errors import ReplayError, Unverifiable, choices_hint
from replay.core.files import data_dir
from replay.core.toml_files import place_of, read_toml, validate
from replay.formats.base import Record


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
def preset_named(name: str) -> Convention:
    own = _load(_preset_files()[name])
    whole = overlay(preset_named(own.preset), own) if own.preset else own
    return whole.model_copy(update={"preset": name})


def overlay(base: Convention, changes: Convention) -> Convention:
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
    """The keys of `[recorder]` that name a folder, as seen from `start`."""
    env, assets = convention.recorder.env, convention.recorder.assets
    folders = {} if assets is None else {"assets": start / assets}
    return folders | ({"env": start / env} if env and holds_environment(start / env) else {})


def load_convention(name_or_file: str | Path | None) -> Convention:
    """What `--config` names, before it is laid over a preset."""
    if name_or_file is None:
        return Convention(version=1)
    name, file = str(name_or_file), Path(name_or_file)
    if file.is_file():
        convention = _load(file)
        folders = folders_of(convention, file.parent)
        return convention.with_recorder(**{key: str(own) for key, own in folders.items()})
    if name in _preset_files():
        return Convention(version=1, preset=name)
    hint = choices_hint(name, _preset_files())
    raise ReplayError(f"'{name}' is neither a convention file nor a preset. {hint}")


def convention_for(
    record: Record, changes: Convention, environment: Environment | None
) -> Convention:
    if changes.preset:
        return overlay(preset_named(changes.preset), changes)
    presets = [preset_named(name) for name in _preset_files() if not name.startswith("lerobot")]
    if environment is not None:
        is_servo = isinstance(environment, ServoEnvironment)
        presets = [p for p in presets if (p.recorder.env is not None) == is_servo]
    # Of equals the first wins, which is a robosuite one if there is any.
    presets.sort(key=lambda preset: preset.recorder.env is not None)
    return overlay(max(presets, key=lambda preset: _fit(preset, record)), changes)


def _fit(preset: Convention, record: Record) -> int:
    """How many of the columns and groups that the preset names are there."""
    present = {*record.columns, *(name.partition("/")[0] for name in record.columns)}
    names = {name for name in preset.columns.model_dump().values() if isinstance(name, str)}
    if preset.recorder.env is not None:
        names |= {*preset.observations, *(name.partition("/")[0] for name in preset.observations)}
    return len(names & present)


def refuse_unused(changes: Convention, keys: Iterable[str], family: str) -> None:
    """A setting that is ignored in silence would pass for one that holds."""
    stated = changes.model_dump(exclude_defaults=True)
    for key in keys:
        table, _, name = key.partition(".")
        if name in stated.get(table, {}) if name else stated.get(table):
            raise Unverifiable(f"The convention sets {key}, which does not apply to {family}.")
