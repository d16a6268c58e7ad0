"""The schema of an `env.toml` for arms that are driven by joint targets."""

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from replay.backends.physics.success_rules import SuccessRule
from replay.conventions.lerobot import LeRobotHint
from replay.core.errors import UnexpectedShape
from replay.core.placement import Placement, Vector
from replay.core.tolerances import Tolerances
from replay.core.toml_files import Table

ROBOTWIN_ROBOT = "aloha-agilex"  # the shipped one


class ToolMount(Placement):
    """The tool frame, as a pose in one of the model's bodies."""

    body: str


class FitQuality(Table):
    """How well a fitted chain matches its dataset, and over what range."""

    noise_mm: NonNegativeFloat = 0  # the median error on rows that were held out of the fit
    pose_lag_s: float = 0  # how long before the joints the poses are sampled
    seen: tuple[tuple[float, float], ...] = ()  # the range of each joint, and then of the lift


class ArmSpec(Table):
    """An `[arms.<name>]` table."""

    joints: tuple[str, ...] = Field(min_length=1)  # in the action's order
    tool: ToolMount
    grasp_m: Vector = (0, 0, 0)  # between the fingertips, in the tool's frame
    # Each finger joint's target when closed and when open. A log measures the first.
    fingers: dict[str, tuple[float, float]] = {}
    camera: str | None = None  # an MJCF camera, or a link that looks along x with z up
    base: Placement | None = None  # if the model is a single arm, where this arm's copy stands
    home_rad: tuple[float, ...] | None = None
    fit: FitQuality = FitQuality()  # only for an environment without dynamics

    @model_validator(mode="after")
    def _check_consistency(self) -> "ArmSpec":
        if self.home_rad is not None and len(self.home_rad) != len(self.joints):
            raise ValueError(
                f"home_rad has {len(self.home_rad)} values for {len(self.joints)} joints"
            )
        if self.fit.seen and len(self.fit.seen) != len(self.joints) + 1:
            raise ValueError("fit.seen needs a range for each joint, and one for the lift")
        for name, (closed, opened) in self.fingers.items():
            if closed == opened:
                raise ValueError(f"the finger {name} has the same target closed and open")
        return self

    @property
    def action_width(self) -> int:
        return len(self.joints) + (1 if self.fingers else 0)


class Servo(Table):
    """The servos' gains and interpolation. Without `kp`, the model's own actuators are used."""

    kp: PositiveFloat | None = None
    kv: NonNegativeFloat | None = None
    gripper_kp: PositiveFloat | None = None
    gripper_kv: NonNegativeFloat | None = None
    interpolation: Literal["hold", "linear"] = "hold"
    velocity_feedforward: bool = False
    gravity_compensation: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> "Servo":
        if (self.kp is None) != (self.kv is None):
            raise ValueError("state both kp and kv, or neither")
        if self.kp is None and (self.gripper_kp is None) != (self.gripper_kv is None):
            raise ValueError("state both gripper_kp and gripper_kv, or neither")
        if self.velocity_feedforward and self.interpolation == "hold":
            raise ValueError('velocity_feedforward needs interpolation = "linear"')
        return self


class Friction(Table):
    """A bound on the recorder's joint friction. It widens thresholds and is not simulated."""

    nm: NonNegativeFloat = 0
    nm_per_n: NonNegativeFloat = 0  # per newton of weight that the joint carries


class MobileBase(Table):
    """A planar base that is commanded by its twist."""

    joints: tuple[str, str, str]  # two slides along the world's x and y, and then the yaw hinge
    response_s: PositiveFloat = 0.05  # the time constant of its velocity servo


class TaskObject(Table):
    body: str
    start_range_m: tuple[Vector, Vector] | None = None  # for the gymnasium environment's reset


class Task(Table):
    """A `[tasks.<name>]` table: the objects of a scene, and its success rule."""

    model: str | None = None
    objects: dict[str, TaskObject]  # in the order of a packed column
    success: SuccessRule | None = None


