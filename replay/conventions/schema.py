"""The schema that presets and users' convention files share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from replay.conventions.corrections import AnyCorrection, parse_correction
from replay.conventions.rotations import PoseRules
from replay.core.placement import Placement
from replay.core.quantity import Quantity
from replay.core.tolerances import Tolerances
from replay.core.toml_files import Table

ReleaseName = Literal["1.2", "1.3", "1.4", "1.5"]  # of robosuite


class Columns(Table):
    """The names of the dataset's columns. Only `actions` has to exist."""

    actions: str = "actions"
    states: str = ""
    observations: str = ""  # the group that holds them; empty for the top level
    next_observations: str = ""
    rewards: str = ""
    success: str = ""
    padding: str = ""  # true on a last row whose action was never played
    quaternion_order: Literal["xyzw", "wxyz"] = "wxyz"
    # observations that pack the task's observations into one vector
    object_state: tuple[str, ...] = ()
    # Joined side by side: slices in the order of robosuite's controller, or joint targets that
    # have no column `actions`.
    action_parts: tuple[str, ...] = ()
    # These four apply to robosuite only.
    gripper_is_opening: bool = False  # the last action is 1 to open and 0 to close
    observations_from_second_run: bool = False  # of the same actions, so they may leave the states
    first_state_may_be_early: bool = False  # it precedes idle steps, as its clock then shows
    idle_actions_filtered: bool = False  # so each gap in the states' clock stands for idle steps
    # The rest apply to joint targets only.
    images: tuple[str, ...] = ()  # patterns with {camera}
    cameras: dict[str, str] = {}  # or the column of each camera, by name
    stride: str = ""  # an attribute: the number of physics steps between two rows
    is_simulated: str = ""  # an attribute that is false for a real robot
    chunk_length: PositiveInt = 1  # how many consecutive actions each row of `actions` holds


class Recorder(Table):
    """Settings of the simulator that recorded the dataset. They override its metadata."""

    env: str | None = None
    assets: str | None = None
    robots: tuple[str, ...] | None = None
    robosuite: ReleaseName | None = None
    rate_hz: PositiveFloat | None = None
    arm_distance_m: PositiveFloat | None = None

    @field_validator("robots", mode="before")
    @classmethod
    def _allow_one_name(cls, robots: Any) -> Any:
        return [robots] if isinstance(robots, str) else robots

    @field_validator("robosuite", mode="before")
    @classmethod
    def _major_and_minor(cls, release: Any) -> str:
        return ".".join(str(release).split(".")[:2])


class Controller(Table):
    """Overrides for every arm's controller, by the names that robosuite 1.5 gives them."""

    type: str | None = None
    input_type: Literal["delta", "absolute"] | None = None
    input_ref_frame: Literal["world", "base"] | None = None
    input_min: float | tuple[float, ...] | None = None
    input_max: float | tuple[float, ...] | None = None
    output_min: float | tuple[float, ...] | None = None
    output_max: float | tuple[float, ...] | None = None
    kp: NonNegativeFloat | tuple[NonNegativeFloat, ...] | None = None
    damping_ratio: NonNegativeFloat | tuple[NonNegativeFloat, ...] | None = None
    uncouple_pos_ori: bool | None = None


class ServoChanges(Table):
    """Overrides for the environment's servos."""

    stiffness: PositiveFloat = 1.0  # of the arms' servos, as a multiple of the environment's


class Convention(Table):
    """A convention file or a preset: how to read a dataset's columns."""

    version: Literal[1]
    preset: str | None = None  # the preset that this file changes; by default the one that fits
    columns: Columns = Columns()
    observations: dict[str, Quantity] = {}
    # The parts of the action, if `columns.actions` cannot be used as it is.
    actions: dict[str, Quantity] = {}
    poses: PoseRules = PoseRules()
    recorder: Recorder = Recorder()
    controller: Controller = Controller()
    servo: ServoChanges = ServoChanges()
    tolerances: Tolerances = Tolerances()
    objects: dict[str, Placement] = {}  # the start poses of objects that are not logged
    # These are applied in order, before anything else is read.
    corrections: tuple[Annotated[AnyCorrection, BeforeValidator(parse_correction)], ...] = ()

    @field_validator("corrections", mode="before")
    @classmethod
    def _check_is_list(cls, corrections: Any) -> Any:
        if isinstance(corrections, dict):
            raise ValueError("write [[corrections]], in double brackets, above each one")
        return corrections

    def with_recorder(self, **changes: Any) -> "Convention":
        return self.model_copy(update={"recorder": self.recorder.model_copy(update=changes)})
