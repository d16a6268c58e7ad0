"""The settings of the simulator that made a robosuite recording."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replay.backends.robosuite.environment import UNNAMED, Release, RobosuiteEnvironment

DEFAULT_RATE_HZ = 20.0


@dataclass(frozen=True)
class RobosuiteSetup:
    """What is known or assumed of the simulator that made a recording."""

    environment: RobosuiteEnvironment
    release: Release  # the release whose names and observation layout the file has
    # releases that may have played the actions, likeliest first
    action_releases: tuple[Release, ...]
    rate_hz: float
    robots: tuple[str, ...]
    # For each robot, a composite controller config with the keys of robosuite 1.5.
    controllers: tuple[dict[str, Any], ...]
    controller_is_stated: bool = True
    task_kwargs: dict[str, Any] = field(default_factory=dict)
    model_xml: str | None = None
    asset_dirs: tuple[Path, ...] = ()
    robot_is_assumed: bool = False  # neither the user nor the file names it
    release_is_guessed: bool = False  # nothing in the file points to one
    rate_may_be_wrong: bool = False  # it is a video's frame rate, which converters often mistype
    first_state_is_early: bool = False  # idle steps lie between it and the first action
    idle_actions_filtered: bool = False  # each gap in the states' clock stands for idle steps
    has_second_run: bool = False  # the observations come from another run of the same actions
    is_in_base_frame: bool = False  # the poses are relative to a mobile base that is left out
    base_driving_steps: tuple[int, ...] = ()  # of a mobile base that the replay lacks
    # The rest is filled in when the episode is bound to a model.
    has_objects: bool = True  # if not, `model_xml` holds only the robots
    model_is_stock: bool = False  # `model_xml` was made from robosuite's scene
    estimated_rest_rad: tuple[float, ...] | None = None  # of all arm joints
    base_is_fitted: bool = False
    joints_are_doubtful: bool = False  # they are solved for a base or a start that nothing confirms
    pose_lag_steps: int | None = None  # how early the poses were sampled, if a replay showed that
    turns_base_action_with_yaw: bool = False  # as robosuite does after 1.5.2

    @property
    def backend_name(self) -> str:
        return self.environment.backend_name

    @property
    def environment_name(self) -> str | None:
        return None if self.environment.name == UNNAMED else self.environment.name

    @property
    def robot_name(self) -> str | None:
        return ", ".join(self.robots) or None

    @property
    def rest_rad(self) -> tuple[float, ...] | None:
        """Return the rest pose of all arm joints, or None if it is robosuite's default."""
        is_one_panda = len(self.robots) == 1 and "Panda" in self.robots[0]
        return self.estimated_rest_rad or (
            self.environment.panda_rest_rad if is_one_panda else None
        )

    @property
    def usual_rate_hz(self) -> float:
        return DEFAULT_RATE_HZ
