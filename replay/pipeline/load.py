"""Loading episodes: the steps from a stored record to an `Episode`, under the user's options."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from replay.backends.base import Environment, Resolved
from replay.backends.environments import find_environment
from replay.backends.physics.model_caches import forget_models
from replay.backends.registry import backend_of
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import WHERE_MISMATCHED, FromTool
from replay.conventions.lerobot import of_usual_layout
from replay.conventions.modality import check_described
from replay.conventions.presets import load_convention, refuse_unused
from replay.conventions.schema import Convention
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unreadable, Unverifiable, naming
from replay.core.sample import EpisodeSample
from replay.formats.base import Record
from replay.formats.dataset import Dataset, Entry
from replay.formats.hub import as_typed
from replay.pipeline.correct import apply_corrections, corrections_for
from replay.pipeline.integrity import with_integrity_checks
from replay.pipeline.resolve import declared_for_episode, resolve_dataset
from replay.pipeline.source.merging import DecodedRecord, merge
from replay.pipeline.source.pairing import OriginalIndex

AnyPath = str | PathLike[str]
_SIMULATOR_TABLES = {"recorder", "controller", "servo", "objects"}
_SAMPLE_EPISODES = 12
_REPLAYED_EPISODES = 4  # in a sample that a backend may replay


@dataclass(frozen=True)
class Originals:
    """The dataset that a converted one was made from."""

    path: str
    entries: list[Entry]
    index: OriginalIndex
    loaders: dict[str, "Loader"] = field(default_factory=dict)  # by the settings that they apply

    def loader(self, converted: "Loader") -> "Loader":
        """Return a loader with the user's settings for the simulator, but none for the columns."""
        stated = converted.changes.model_dump(include=_SIMULATOR_TABLES, exclude_unset=True)
        changes = Convention.model_validate(stated | {"version": 1})
        loader = Loader(changes, converted.environment, converted.assets)
        return self.loaders.setdefault(repr(changes), loader)

    def entry_of(self, converted: Record) -> Entry:
        if (position := self.index.position_of(converted)) is None:
            raise Unverifiable(f"No episode of the source, {self.path}, has its numbers.")
        return self.entries[position]


