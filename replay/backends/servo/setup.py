"""The robot and the scene behind a recording of joint targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from replay.backends.servo.environment import ServoEnvironment, Task
from replay.core.episode import Signal
from replay.core.placement import Placement
from replay.core.quantity import Quantity


@dataclass(frozen=True)
class ServoSetup:
    """What is known or assumed of the robot and the scene behind a recording of joint targets."""

    environment: ServoEnvironment
    rate_hz: float
    task: Task | None = None
    objects: frozenset[str] = frozenset()  # those with a known start; the others are removed
    object_starts: Mapping[str, Placement] = field(default_factory=dict)  # for unlogged objects
    arm_distance_m: float | None = None
    stiffness: float = 1.0  # as a multiple of the environment's
    robot_is_assumed: bool = False  # neither the user nor the file names it
    is_real_robot: bool = False
    pose_frame: str = "world"  # the frame that the tools' poses are given in
    is_driven_by_poses: bool = False
    # The parts of the actions, each under the quantity that would measure its effect.
    commands: Mapping[Quantity, Signal] = field(default_factory=dict)
    copies: frozenset[Quantity] = frozenset()  # those whose command equals the next logged row

    @property
    def backend_name(self) -> str:
        return self.environment.backend_name

    @property
    def environment_name(self) -> str | None:
        return self.environment.name

    @property
    def robot_name(self) -> str | None:
        return self.environment.name

    @property
    def usual_rate_hz(self) -> float:
        return self.environment.rate_hz
