"""The schemas of robosuite's tasks in `envs/`, and of the rules for success."""

from typing import Annotated, Literal

from pydantic import Field

from replay.core.quantity import Quantity
from replay.core.toml_files import Table

ReleaseName = Literal["1.2", "1.3", "1.4", "1.5"]
Vector = tuple[float, float, float]


class Release(Table):
    """What differs between robosuite's releases."""

    name: ReleaseName
    composite: bool = False  # the controllers, names and observations that came with 1.5
    native_collisions: bool = False
    position_only_rotation: tuple[Vector, Vector, Vector] | None = None


class Robot(Table):
    name: str
    first_joint: str
    nominal_joints_rad: tuple[float, ...]


class Gripper(Table):
    name: str
    actuators: tuple[str, ...]
    closing_direction: tuple[float, ...]
    change_per_physics_step: float  # up to 1.4
    change_per_action: float  # from 1.5
    varies_with_mujoco: bool = False  # its sprung linkage settles elsewhere in other releases


class Stock(Table):
    """Facts about robosuite that no recording stores."""

    releases: tuple[Release, ...]
    robots: tuple[Robot, ...]
    grippers: tuple[Gripper, ...]


class FrameSpec(Table):
    type: Literal["body", "site", "geom"]
    name: str


class ObservationLayout(Table):
    """A task's own observations, from one robosuite release on."""

    since: ReleaseName = "1.2"
    object_state: tuple[str, ...] = ()
    observations: dict[str, Quantity] = {}


class Lifted(Table):
    rule: Literal["lifted"]
    object: str
    height_m: float  # of its centre, above the table


class Stacked(Table):
    rule: Literal["stacked"]
    object: str
    on: str
    height_m: float


class Region(Table):
    """A box around a body's origin, along the world's axes."""

    body: str
    low_m: Vector
    high_m: Vector


class Placed(Table):
    rule: Literal["placed"]
    regions: dict[str, Region]  # by object
    clearance_m: float  # between each object and the gripper


class Opened(Table):
    rule: Literal["opened"]
    joint: str
    angle_rad: float


class Touching(Table):
    rule: Literal["touching"]
    geoms: tuple[str, str]
    clear_of: str | None = None  # a geom that the first of the two must not touch


SuccessRule = Annotated[Lifted | Stacked | Placed | Opened | Touching, Field(discriminator="rule")]


class RobosuiteEnvironment(Table):
    """An `env.toml` for a robosuite task."""

    version: Literal[1]
    name: str
    robosuite_task: str
    aliases: tuple[str, ...] = ()  # glob patterns for other names of the same task
    model: str | None = None  # an XML file, for recordings that hold none
    arms: int = Field(default=1, ge=1)
    objects: tuple[str, ...] = ()  # free bodies, in the model's order
    parked: tuple[str, ...] = ()  # those that the task moves out of the scene
    joints: tuple[str, ...] = ()  # of articulated objects
    # What the task draws anew for each episode and only a recorded XML holds. Where its range is
    # narrow, `mean_geom_sizes_m` stands in for it.
    randomised: str | None = None
    mean_geom_sizes_m: dict[str, Vector] = {}
    frames: dict[str, FrameSpec] = {}
    layouts: tuple[ObservationLayout, ...] = ()
    success: SuccessRule | None = None

    def layout(self, release: Release) -> ObservationLayout:
        """The layouts up to `release`, each laid over those before it."""
        merged = ObservationLayout()
        for layout in sorted(self.layouts, key=lambda layout: layout.since):
            if layout.since <= release.name:
                merged = ObservationLayout(
                    object_state=layout.object_state or merged.object_state,
                    observations=merged.observations | layout.observations,
                )
        return merged
