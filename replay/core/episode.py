"""An episode in canonical form: metres, radians, wxyz, `actions[t]` taken at row `t`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from replay.backends.fitted.chain import Chain
from replay.backends.robosuite.environment import Release, RobosuiteEnvironment
from replay.backends.servo.environment import Placement, ServoEnvironment, Task
from replay.core.arrays import Floats, Image
from replay.core.errors import ReplayError, choices_hint
from replay.core.findings import Finding
from replay.core.pinhole import Pinhole
from replay.core.quantity import Quantity
from replay.core.tolerances import Tolerances

# Nothing counts as finer: TFDS stores its float64 features with this precision.
FLOAT32_PRECISION = 2.0**-23


@dataclass(frozen=True)
class Origin:
    """Where a signal stands in its record, and how it is stored there."""

    column: str
    start: int
    stop: int
    encoding: str | None = None  # of a rotation
    scale: float = 1.0
    lead_rows: int = 0  # by which a stored row is ahead of the signal's

    def part(self, start: int, width: int) -> "Origin":
        return replace(self, start=self.start + start, stop=self.start + start + width)


@dataclass(frozen=True)
class Signal:
    """A logged column, or a part of one, and what it measures."""

    name: str
    quantity: Quantity
    values: Floats  # (rows, width)
    precision: float = FLOAT32_PRECISION  # relative, of the stored numbers
    was_delta: bool = False
    origin: Origin | None = None  # none for what is computed from several

    def part(self, own: slice) -> "Signal":
        values = self.values[:, own]
        origin = self.origin and self.origin.part(own.start, values.shape[1])
        return replace(self, values=values, origin=origin)


@dataclass(frozen=True)
class RobosuiteSetup:
    """What is known or assumed of the simulator that made a recording."""

    environment: RobosuiteEnvironment
    release: Release  # whose names and observation layout the file has
    action_releases: tuple[Release, ...]  # whose action semantics it may have, likeliest first
    rate_hz: float
    robots: tuple[str, ...]
    # For each robot, a composite controller config in the vocabulary of robosuite 1.5.
    controllers: tuple[dict[str, Any], ...]
    controller_is_stated: bool = True
    task_kwargs: dict[str, Any] = field(default_factory=dict)
    model_xml: str | None = None
    asset_dirs: tuple[Path, ...] = ()


@dataclass(frozen=True)
class ServoSetup:
    """What is known or assumed of the robot and the scene behind a recording of joint targets."""

    environment: ServoEnvironment
    rate_hz: float
    task: Task | None = None
    objects: frozenset[str] = frozenset()  # whose start is known; the others leave the scene
    object_starts: Mapping[str, Placement] = field(default_factory=dict)  # where not logged
    arm_distance_m: float | None = None
    stiffness: float = 1.0  # as a multiple of the environment's
    robot_is_assumed: bool = False  # neither the user nor the file names it
    is_real_robot: bool = False
    pose_frame: str = "world"  # of the tools
    is_driven_by_poses: bool = False
    # The parts of the actions, each by the quantity that would measure its effect.
    commands: Mapping[Quantity, Signal] = field(default_factory=dict)
    copies: frozenset[Quantity] = frozenset()  # whose command is the next logged row
    lags_steps: Mapping[str, int] = field(default_factory=dict)  # of what follows its commands
    chains: Mapping[str, Chain] = field(default_factory=dict)  # by arm, where just fitted
    why_no_model: str | None = None


Setup = RobosuiteSetup | ServoSetup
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
    states_precision: float = field(repr=False)
    success: bool | None = field(repr=False)  # as the log has it
    assumed: tuple[str, ...] = field(repr=False)
    unchecked: tuple[str, ...] = field(repr=False)
    image_loaders: Mapping[str, Callable[[int], Image]] = field(repr=False)
    first_row: int = field(default=0, repr=False)  # among the stored ones
    flaws: tuple[Finding, ...] = field(default=(), repr=False)  # that show without a model
    calibrations: Mapping[str, Pinhole] = field(default_factory=dict, repr=False)  # by camera
    file: Path | None = field(default=None, repr=False)  # for messages

    @property
    def cameras(self) -> list[str]:
        return list(self.image_loaders)

    def image(self, camera: str, row: int) -> Image:
        """Decode one logged frame."""
        if camera not in self.image_loaders:
            hint = choices_hint(camera, self.cameras) if self.cameras else "It has none."
            raise ReplayError(f"{self.id} has no camera '{camera}'. {hint}")
        return self.image_loaders[camera](row)
