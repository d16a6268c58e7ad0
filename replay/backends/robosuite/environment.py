"""The schemas of robosuite's tasks in `envs/`, and of the facts about its releases."""

from typing import Literal

from pydantic import Field

from replay.backends.physics.success_rules import SuccessRule
from replay.conventions.lerobot import ROBOSUITE_PRESET, LeRobotHint
from replay.conventions.schema import ReleaseName
from replay.core.placement import Vector
from replay.core.quantity import Quantity
from replay.core.toml_files import Table

UNNAMED = "unnamed"  # a task or a robot that the recording does not name


class Release(Table):
    """What differs between robosuite's releases."""

    name: ReleaseName
    composite: bool = False  # has the controllers, names and observations that came with 1.5
    native_collisions: bool = False  # runs on a MuJoCo that has its own convex collision routine
    # The fixed rotation goal of a position-only controller, up to 1.4.
    position_only_rotation: tuple[Vector, Vector, Vector] | None = None


class Robot(Table):
    """A robot, recognised by the name of its first joint."""

    name: str
    first_joint: str
    nominal_joints_rad: tuple[float, ...]  # its default rest pose


class Gripper(Table):
    """A gripper, recognised by the names of its actuators."""

    name: str
    actuators: tuple[str, ...]
    closing_direction: tuple[float, ...]
    change_per_physics_step: float  # up to 1.4
    change_per_action: float  # from 1.5
    # its sprung linkage settles differently in each MuJoCo release
    varies_with_mujoco: bool = False


class RobosuiteFacts(Table):
    """Facts about robosuite that no recording stores."""

    releases: tuple[Release, ...]
    robots: tuple[Robot, ...]
    grippers: tuple[Gripper, ...]


class FrameSpec(Table):
    """The element of the model that defines a named frame."""

    type: Literal["body", "site", "geom"]
    name: str


class ObservationLayout(Table):
    """A task's observations, from one robosuite release on."""

    since: ReleaseName = "1.2"
    object_state: tuple[str, ...] = ()
    observations: dict[str, Quantity] = {}


class RobosuiteEnvironment(Table):
    """An `env.toml` for a robosuite task."""

    version: Literal[1]
    name: str
    robosuite_task: str
    aliases: tuple[str, ...] = ()  # glob patterns for other names of the same task
    is_stock_task: bool = True  # whether robosuite can build its scene
    # The Panda's rest pose if it is not robosuite's, and where its base stands in the scenes.
    panda_rest_rad: tuple[float, float, float, float, float, float, float] | None = None
    panda_bases_m: tuple[Vector, ...] = ()
    model: str | None = None  # an XML file, for recordings that hold none
    arms: int = Field(default=1, ge=1)
    objects: tuple[str, ...] = ()  # free bodies, in the model's order
    parked: tuple[str, ...] = ()  # the objects that the task moves out of the scene
    joints: tuple[str, ...] = ()  # of articulated objects
    # What the task randomises in each episode, and only a recorded XML holds. If its range is
    # narrow, `mean_geom_sizes_m` is used instead.
    randomised: str | None = None
    mean_geom_sizes_m: dict[str, Vector] = {}
    frames: dict[str, FrameSpec] = {}
    layouts: tuple[ObservationLayout, ...] = ()
    success: SuccessRule | None = None

    @property
    def backend_name(self) -> str:
        return "robosuite"

    @property
    def model_files(self) -> list[str]:
        return [self.model] if self.model else []

    @property
    def lerobot_hint(self) -> LeRobotHint:
        return LeRobotHint(ROBOSUITE_PRESET)

    @property
    def gymnasium_tasks(self) -> dict[str, str | None]:
        return {self.robosuite_task: None} if self.is_stock_task else {}

    def layout(self, release: Release) -> ObservationLayout:
        """Merge the layouts up to `release`. Later ones override earlier ones."""
        merged = ObservationLayout()
        for layout in sorted(self.layouts, key=lambda layout: layout.since):
            if layout.since <= release.name:
                merged = ObservationLayout(
                    object_state=layout.object_state or merged.object_state,
                    observations=merged.observations | layout.observations,
                )
        return merged