class ServoEnvironment(Table):
    """An `env.toml` for a robot that is driven by joint targets."""

    version: Literal[1]
    name: str
    model: str  # a URDF or MJCF file
    base: Placement | None = None  # where the whole model stands
    rate_hz: PositiveFloat
    timestep_s: PositiveFloat | None = None
    # Only a recording made in MuJoCo on this same model can be expected to match to rounding.
    recorded_in: Literal["mujoco", "other"] = "other"
    servo: Servo = Servo()
    friction: Friction = Friction()
    arms: dict[str, ArmSpec] = Field(min_length=1)  # in the action's order
    mobile_base: MobileBase | None = None  # its twist follows the arms in the action
    lift: str | None = None  # a sliding joint, whose target comes last
    has_dynamics: bool = True  # false for a fitted chain, whose masses and gains are made up
    # Other closed targets of the first finger that recorders have used. The first steps decide.
    other_closed_targets: tuple[float, ...] = ()
    starts_open: bool = False  # whether the recorder opens the grippers at the home pose
    fit_arm_distance: bool = False  # along the world's x, between the first arm and the last
    table_height_m: float | None = None  # if set, videos show a table at this height
    # a grasp point above this height touches no unlogged object
    unlogged_below_m: float | None = None
    tasks: dict[str, Task] = {}
    tolerances: Tolerances = Tolerances()

    @model_validator(mode="after")
    def _check_consistency(self) -> "ServoEnvironment":
        has_base = [arm.base is not None for arm in self.arms.values()]
        if any(has_base) and (not all(has_base) or self.base is not None):
            raise ValueError("state a base for every arm, or one for the whole model")
        joints = [
            self.prefix(n) + j for n, arm in self.arms.items() for j in (*arm.joints, *arm.fingers)
        ]
        for joint in joints:
            if joints.count(joint) > 1:
                raise ValueError(f"the joint {joint} is named twice")
        if any(has_base) and self.base_and_lift_joints:
            raise ValueError("arms on a lift or a mobile base have to be in one model")
        if "base" in self.arms or "lift" in self.arms:
            raise ValueError("no arm can be named base or lift")
        if self.fit_arm_distance and (not all(has_base) or len(self.arms) != 2):
            raise ValueError("fit_arm_distance needs two arms, each with a base")
        return self

    @property
    def backend_name(self) -> str:
        return "servo" if self.has_dynamics else "fitted"

    @property
    def model_files(self) -> list[str]:
        models = self.model, *(task.model for task in self.tasks.values())
        return [model for model in models if model]

    @property
    def lerobot_hint(self) -> LeRobotHint:
        preset = "lerobot-robotwin" if self.name == ROBOTWIN_ROBOT else "lerobot-aloha"
        return LeRobotHint(preset, self.action_width)

    @property
    def gymnasium_tasks(self) -> dict[str, str | None]:
        tasks = None, *self.tasks
        return {f"{self.name}-{task or ''}".title().replace("-", ""): task for task in tasks}

    @property
    def action_width(self) -> int:
        return self.arms_width + self.twist_width + (1 if self.lift else 0)

    @property
    def arms_width(self) -> int:
        return sum(arm.action_width for arm in self.arms.values())

    @property
    def twist_width(self) -> int:
        return 3 if self.mobile_base else 0

    @property
    def twist_slice(self) -> slice:
        return slice(self.arms_width, self.arms_width + self.twist_width)

    @property
    def base_and_lift_joints(self) -> tuple[str, ...]:
        """Return the joints of the mobile base, and then that of the lift."""
        return (*(self.mobile_base.joints if self.mobile_base else ()), *filter(None, [self.lift]))

    def action_slices(self) -> dict[str, slice]:
        """Return each arm's slice of an action: its joints, and then its gripper if it has one."""
        ends = np.cumsum([arm.action_width for arm in self.arms.values()])
        return {
            name: slice(int(end) - arm.action_width, int(end))
            for (name, arm), end in zip(self.arms.items(), ends, strict=True)
        }

    def with_closed_target(self, target: float) -> "ServoEnvironment":
        """Return a copy whose first fingers close at `target`, and the others in proportion."""
        arms = dict(self.arms)
        for name, arm in self.arms.items():
            if arm.fingers:
                closed, opened = next(iter(arm.fingers.values()))
                share = (target - closed) / (opened - closed)
                fingers = {j: (a + share * (b - a), b) for j, (a, b) in arm.fingers.items()}
                arms[name] = arm.model_copy(update={"fingers": fingers})
        return self.model_copy(update={"arms": arms})

    def check_width(self, subject: str, width: int, expected: int) -> None:
        if width != expected:
            raise UnexpectedShape(
                f"{subject} {width} wide, where {self.name} has {expected}. If this is another "
                "robot, supply it with --env."
            )

    def prefix(self, arm: str) -> str:
        """Return the prefix of the arm's joint and body names in the scene."""
        return "" if self.arms[arm].base is None else f"{arm}/"
