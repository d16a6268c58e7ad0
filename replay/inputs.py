"""What the user chose, checked once, and applied to each episode."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from replay.conventions.decode import decode_episode
from replay.conventions.presets import convention_for, load_convention
from replay.conventions.schema import Convention
from replay.environments.catalog import find_environment
from replay.episode import Episode
from replay.errors import ReplayError
from replay.readers.base import Record
from replay.readers.dataset import Entry

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Reading:
    """How to read a dataset."""

    changes: Convention
    assets: Path | None

    @classmethod
    def of(cls, config: AnyPath | None, env: AnyPath | None, assets: AnyPath | None) -> "Reading":
        changes = load_convention(None if config is None else Path(config))
        if env is not None:
            recorder = changes.recorder.model_copy(update={"env": str(env)})
            changes = changes.model_copy(update={"recorder": recorder})
        if changes.recorder.env is not None:
            find_environment(changes.recorder.env)  # fail now, and not once for each episode
        if assets is not None and not Path(assets).is_dir():
            raise ReplayError(f"The assets folder {assets} does not exist.")
        return cls(changes, None if assets is None else Path(assets).resolve())

    def episode(self, entry: Entry, record: Record) -> Episode:
        episode = decode_episode(record, convention_for(record, self.changes), self.assets)
        return replace(episode, id=entry.full_id(record.id))