@dataclass(frozen=True)
class Loader:
    """The user's convention, environment and assets, checked once and applied to each episode."""

    changes: Convention  # what the user stated, which overrides the presets
    environment: Environment | None
    assets: Path | None
    # How each dataset is read, where a sample of its episodes decides that. None leaves it to each.
    by_dataset: dict[Hashable, Resolved | None] = field(default_factory=dict)
    samples: dict[Path, EpisodeSample] = field(default_factory=dict)
    originals: "Originals | None" = None  # with --source
    options: dict[str, str] = field(default_factory=dict)  # as the user gave them, by flag

    @classmethod
    def of(
        cls,
        config: AnyPath | None,
        env: AnyPath | None,
        assets: AnyPath | None,
        source: AnyPath | None = None,
    ) -> "Loader":
        flags = {"config": config, "env": env, "assets": assets, "source": source}
        options = {flag: as_typed(value) for flag, value in flags.items() if value is not None}
        changes = load_convention(None if config is None else Path(config))
        given = {"env": env, "assets": assets}
        changes = changes.with_recorder(**{k: str(v) for k, v in given.items() if v is not None})
        assets = changes.recorder.assets
        env_name = changes.recorder.env
        environment = None if env_name is None else find_environment(env_name)
        if assets is not None and not Path(assets).is_dir():
            raise ReplayError(f"The assets folder {assets} does not exist.")
        if assets is not None or (env_name is not None and Path(env_name).exists()):
            forget_models()
        folder = None if assets is None else Path(assets).resolve()
        loader = cls(changes, environment, folder, options=options)
        if source is None:
            return loader
        entries = Dataset(Path(source)).entries
        return replace(
            loader, originals=Originals(as_typed(source), entries, OriginalIndex(entries))
        )

    def with_changes(self, changes: Convention) -> "Loader":
        return replace(self, changes=changes, by_dataset={}, samples={})

    def episode(self, entry: Entry, record: Record) -> Episode:
        """Correct and decode a stored record."""
        if not self.changes.corrections:
            return self.decode(entry, record)
        corrected = self.correct(entry, record)
        episode = self.decode(entry, corrected.record())
        assumed = (*corrected.summary(), *episode.assumed)
        return replace(
            episode,
            assumed=assumed,
            first_row=episode.first_row + corrected.dropped_first,
            is_corrected=bool(corrected.summary()),
        )

    def correct(self, entry: Entry, record: Record) -> CorrectedRecord:
        """Apply every correction. This replays the episode if some apply only to mismatches."""
        corrected = self._derive(entry, self._correct(entry, record, is_mismatched=False))
        depends_on_verdict = any(c.episodes == WHERE_MISMATCHED for c in self.changes.corrections)
        if depends_on_verdict and not self._is_sound(entry, corrected.record()):
            return self._derive(entry, self._correct(entry, record, is_mismatched=True))
        return corrected

    def read_corrected(self, entry: Entry) -> Record:
        """Read a record, and apply the corrections that do not depend on its verdict."""
        return self._correct(entry, entry.source.read(entry.index), is_mismatched=False).record()

    def resolve(self, entry: Entry, record: Record) -> Resolved:
        """Return how a corrected record is read. A sample may decide that for its dataset."""
        source = entry.source
        if not source.has_shared_reading:
            return self._resolve_episode(entry, record)
        check_described(record)
        if source.path not in self.by_dataset:
            chosen = self.environment or self._environment_of_original(record)
            self.by_dataset[source.path] = resolve_dataset(
                [read for _, read in self._sample(entry, _SAMPLE_EPISODES)],
                record,
                self.changes,
                chosen,
            )
        resolved = self.by_dataset[source.path]
        assert resolved is not None
        return resolved

    def _resolve_episode(self, entry: Entry, record: Record) -> Resolved:
        """Read an episode by itself if it can be simulated, and else fit the robot to its like."""
        declared = declared_for_episode(record, self.changes, self.environment)
        if declared.can_be_simulated([record]):
            return declared.simulated()
        layout = _layout(record)
        if (key := (entry.source.home, layout)) not in self.by_dataset:
            sample = [
                r for _, r in self._sample(entry, _SAMPLE_EPISODES, True) if _layout(r) == layout
            ]
            if not sample:
                return declared.fitted([record]) or declared.simulated()
            # Among simulated episodes, one that looks otherwise is damaged, and no other robot.
            is_simulated = declared.can_be_simulated(sample)
            usual = of_usual_layout(sample) or sample
            self.by_dataset[key] = None if is_simulated else declared.fitted(usual)
        return self.by_dataset[key] or declared.simulated()

    def resolve_datasets(self, entries: list[Entry], in_every_format: bool = False) -> None:
        """Resolve datasets before the workers start, or each would fit the same robot again.

        An HDF5 or RLDS episode is seldom fitted, and is otherwise first read within a time limit.
        """
        tried = set()
        for entry in entries:
            is_wanted = entry.source.has_shared_reading or in_every_format
            if is_wanted and entry.source.home not in tried:
                with suppress(Exception):  # the error is reported when the episode is run
                    self.resolve(entry, self.read_corrected(entry))
                    tried.add(entry.source.home)

    def decode(self, entry: Entry, record: Record) -> Episode:
        """Turn a corrected record into an episode, and run the checks that need no model."""
        if self.originals is None:
            return self._decode_alone(entry, record)
        loader, paired = self.originals.loader(self), self.originals.entry_of(record)
        stored = paired.source.read(paired.index)
        original = DecodedRecord(stored, loader.decode(paired, stored))
        converted = DecodedRecord(record, self._decode_alone(entry, record))
        families = [backend_of(each.episode.setup).recordings for each in (converted, original)]
        if families[0] != families[1]:
            raise Unverifiable("It is read as {}, and its source as {}.".format(*families))
        return merge(converted, original, partial(loader.decode, paired))

    def _environment_of_original(self, record: Record) -> Environment | None:
        """Return the environment of a record's original, which its converter may not have named."""
        if self.originals is None:
            return None
        paired = self.originals.entry_of(record)
        original = self.originals.loader(self).decode(paired, paired.source.read(paired.index))
        environment: Environment = original.setup.environment
        return environment

    def _decode_alone(self, entry: Entry, record: Record) -> Episode:
        with naming(record.file):
            resolved = self.resolve(entry, record)
            backend = backend_of(resolved.environment)
            refuse_unused(self.changes, backend.unused_settings, backend.recordings)
            episode = backend.decode(record, resolved, self.changes, self.assets)
        episode = with_integrity_checks(episode, record, resolved.convention.columns.actions)
        sample = EpisodeSample(partial(self._sample_episodes, entry))
        return replace(
            episode,
            id=entry.full_id(record.id),
            file=record.file,
            sample=self.samples.setdefault(entry.source.path, sample),
            assumed=(*resolved.assumed, *episode.assumed),
        )

    def _correct(self, entry: Entry, record: Record, is_mismatched: bool) -> CorrectedRecord:
        ids = entry.full_id(record.id), record.id
        corrections = corrections_for(self.changes.corrections, ids, is_mismatched)
        return apply_corrections(record, corrections, partial(self.decode, entry))

    def _derive(self, entry: Entry, corrected: CorrectedRecord) -> CorrectedRecord:
        """Compute the other forms of corrected actions again, unless they are corrected too."""
        record = corrected.record(is_cut=False)
        if any(name.startswith("action") for name in corrected.changed):
            backend = backend_of(self.resolve(entry, record).environment)
            derived = backend.derived_columns(record, partial(self._decode_alone, entry, record))
            for name in (name for name in derived if name not in corrected.changed):
                corrected.refresh(name, derived[name])
        return corrected

    def _is_sound(self, entry: Entry, record: Record) -> bool:
        from replay.pipeline.assess import assess  # imports MuJoCo

        try:
            return assess(self.decode(entry, record)).result.is_sound
        except (Unreadable, Unverifiable):
            return False

    def _sample(
        self, entry: Entry, count: int, of_folder: bool = False
    ) -> Iterator[tuple[Entry, Record]]:
        """Read a sample of the entry's dataset. It does not depend on the selected episodes."""
        # A tool's pose is only known once the dataset is resolved.
        corrections = tuple(c for c in self.changes.corrections if not isinstance(c, FromTool))
        loader = self.with_changes(self.changes.model_copy(update={"corrections": corrections}))
        is_of_files = of_folder and len(entry.peers) > 1
        total = len(entry.peers if is_of_files else entry.source)
        for index in map(int, np.unique(np.linspace(0, total - 1, count).round())):
            with suppress(Unreadable, Unverifiable):
                other = replace(entry, index=index)
                if is_of_files:
                    other = replace(entry, source=entry.peers[index], index=0)
                yield other, loader.read_corrected(other)

    def _sample_episodes(self, entry: Entry) -> Iterator[Episode]:
        for other, record in self._sample(entry, _REPLAYED_EPISODES):
            with suppress(Unreadable, Unverifiable):
                yield self.decode(other, record)


def _layout(record: Record) -> Hashable:
    """Return what the episodes of one robot have in common. ALOHA's say whether they are real."""
    return frozenset(record.columns), str(record.attributes.get("sim"))
