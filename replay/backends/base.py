"""The `Backend` protocol, which is all that the rest of the program knows of a simulator.

Reading a dataset must not import MuJoCo, so a backend imports its simulator in the `make_` methods.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from replay.backends.actions import ActionPart, ConvertedActions, Target
from replay.conventions.lerobot import LeRobotHint
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Floats, Ints
from replay.core.episode import Episode, Origin, Setup
from replay.core.errors import Unverifiable
from replay.formats.base import MetadataUpdate, Record

if TYPE_CHECKING:
    import mujoco

    from replay.backends.log import Log
    from replay.backends.physics.simulator import Simulator
    from replay.backends.replayer import Replayer


class Environment(Protocol):
    """A task or a robot, as an `env.toml` describes it. Each backend has its own class."""

    @property
    def name(self) -> str: ...

    @property
    def backend_name(self) -> str: ...

    @property
    def model_files(self) -> list[str]: ...

    @property
    def lerobot_hint(self) -> LeRobotHint: ...

    @property
    def gymnasium_tasks(self) -> dict[str, str | None]:
        """Return the task to register under each title, or None for the environment alone."""


@dataclass(frozen=True)
class Resolved:
    """How a dataset is read. A backend can subclass it to keep what it fitted."""

    convention: Convention
    environment: Any  # an `Environment`, or None if each episode's metadata will name one
    assumed: tuple[str, ...] = ()
    bases: Mapping[str, str] = field(default_factory=dict)  # what showed each inferred meaning

    @property
    def is_empty(self) -> bool:
        """Return whether nothing was found that could be checked."""
        return False

    @property
    def convention_to_write(self) -> Convention:
        """Return the convention that makes a later run read the dataset in the same way."""
        return self.convention

    @property
    def save_environment(self) -> Callable[[Path], None] | None:
        """Return a function that saves the environment into a folder, if it was fitted."""
        return None


class VisualScene(NamedTuple):
    """A model with its meshes, textures and lights."""

    model: "mujoco.MjModel"
    geom_groups: tuple[int, ...]  # to draw
    azimuth_deg: float  # of a camera that faces the robots
    has_own_sky: bool = True


class TaskSimulation(NamedTuple):
    """A task without a recording, for the gymnasium environments."""

    setup: Setup
    simulator: "Simulator"
    reset: Callable[[np.random.Generator], None]


class MetadataEdit(NamedTuple):
    """How a corrected copy can state a convention's rate and controller in its own metadata."""

    restate: MetadataUpdate
    unstatable_keys: set[str]  # of `[controller]`, which have to stay in a convention file


class Backend(Protocol):
    """One way to replay actions. Subclass it, so as to inherit the optional methods at its end.

    Each method gets the backend's own classes of environment, `Resolved` and setup.
    """

    name: str  # which its environments and setups give as `backend_name`
    recordings: str  # what it replays, for messages. Backends with the same text share presets.
    base_preset: str | None = None  # it takes this preset and its heirs, where they name no `env`
    unused_settings: tuple[str, ...] = ()  # the convention's keys that it would ignore
    upside_down_note: str = ""  # why its recorder's frames are often stored upside down

    def parse_environment(self, data: dict[str, Any], file: Path) -> Environment | None:
        """Validate the table of an `env.toml`, or return None if it is for another backend."""

    def decode(
        self, record: Record, resolved: Any, changes: Convention, assets: Path | None
    ) -> Episode[Any]:
        """Turn a corrected record into an episode. `changes` holds what the user stated."""

    def describe(self, episode: Episode[Any]) -> dict[str, str]:
        """Return the lines that `replay inspect` shows about the episode's setup."""

    def action_origins(self, episode: Episode[Any], column: str) -> list[tuple[str, Origin]]:
        """Return where each part of the actions is stored, with its kind of quantity."""

    def make_log(self, episode: Episode[Any]) -> "Log":
        """Tie the episode's log to a model, without a look at the actions."""

    def make_replayer(self, episode: Episode[Any]) -> "Replayer": ...

    def make_visual_scene(self, setup: Any) -> VisualScene: ...

    def make_task_simulation(self, environment: Any, task: str | None) -> TaskSimulation: ...

    def can_simulate(
        self, sample: Sequence[Record], convention: Convention, environment: Any, is_chosen: bool
    ) -> bool:
        """Return whether its physics can stand for the recorder's. If not, the robot is fitted."""
        return True

    def resolve(
        self, sample: Sequence[Record], convention: Convention, environment: Any
    ) -> Resolved:
        """Decide once what a dataset leaves unsaid. Without a `sample`, episodes stand alone."""
        return Resolved(convention, environment)

    def action_parts(self, episode: Episode[Any], columns: Columns) -> list[ActionPart]:
        """Return how stored actions become the simulator's, so that a policy can give them."""
        raise Unverifiable(f"No policy can be run on {self.recordings}.")

    def convert(
        self, episode: Episode[Any], record: Record, columns: Columns, target: Target
    ) -> ConvertedActions:
        """Return the actions in another form, or raise `Unverifiable` with the reason why not."""
        raise Unverifiable(f"The actions of {self.recordings} cannot be converted.")

    def converted_setup(self, original: Any, converted: Any, rows: Ints) -> Setup:
        """Return an original's setup, with what `rows` of a converted copy state of its actions."""
        setup: Setup = original
        return setup

    def has_same_actions(self, first: Episode[Any], second: Episode[Any]) -> bool:
        """Return whether two episodes' actions mean the same, so that they can be compared."""
        controllers = {self.describe(episode).get("controller") for episode in (first, second)}
        return first.actions.shape == second.actions.shape and len(controllers) == 1

    def effective_actions(self, episode: Episode[Any]) -> Floats:
        """Return the actions without what has no effect, such as values that get clipped."""
        return episode.actions

    def derived_columns(self, record: Record, decode: Callable[[], Any]) -> dict[str, Floats]:
        """Return new values for the columns that a record's recorder computes from its actions."""
        return {}

    def metadata_edit(self, setup: Any, changes: Convention) -> MetadataEdit | None:
        return None

    def possible_scenes(self, setup: Any) -> Mapping[str, Setup]:
        """Return the setup with each known task's objects, if the log does not say which it had."""
        return {}
