"""The two environments of a robot that is not simulated: a saved fit, and a model by itself."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from replay.backends.fitted.response_fit import ResponseFit
from replay.backends.servo.environment import ServoEnvironment
from replay.conventions.lerobot import LeRobotHint
from replay.core.errors import ReplayError
from replay.core.files import MODEL_SUFFIXES


class FittedEnvironment(ServoEnvironment):
    """An `env.toml` that `--save-env` wrote. It has no model if no kinematics were fitted."""

    model: str = ""
    response: ResponseFit = Field(exclude=True)  # the scene is built from the other keys

    @property
    def backend_name(self) -> str:
        return "fitted"


@dataclass(frozen=True)
class ModelFile:
    """A URDF or MJCF file without an `env.toml`. It gives the robot's geometry, and no more."""

    file: Path
    backend_name = "fitted"
    lerobot_hint = LeRobotHint("lerobot")

    @classmethod
    def at(cls, path: Path) -> "ModelFile | None":
        """Return the model that a path names, or the only one in a folder, or None."""
        if not path.is_dir():
            is_model = path.is_file() and path.suffix.lower() in MODEL_SUFFIXES
            return cls(path.absolute()) if is_model else None
        for suffix in MODEL_SUFFIXES:
            files = sorted(
                f for f in (*path.glob("*"), *path.glob("*/*")) if f.suffix.lower() == suffix
            )
            # MuJoCo's collection keeps a scene beside each robot.
            robots = [file for file in files if not file.stem.startswith("scene")] or files
            if len(robots) > 1:
                listed = ", ".join(str(file.relative_to(path)) for file in robots[:5])
                raise ReplayError(f"{path} holds several models: {listed}. Give --env one of them.")
            if robots:
                return cls(robots[0].absolute())
        return None

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def model_files(self) -> list[str]:
        return [str(self.file)]

    @property
    def gymnasium_tasks(self) -> dict[str, str | None]:
        return {}
