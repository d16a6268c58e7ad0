"""The robot and the scene behind a recording of joint targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from replay.backends.servo.environment import ServoEnvironment, Task
from replay.core.episode import Episode, Signal
from replay.core.placement import Placement
from replay.core.quantity import Quantity

_AT_HOME_RAD = 1e-6


@dataclass(frozen=True)
class ServoSetup:
    """What is known or assumed of the robot and the scene behind a recording of joint targets."""

    environment: ServoEnvironment
    rate_hz: float
    task: Task | None = None
    objects: frozenset[str] = frozenset()  # those with a known start; the others are removed
    object_starts: Mapping[str, Placement] = field(default_factory=dict)  # for unlogged objects
    starts_are_estimated: bool = False  # from the grasps, and not stated by the user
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


def starts_at_home_but_for_signs(episode: Episode[ServoSetup]) -> bool:
    """Return whether an arm starts at its home pose, even if a converter has negated joints."""
    homes = {name: arm.home_rad for name, arm in episode.setup.environment.arms.items()}
    return any(
        np.allclose(np.abs(signal.values[0]), np.abs(home), 0, _AT_HOME_RAD)
        for signal in episode.signals
        if signal.quantity.kind == "joints" and (home := homes.get(signal.quantity.of))
    )
