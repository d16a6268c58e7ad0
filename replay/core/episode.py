"""An episode in canonical form: metres, radians, wxyz quaternions, `actions[t]` at row `t`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from replay.core.arrays import Flags, Floats, Image, Ints
from replay.core.check_inputs import RedundantColumn
from replay.core.errors import ReplayError, choices_hint
from replay.core.findings import Finding, ValueWarning
from replay.core.pinhole import Pinhole
from replay.core.quantity import Quantity
from replay.core.sample import EpisodeSample
from replay.core.tolerances import Tolerances

# No column is trusted beyond this precision, because TFDS stores even float64 features as float32.
FLOAT32_PRECISION = 2.0**-23


@dataclass(frozen=True)
class Origin:
    """The slice of a stored column that a signal comes from, and how it is stored there."""

    column: str
    start: int
    stop: int
    encoding: str | None = None  # for a rotation
    scale: float = 1.0
    lead_rows: int = 0  # stored row `t` holds the signal's row `t + lead_rows`

    def part(self, start: int, width: int) -> "Origin":
        return replace(self, start=self.start + start, stop=self.start + start + width)


@dataclass(frozen=True)
class Signal:
    """A logged column, or a part of one, and what it measures."""

    name: str
    quantity: Quantity
    values: Floats  # (rows, width); NaN on a row that the column does not describe
    precision: float = FLOAT32_PRECISION  # the relative precision of the stored numbers
    was_delta: bool = False
    origin: Origin | None = None  # None if the signal is computed from several stored values
    was_velocity: bool = False
    is_guessed: bool = False  # only the form of its name suggests the quantity
    # For a signal that is stored in pieces, the origin of each index, or None where it is missing.
    origins: tuple[Origin | None, ...] = ()

    def origin_of(self, index: int) -> Origin | None:
        """Return where one index of the signal is stored."""
        if self.origins:
            return self.origins[index] if index < len(self.origins) else None
        return self.origin and self.origin.part(index, 1)

    def part(self, span: slice) -> "Signal":
        """Return the signal narrowed to a slice of its width."""
        values = self.values[:, span]
        origin = self.origin and self.origin.part(span.start, values.shape[1])
        return replace(self, values=values, origin=origin, origins=self.origins[span])


class InvalidColumn(NamedTuple):
    """A column that should hold numbers, rotations or rigid transforms, and does not."""

    name: str
    expected: str
    first_row: int


class ActionChunks(NamedTuple):
    """A column whose rows each hold that row's action and those of the following rows."""

    name: str
    values: Floats  # (rows, actions in a chunk, width)
    are_deltas: bool  # then each chunk may count from its own first state


class ArmPath(NamedTuple):
    """The logged position of an arm's tool, or its logged joints."""

    arm: str
    signal: Signal
    is_driven: Flags | bool = False  # by step, where a simulated arm is commanded to move
    actions_follow_it: bool = False  # they are taken from the log, so they jump when it does
    is_evenly_spaced: bool = True  # else a row follows each action, however long that took
    may_start_with_jump: bool = False  # a simulated arm's first target can be anywhere


@dataclass(frozen=True)
class ModelFreeInputs:
    """The parts of a log that can be compared with each other without any model."""

    signals: tuple[Signal, ...] = ()
    # The parts of the actions, each under the quantity that would measure its effect.
    commands: Mapping[Quantity, Signal] = field(default_factory=dict)
    unsimulated: tuple[Signal, ...] = ()  # no replay shows whether these follow their commands
    invalid_columns: tuple[InvalidColumn, ...] = ()
    chunks: ActionChunks | None = None
    paths: tuple[ArmPath, ...] = ()
    action_copies: tuple[RedundantColumn, ...] = ()


class Setup(Protocol):
    """What is known or assumed of the robot and the scene. Each backend has its own class."""

    @property
    def backend_name(self) -> str: ...

    @property
    def environment(self) -> Any: ...

    @property
    def environment_name(self) -> str | None: ...

    @property
    def robot_name(self) -> str | None: ...

    @property
    def rate_hz(self) -> float: ...

    @property
    def usual_rate_hz(self) -> float:
        """Return the rate that this robot is normally recorded at."""


