"""What the user chose, checked once, and applied to each episode."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from replay.backends.environments import Environment, find_environment
from replay.backends.physics.model_caches import forget_models
from replay.backends.robosuite.decode import decode_robosuite
from replay.backends.servo.decode import decode_servo
from replay.backends.servo.environment import ServoEnvironment
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import WHERE_MISMATCHED, FromTool
from replay.conventions.presets import convention_for, load_convention, refuse_unused
from replay.conventions.schema import Convention
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unreadable, Unverifiable, naming
from replay.core.poses import Poses
from replay.formats.base import Record, Source
from replay.formats.dataset import Entry
from replay.pipeline.resolve import Resolved, check_described, named_robot, resolve

AnyPath = str | PathLike[str]
_SAMPLE_EPISODES = 12
_ROBOSUITE_ONLY = (
    "controller",
    "recorder.robots",
    "recorder.robosuite",
    "columns.states",
    "columns.next_observations",
    "columns.object_state",
    "columns.rewards",
)
_SERVO_ONLY = (
    "objects",
    "actions",
    "servo",
    "poses.frame",
    "poses.drive_arms",
    "recorder.arm_distance_m",
    "columns.action_parts",
    "columns.images",
    "columns.cameras",
    "columns.stride",
    "columns.is_simulated",
)


@dataclass(frozen=True)
class Loader:
    """How to read a dataset."""

    changes: Convention
    environment: Environment | None  # the user's choice
    assets: Path | None
    by_dataset: dict[Path, Resolved] = field(default_factory=dict)  # where decided for the whole

    @classmethod
    def of(cls, config: AnyPath | None, env: AnyPath | None, assets: AnyPath | None) -> "Loader":
        changes = load_convention(None if config is None else Path(config))
        given = {"env": env, "assets": assets}
        changes = changes.with_recorder(**{k: str(v) for k, v in given.items() if v is not None})
        assets = changes.recorder.assets
        named = changes.recorder.env
        environment = None if named is None else find_environment(named)
        if assets is not None and not Path(assets).is_dir():
            raise ReplayError(f"The assets folder {assets} does not exist.")
        if assets is not None or (named is not None and Path(named).exists()):
            forget_models()
        return cls(changes, environment, None if assets is None else Path(assets).resolve())

    def resolved(self, source: Source, record: Record) -> Resolved:
        if not source.has_shared_reading:
            convention = convention_for(record, self.changes, self.environment)
            return Resolved(convention, self.environment or named_robot(convention))
        check_described(record)
        if source.path not in self.by_dataset:
            sample = self._sample(source)
            self.by_dataset[source.path] = resolve(sample, record, self.changes, self.environment)
        return self.by_dataset[source.path]

    def prepare(self, entries: list[Entry]) -> None:
        """Before the work is shared out, or every worker would fit the same robot."""
        for entry in entries:
            if entry.source.has_shared_reading and entry.source.path not in self.by_dataset:
                with suppress(Exception):  # the episode's own run reports it
                    self.resolved(entry.source, self.stored(entry).record())

    def stored(self, entry: Entry) -> CorrectedRecord:
        """With the corrections that need no replay to be chosen."""
        return self._corrected(entry, entry.source.read(entry.index), is_mismatched=False)

    def sheet(self, entry: Entry, record: Record) -> CorrectedRecord:
        """The record with every correction that applies to it."""
        sheet = self._corrected(entry, record, is_mismatched=False)
        is_open = any(own.episodes == WHERE_MISMATCHED for own in self.changes.corrections)
        if is_open and not self._passes(entry, sheet.record()):
            return self._corrected(entry, record, is_mismatched=True)
        return sheet

    def _passes(self, entry: Entry, record: Record) -> bool:
        from replay.pipeline.assess import assess  # brings in MuJoCo

        try:
            return assess(self.decode(entry, record)).result.verdict in ("reproduced", "drifted")
        except (Unreadable, Unverifiable):
            return False

    def _corrected(self, entry: Entry, record: Record, is_mismatched: bool) -> CorrectedRecord:
        sheet = CorrectedRecord(record, partial(self._tool_poses, entry))
        full_id = entry.full_id(record.id)
        for correction in self.changes.corrections:
            chosen = correction.episodes
            if isinstance(chosen, str):
                applies = chosen != WHERE_MISMATCHED or is_mismatched
            else:
                applies = full_id in chosen or record.id in chosen
            if applies:
                correction.apply(sheet)
        return sheet

    def _tool_poses(self, entry: Entry, record: Record, frame: str, is_observed: bool) -> Poses:
        from replay.pipeline.tool_poses import tool_poses  # brings in MuJoCo

        return tool_poses(self.decode(entry, record), frame, is_observed)

    def episode(self, entry: Entry, record: Record) -> Episode:
        if not self.changes.corrections:
            return self.decode(entry, record)
        sheet = self.sheet(entry, record)
        episode = self.decode(entry, sheet.record())
        return replace(
            episode, assumed=(*sheet.summary(), *episode.assumed), first_row=sheet.lost_first
        )

    def decode(self, entry: Entry, record: Record) -> Episode:
        """Of a record that needs no correction, or has had it."""
        with naming(record.file):
            episode = self._decode(entry, record)
        links = [f"{link}: it is a link, which is not followed" for link in record.links]
        return replace(episode, file=record.file, unchecked=(*episode.unchecked, *links))

    def _decode(self, entry: Entry, record: Record) -> Episode:
        resolved = self.resolved(entry.source, record)
        convention, environment = resolved.convention, resolved.environment
        episode: Episode
        if isinstance(environment, ServoEnvironment):
            refuse_unused(self.changes, _ROBOSUITE_ONLY, "joint targets")
            is_chosen = self.environment is not None
            episode = decode_servo(record, convention, environment, is_chosen, resolved.with_joints)
            fitted = replace(
                episode.setup, chains=resolved.chains, why_no_model=resolved.why_no_model
            )
            episode = replace(episode, setup=fitted)
        else:
            refuse_unused(self.changes, _SERVO_ONLY, "robosuite recordings")
            episode = decode_robosuite(record, convention, self.assets)
        assumed = (*resolved.assumed, *episode.assumed)
        return replace(episode, id=entry.full_id(record.id), assumed=assumed)

    def _sample(self, source: Source) -> list[Record]:
        """The same whichever episodes were selected, so that no verdict depends on that."""
        records = []
        # A correction may ask for a tool's pose, and that must not come back here.
        plain = [own for own in self.changes.corrections if not isinstance(own, FromTool)]
        loader = self.with_changes(self.changes.model_copy(update={"corrections": tuple(plain)}))
        for index in np.unique(np.linspace(0, len(source) - 1, _SAMPLE_EPISODES).round()):
            with suppress(Unreadable, Unverifiable):
                records.append(loader.stored(Entry(0, source, int(index), "")).record())
        return records

    def with_changes(self, changes: Convention) -> "Loader":
        return Loader(changes, self.environment, self.assets)
