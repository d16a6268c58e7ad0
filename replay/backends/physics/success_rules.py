"""The rules for a task's success, as an `env.toml` states them."""

from typing import Annotated, Literal

from pydantic import Field

from replay.core.placement import Vector
from replay.core.toml_files import Table


class Lifted(Table):
    """An object is above a height."""

    rule: Literal["lifted"]
    object: str
    height_m: float  # of its centre, above the table


class Stacked(Table):
    """An object is above a height, touches the object `on`, and is not gripped."""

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
    """Every object is inside its region, and away from the grippers."""

    rule: Literal["placed"]
    regions: dict[str, Region]  # by object
    clearance_m: float  # between each object and the gripper


class Opened(Table):
    """A joint, such as a door's hinge, is past an angle."""

    rule: Literal["opened"]
    joint: str
    angle_rad: float


class Touching(Table):
    """Two geoms are in contact."""

    rule: Literal["touching"]
    geoms: tuple[str, str]
    clear_of: str | None = None  # a geom that the first of the two must not touch


SuccessRule = Annotated[Lifted | Stacked | Placed | Opened | Touching, Field(discriminator="rule")]