AnySetup = TypeVar("AnySetup", bound=Setup, covariant=True)


@dataclass(frozen=True, eq=False)
class Episode(Generic[AnySetup]):
    """One recorded episode. It has as many rows as actions, or one more.

    `id`, `actions`, `cameras` and `image` are public; the other fields may change.
    """

    id: str
    actions: Floats = field(repr=False)  # (steps, width)
    setup: AnySetup = field(repr=False)
    signals: tuple[Signal, ...] = field(repr=False)
    states: Floats | None = field(repr=False)  # (rows, time + qpos + qvel)
    tolerances: Tolerances = field(repr=False)
    states_precision: float = field(repr=False)  # the relative precision of the stored states
    success: bool | None = field(repr=False)  # as logged
    assumed: tuple[str, ...] = field(repr=False)  # what was inferred, as lines of the report
    unchecked: tuple[str, ...] = field(repr=False)  # what is not compared, likewise
    image_loaders: Mapping[str, Callable[[int], Image]] = field(repr=False)
    first_row: int = field(default=0, repr=False)  # the index of row 0 among the stored rows
    model_free: ModelFreeInputs = field(default=ModelFreeInputs(), repr=False)
    # The pipeline fills these two from `model_free`.
    consistency_errors: tuple[Finding, ...] = field(default=(), repr=False)
    warnings: tuple[ValueWarning, ...] = field(default=(), repr=False)
    other_columns: tuple[str, ...] = field(default=(), repr=False)  # or slices, of no known meaning
    absolute_actions: Floats | None = field(default=None, repr=False)  # if stored beside deltas
    actions_precision: float = field(default=0.0, repr=False)  # as that of a state that they move
    calibrations: Mapping[str, Pinhole] = field(default_factory=dict, repr=False)  # by camera
    file: Path | None = field(default=None, repr=False)  # for messages
    stated_rate_hz: float | None = field(default=None, repr=False)  # if it is not the setup's
    # The lines of `assumed` that say how the stored actions are read.
    action_notes: tuple[str, ...] = field(default=(), repr=False)
    is_corrected: bool = field(default=False, repr=False)  # a convention changed its columns
    source_id: str | None = field(default=None, repr=False)  # of its original, with --source
    sample: EpisodeSample = field(default_factory=EpisodeSample, repr=False)  # of its dataset

    def __deepcopy__(self, memo: dict[int, Any]) -> "Episode[AnySetup]":
        return self  # it never changes, and gymnasium copies the arguments of each environment

    @property
    def cameras(self) -> list[str]:
        return list(self.image_loaders)

    @property
    def rows(self) -> int:
        tables = [self.states] if self.states is not None else [s.values for s in self.signals]
        return len(tables[0] if tables else self.actions)

    def rows_at(self, rows: Ints) -> "Episode[AnySetup]":
        """Return the episode with only some of its rows, and the actions taken at them."""
        steps, absolute = rows[rows < len(self.actions)], self.absolute_actions
        return replace(
            self,
            actions=self.actions[steps],
            absolute_actions=None if absolute is None else absolute[steps],
            signals=tuple(replace(signal, values=signal.values[rows]) for signal in self.signals),
            states=None if self.states is None else self.states[rows],
        )

    def image(self, camera: str, row: int) -> Image:
        """Decode one logged frame."""
        if camera not in self.image_loaders:
            hint = choices_hint(camera, self.cameras) if self.cameras else "It has none."
            raise ReplayError(f"{self.id} has no camera '{camera}'. {hint}")
        return self.image_loaders[camera](row)


def unchecked_images_note(cameras: Iterable[str]) -> str:
    """Return the entry for `unchecked` that stays until the diagnosis has checked the frames."""
    return f"images ({', '.join(cameras)})"
