"""Deciding which corrections and settings go into a copy, and which stay in a convention file."""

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

_MAX_LISTED_IDS = 5


class Copier:
    """Writes the corrected copy of a dataset, and collects notes for the user."""

    def __init__(self, loader: Loader, dataset: Dataset, path: Path) -> None:
        self._loader, self._path, self._episode_count = loader, path, len(dataset.entries)
        self._entries: dict[Source, list[Entry]] = {source: [] for source in dataset.sources}
        for entry in dataset.entries:
            self._entries[entry.source].append(entry)
        self._edits = {source: self._metadata_edit(source) for source in dataset.sources}
        self._dropped_rows = 0
        self._left_as_stored: dict[str, None] = {}
        self._skipped: list[tuple[str, str]] = []  # each episode's id, and why
        self.notes = self._check_episode_ids(dataset)

    def _check_episode_ids(self, dataset: Dataset) -> list[str]:
        """Return a note if the convention names unknown episodes, and raise if all are unknown.

        The convention may have been written for a larger dataset, but a typo is more likely.
        """
        scopes = [correction.episodes for correction in self._loader.changes.corrections]
        named = {name for scope in scopes if isinstance(scope, tuple) for name in scope}
        known = {
            name for e in dataset.entries for name in (_episode_id(e), e.source.label(e.index).id)
        }
        if not (unknown := sorted(named - known)):
            return []
        message = f"The convention names episodes that are not there: {_short_list(unknown)}. "
        message += choices_hint(unknown[0], sorted(known))
        if len(unknown) == len(named):
            raise ReplayError(message)
        return [message]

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

    def remaining_convention(self) -> Convention:
        """Return the settings that the copy cannot store, which must stay in a convention file."""
        changes = self._loader.changes
        edits = {s: edit for s, edit in self._edits.items() if not isinstance(s, DamagedSource)}
        remaining = changes.model_copy(update={"corrections": ()})
        if all(edits.values()):
            keys = {key for edit in edits.values() if edit for key in edit.unstatable_keys}
            controller = Controller(**changes.controller.model_dump(include=keys))
            remaining = remaining.model_copy(update={"controller": controller})
        if all(edit or can_hold_rate(source) for source, edit in edits.items()):
            remaining = remaining.with_recorder(rate_hz=None)
        return remaining

    def write(self, target: Path) -> None:
        changes = self._loader.changes
        if self._path.is_dir():
            readable = (s.path for s in self._entries if not isinstance(s, DamagedSource))
            copy_tree(self._path, target, exclude=set(readable))
        for source, entries in self._entries.items():
            destination, edit = target / source.path.relative_to(self._path), self._edits[source]
            restate = edit.restate if edit else None
            corrections = [partial(self._correct, entry) for entry in entries]
            if isinstance(source, DamagedSource):
                self._correct(entries[0])  # this records why it cannot be corrected
            else:
                self.notes += write_copy(
                    source, destination, corrections, restate, changes.recorder.rate_hz
                )
        self._add_summary_notes()

    def _add_summary_notes(self) -> None:
        """Add notes on dropped rows and skipped episodes, and raise if all were skipped."""
        if self._dropped_rows:
            self.notes.append(
                f"{self._dropped_rows} rows in all were left out, at the ends of episodes: "
                "a shifted column has no value for them, or the convention skips them."
            )
        if self._left_as_stored:
            self.notes.append(
                f"{', '.join(self._left_as_stored)}: not corrected, since no corrected column held "
                "the same numbers. If they were made from the actions, make them again."
            )
        if not self._skipped:
            return
        names, (first, reason) = [name for name, _ in self._skipped], self._skipped[0]
        if len(names) == self._episode_count:
            raise ReplayError(f"No episode could be corrected, so nothing was written. {reason}")
        self.notes.append(
            f"{len(names)} of the {self._episode_count} episodes could not be corrected, and are "
            f"as they were: {_short_list(names)}. In {first}: {reason}"
        )

    def _correct(self, entry: Entry) -> CorrectedRecord | None:
        """Return an episode's corrected record, or None if it has to stay unchanged."""
        try:
            corrected = self._loader.correct(entry, entry.source.read(entry.index))
            dropped_rows = corrected.dropped_first + corrected.dropped_last
            if dropped_rows >= corrected.rows:
                raise Unverifiable(f"The corrections leave none of its {corrected.rows} rows.")
            self._check_passes_corrected(entry, corrected)
            self._correct_copies(entry, corrected)
        except (Unreadable, Unverifiable) as error:
            self._skipped.append((_episode_id(entry), str(error)))
            return None
        self._dropped_rows += dropped_rows
        return corrected

    def _correct_copies(self, entry: Entry, corrected: CorrectedRecord) -> None:
        """Carry the corrections over to other columns of actions that no check reads."""
        record = corrected.record()
        names = [name for name in record.columns if "action" in name.lower()]
        if corrected.changed and set(names) - set(corrected.changed):
            with suppress(Unreadable, Unverifiable):  # the copy's verification reports it
                others = self._loader.decode(entry, record).other_columns
                for name in (name for name in names if name in others):
                    if not corrected.follow_original(name):
                        self._left_as_stored[name] = None

    def _check_passes_corrected(self, entry: Entry, corrected: CorrectedRecord) -> None:
        """Raise if corrections for mismatched episodes leave this episode failing.

        A mismatch does not show that an episode has that fault. Only passing once corrected does.
        """
        changes = self._loader.changes
        if not any(correction.episodes == WHERE_MISMATCHED for correction in changes.corrections):
            return
        without_corrections = replace(
            self._loader, changes=changes.model_copy(update={"corrections": ()})
        )
        job = Job(without_corrections, checks_metadata=False)
        result = job.assess(entry.with_record(corrected.record()))[0]
        if not result.is_sound:
            raise Unverifiable(f"It passes neither as it is nor corrected. {result.reason}")


def _episode_id(entry: Entry) -> str:
    return entry.full_id(entry.source.label(entry.index).id)


def _short_list(names: list[str]) -> str:
    more = ", ..." if len(names) > _MAX_LISTED_IDS else ""
    return ", ".join(names[:_MAX_LISTED_IDS]) + more
