"""What the user chose, checked once, and applied to each episode."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from replay.conventions.decode import decode_robosuite
from replay.conventions.presets import (
    convention_for,
    default_environment,
    load_convention,
    refuse_unused,
)
from replay.conventions.schema import Convention
from replay.conventions.servo_decode import decode_servo
from replay.environments.catalog import Environment, find_environment
from replay.environments.servo_schema import ServoEnvironment
from replay.episode import Episode
from replay.errors import ReplayError
from replay.readers.base import Record
from replay.readers.dataset import Entry

AnyPath = str | PathLike[str]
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
    "recorder.arm_distance_m",
    "columns.action_parts",
    "columns.images",
    "columns.stride",
    "columns.is_simulated",
)


@dataclass(frozen=True)
class Reading:
    """How to read a dataset."""

    changes: Convention
    environment: Environment | None  # the user's choice
    assets: Path | None

    @classmethod
    def of(cls, config: AnyPath | None, env: AnyPath | None, assets: AnyPath | None) -> "Reading":
        changes = load_convention(None if config is None else Path(config))
        if env is not None:
            recorder = changes.recorder.model_copy(update={"env": str(env)})
            changes = changes.model_copy(update={"recorder": recorder})
        named = changes.recorder.env
        environment = None if named is None else find_environment(named)
        if assets is not None and not Path(assets).is_dir():
            raise ReplayError(f"The assets folder {assets} does not exist.")
        return cls(changes, environment, None if assets is None else Path(assets).resolve())

    def convention(self, record: Record) -> Convention:
        return convention_for(record, self.changes, self.environment)

    def episode(self, entry: Entry, record: Record) -> Episode:
        convention = self.convention(record)
        environment = self.environment or default_environment(convention)
        episode: Episode
        if isinstance(environment, ServoEnvironment):
            refuse_unused(self.changes, _ROBOSUITE_ONLY, "joint targets")
            episode = decode_servo(record, convention, environment, self.environment is not None)
        else:
            refuse_unused(self.changes, _SERVO_ONLY, "robosuite recordings")
            episode = decode_robosuite(record, convention, self.assets)
        return replace(episode, id=entry.full_id(record.id))
