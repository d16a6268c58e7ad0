"""Deciding what goes into a corrected copy, episode by episode, and what stays in a convention."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from replay.backends.base import MetadataEdit
from replay.backends.registry import backend_of
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import WHERE_MISMATCHED
from replay.conventions.schema import Controller, Convention
from replay.core.errors import ReplayError, Unreadable, Unverifiable, choices_hint
from replay.editing.tree import copy_tree
from replay.formats.base import Source
from replay.formats.dataset import Dataset, Entry
from replay.formats.discover import DamagedSource
from replay.formats.writers import can_hold_controller, can_hold_rate, write_copy
from replay.pipeline.job import Job
from replay.pipeline.load import Loader

_MOST_NAMED = 5


class Copier:
    def __init__(self, loader: Loader, dataset: Dataset, path: Path) -> None:
        self._loader, self._path, self._count = loader, path, len(dataset.entries)
        self._entries: dict[Source, list[Entry]] = {source: [] for source in dataset.sources}
        for entry in dataset.entries:
            self._entries[entry.source].append(entry)
        self._edits = {source: self._metadata_edit(source) for source in dataset.sources}
        self._lost_rows = 0
        self._skipped: list[tuple[str, str]] = []  # each episode's id, and why
        self.notes = self._unknown_ids(dataset)

    def _unknown_ids(self, dataset: Dataset) -> list[str]:
        """A convention may be for a larger dataset, but more likely the id is mistyped."""
        scopes = [own.episodes for own in self._loader.changes.corrections]
        named = {name for scope in scopes if isinstance(scope, tuple) for name in scope}
        known = {name for e in dataset.entries for name in (_id(e), e.source.label(e.index).id)}
        if not (unknown := sorted(named - known)):
            return []
        said = f"The convention names episodes that are not there: {_listed(unknown)}. "
        said += choices_hint(unknown[0], sorted(known))
        if len(unknown) == len(named):
            raise ReplayError(said)
        return [said]

    def _metadata_edit(self, source: Source) -> MetadataEdit | None:
        """Return how to write the convention's settings into the source's metadata, if at all."""
        changes = self._loader.changes
        has_settings = changes.recorder.rate_hz or changes.controller.model_dump(exclude_none=True)
        if not has_settings or not can_hold_controller(source):
            return None
        for entry in self._entries[source]:
            with suppress(Unreadable, Unverifiable):
                setup = self._loader.episode(entry, source.read(entry.index)).setup
                return backend_of(setup).metadata_edit(setup, changes)
        return None

    def left_over(self) -> Convention:
        """What the copy still has to be told."""
        changes = self._loader.changes
        edits = {s: edit for s, edit in self._edits.items() if not isinstance(s, DamagedSource)}
        left = changes.model_copy(update={"corrections": ()})
        if all(edits.values()):
            keys = {key for edit in edits.values() if edit for key in edit.unstatable_keys}
            controller = Controller(**changes.controller.model_dump(include=keys))
            left = left.model_copy(update={"controller": controller})
        if all(edit or can_hold_rate(source) for source, edit in edits.items()):
            left = left.with_recorder(rate_hz=None)
        return left

    def write(self, target: Path) -> None:
        changes = self._loader.changes
        if self._path.is_dir():
            whole = (s.path for s in self._entries if not isinstance(s, DamagedSource))
            copy_tree(self._path, target, besides=set(whole))
        for source, entries in self._entries.items():
            own, edit = target / source.path.relative_to(self._path), self._edits[source]
            restate = edit.restate if edit else None
            sheets = [partial(self._sheet, entry) for entry in entries]
            if isinstance(source, DamagedSource):
                self._sheet(entries[0])  # which notes why it stays as it is
            else:
                self.notes += write_copy(source, own, sheets, restate, changes.recorder.rate_hz)
        self._sum_up()

    def _sum_up(self) -> None:
        if self._lost_rows:
            self.notes.append(
                f"{self._lost_rows} rows in all were left out, at the ends of episodes: a shifted "
                "column has no value for them, or the convention skips them."
            )
        if not self._skipped:
            return
        names, (first, why) = [name for name, _ in self._skipped], self._skipped[0]
        if len(names) == self._count:
            raise ReplayError(f"No episode could be corrected, so nothing was written. {why}")
        self.notes.append(
            f"{len(names)} of the {self._count} episodes could not be corrected, and are as they "
            f"were: {_listed(names)}. In {first}: {why}"
        )

    def _sheet(self, entry: Entry) -> CorrectedRecord | None:
        """None for an episode that has to stay as it is."""
        try:
            sheet = self._loader.correct(entry, entry.source.read(entry.index))
            lost_rows = sheet.lost_first + sheet.lost_last
            if lost_rows >= sheet.rows:
                raise Unverifiable(f"The corrections leave none of its {sheet.rows} rows.")
            self._check_guess(entry, sheet)
        except (Unreadable, Unverifiable) as error:
            self._skipped.append((_id(entry), str(error)))
            return None
        self._lost_rows += lost_rows
        return sheet

    def _check_guess(self, entry: Entry, sheet: CorrectedRecord) -> None:
        """That an episode fails does not show that it has the fault. Only passing then does."""
        changes = self._loader.changes
        if not any(own.episodes == WHERE_MISMATCHED for own in changes.corrections):
            return
        plain = replace(self._loader, changes=changes.model_copy(update={"corrections": ()}))
        result = Job(plain).assess(entry.holding(sheet.record()))[0]
        if not result.is_sound:
            raise Unverifiable(f"It passes neither as it is nor corrected. {result.reason}")


def _id(entry: Entry) -> str:
    return entry.full_id(entry.source.label(entry.index).id)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
