"""The settings of the simulator that made a robosuite recording."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replay.backends.robosuite.environment import Release, RobosuiteEnvironment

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

    @property
    def backend_name(self) -> str:
        return self.environment.backend_name

    @property
    def usual_rate_hz(self) -> float:
        return DEFAULT_RATE_HZ
