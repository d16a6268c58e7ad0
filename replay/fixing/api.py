"""`replay.fix`."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from replay.convention_file import write_pinned_convention
from replay.conventions.controllers import arm_configs
from replay.conventions.schema import Controller, Convention
from replay.conventions.sheet import Sheet
from replay.episode import RobosuiteSetup
from replay.errors import ReplayError, Unreadable, Unverifiable
from replay.files import atomic_path, check_writable
from replay.fixing.hdf5 import write_hdf5
from replay.fixing.lerobot import LeRobotCopy
from replay.fixing.metadata import has_settings, restated
from replay.inputs import AnyPath, Reading
from replay.readers.base import Source
from replay.readers.dataset import Dataset, Entry
from replay.readers.hdf5 import Hdf5Episode, Hdf5Source
from replay.readers.lerobot import LeRobotSource
from replay.report.model import Report

Restate = Callable[[Any], Any] | None


def fix(
    path: AnyPath,
    *,
    config: AnyPath,
    out: AnyPath,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    jobs: int = 1,
    progress: bool = False,
) -> Report:
    """Write a corrected copy of the dataset to `out`, as `replay fix` does, and verify that copy.

    What the format has no place for stays in a convention file beside it, which `notes` names.
    """
    from replay.api import verify

    source, target, reading = Path(path), Path(out), Reading.of(config, env, assets)
    dataset = Dataset(source)
    _check(source, target, dataset)
    copier = _Copier(reading, dataset, source)
    left = copier.left_over()
    if not reading.changes.corrections and left == reading.changes:
        raise ReplayError(
            f"{config} holds nothing that a copy could store. Write one with replay diagnose, or "
            "keep passing this one with --config."
        )
    with atomic_path(target) as partial_path:
        copier.write(partial_path)

    notes, left_file = copier.notes, None
    if left.model_dump(exclude_defaults=True, exclude={"version"}):
        left_file = target.with_name(f"{target.name}.convention.toml")
        write_pinned_convention(left, left_file, {}, [])
        notes.append(
            f"The copy cannot store all of the convention. Verify it with --config {left_file}"
        )
    report = verify(target, config=left_file, jobs=jobs, progress=progress)
    if report.counts["mismatched"]:
        notes.append(
            "What is still mismatched lost information, or has another fault: run replay diagnose "
            "on the copy. Convert those episodes again, or train on the ones that replay verify "
            "lists in keep.txt."
        )
    report.notes += notes
    return report


def _check(source: Path, target: Path, dataset: Dataset) -> None:
    for own in dataset.sources:
        if not isinstance(own, Hdf5Source | Hdf5Episode | LeRobotSource):
            raise ReplayError(
                f"{own.path} is {own.format}, which cannot be rewritten here. Make the "
                "convention's corrections in its builder and build it again, or in your input "
                "pipeline: replay.read_episodes(path, config=...) yields the corrected actions."
            )
    for taken in (target, target.with_name(f"{target.name}.convention.toml")):
        if taken.exists() or taken.is_symlink():
            raise ReplayError(f"{taken} exists, and fix replaces nothing. Name a new path.")
    if target.resolve().is_relative_to(source.resolve()):
        raise ReplayError(
            f"{target} is inside the dataset, which is never changed. Name a path beside it."
        )
    check_writable(target.parent)


class _Copier:
    def __init__(self, reading: Reading, dataset: Dataset, path: Path) -> None:
        self._reading, self._dataset, self._path = reading, dataset, path
        self._entries: dict[Source, list[Entry]] = {source: [] for source in dataset.sources}
        for entry in dataset.entries:
            self._entries[entry.source].append(entry)
        self._restates = {source: self._restate(source) for source in dataset.sources}
        self._lost_rows = self._skipped = 0
        self.notes: list[str] = []

    def _restate(self, source: Source) -> Restate:
        changes = self._reading.changes
        if isinstance(source, Hdf5Episode) or not has_settings(changes):
            return None
        for entry in self._entries[source][:1]:
            setup = self._reading.episode(entry, source.read(entry.index)).setup
            if isinstance(setup, RobosuiteSetup):
                kind = next(iter(arm_configs(setup.controllers[0]).values()))["type"]
                return partial(
                    restated, changes=changes, is_composite=setup.era.composite, kind=kind
                )
        return None

    def left_over(self) -> Convention:
        """What the copy still has to be told."""
        changes = self._reading.changes
        left = changes.model_copy(update={"corrections": ()})
        if all(self._restates.values()):
            left = left.model_copy(update={"controller": Controller()})
        if all(own or isinstance(s, LeRobotSource) for s, own in self._restates.items()):
            left = left.with_recorder(rate_hz=None)
        return left

    def write(self, target: Path) -> None:
        rewritten = {source.path for source in self._entries if source.path.is_file()}
        if self._path.is_dir():
            _copy_tree(self._path, target, rewritten)
        for source, entries in self._entries.items():
            own = target / source.path.relative_to(self._path)
            if isinstance(source, LeRobotSource):
                copy = LeRobotCopy(source, own, self._reading.changes.recorder.rate_hz)
                copy.write(partial(self._sheet_at, entries), self._restates[source])
            else:
                groups = {_group_of(entry): entry for entry in entries}
                sheets = partial(self._sheet_of_group, groups)
                write_hdf5(source.path, own, sheets, self._restates[source])
        if self._lost_rows:
            self.notes.append(
                f"{self._lost_rows} rows in all were left out, at the ends of episodes: a shifted "
                "column has no value for them, or the convention skips them."
            )
        if self._skipped:
            self.notes.append(
                f"{self._skipped} episodes could not be corrected, and are as they were."
            )

    def _sheet_of_group(self, groups: dict[str, Entry], name: str) -> Sheet | None:
        try:
            return self._sheet(groups[name]) if name in groups else None
        except (Unreadable, Unverifiable):
            self._skipped += 1
            return None

    def _sheet_at(self, entries: list[Entry], index: int) -> Sheet:
        """A parquet file is written as one table, which no episode can stay out of."""
        return self._sheet(entries[index])

    def _sheet(self, entry: Entry) -> Sheet:
        sheet = self._reading.sheet(entry, entry.source.read(entry.index))
        self._lost_rows += sheet.lost_first + sheet.lost_last
        return sheet


def _group_of(entry: Entry) -> str:
    is_whole_file = isinstance(entry.source, Hdf5Episode)
    return "/" if is_whole_file else f"/data/{entry.source.label(entry.index).id}"


def _copy_tree(source: Path, target: Path, besides: set[Path]) -> None:
    """Links are followed, as a hub's cache is all links. The copy is always writable."""
    target.mkdir()
    for child in source.iterdir():
        if child.is_dir() and not (
            child.is_symlink() and source.resolve().is_relative_to(child.resolve())
        ):
            if child.name != ".git":
                _copy_tree(child, target / child.name, besides)
        elif child.is_file() and child not in besides:
            shutil.copyfile(child, target / child.name)
