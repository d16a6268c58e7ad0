"""The backend for a robot that is not simulated, whose servos and kinematics are fitted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from replay.backends.base import TaskSimulation, VisualScene
from replay.backends.fitted import notes
from replay.backends.fitted.axes import axes_of
from replay.backends.fitted.environment import FittedEnvironment
from replay.backends.fitted.resolve import FittedResolved, name_in_fit, resolve_unknown_robot
from replay.backends.fitted.setup import FittedSetup
from replay.backends.servo.backend import ServoBackend
from replay.conventions.presets import UNKNOWN_ROBOT
from replay.conventions.schema import Convention
from replay.core.arrays import Floats, Ints
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unverifiable
from replay.core.quantity import Quantity
from replay.core.text import plural
from replay.core.toml_files import validate
from replay.formats.base import Record

if TYPE_CHECKING:
    from replay.backends.replayer import Replayer


class FittedBackend(ServoBackend):
    """Its columns are decoded as those of a servo environment without dynamics."""

    name = "fitted"
    base_preset = UNKNOWN_ROBOT

    def parse_environment(self, data: dict[str, Any], file: Path) -> FittedEnvironment | None:
        return validate(FittedEnvironment, data, file) if "response" in data else None

    def can_simulate(
        self, sample: Sequence[Record], convention: Convention, environment: Any, is_chosen: bool
    ) -> bool:
        return False

    def resolve(
        self, sample: Sequence[Record], convention: Convention, environment: Any
    ) -> FittedResolved:
        return resolve_unknown_robot(sample, convention, environment)

    def decode(
        self, record: Record, resolved: Any, changes: Convention, assets: Path | None
    ) -> Episode[Any]:
        episode = super().decode(record, resolved, changes, assets)
        commands, fit = episode.setup.commands, resolved.fit
        copies = frozenset(q for q in commands if _is_copy(q, resolved))
        fields: dict[str, Any] = vars(episode.setup) | {"copies": copies}
        setup = FittedSetup(**fields, fit=fit, name_in_fit=name_in_fit(record))
        if any(quantity.kind == "joints" and quantity.of != "lift" for quantity in commands):
            return replace(episode, setup=setup)
        actions = np.hstack([command.values for command in commands.values()])
        return replace(episode, setup=setup, actions=actions[: len(episode.actions)])

    def describe(self, episode: Episode[FittedSetup]) -> dict[str, str]:
        setup = episode.setup
        axes = axes_of(episode, setup.fit.names)
        widths = {s.quantity: s.values.shape[1] for s in episode.signals}
        grippers = {quantity.of for quantity in widths if quantity.kind == "gripper"}
        arms = [
            f"{q.of}, {plural(width, 'joint')}{' and a gripper' if q.of in grippers else ''}"
            for q, width in widths.items()
            if q.kind == "joints" and q.of != "lift"
        ]
        has_poses = any(quantity.is_pose for quantity in widths)
        return {
            "environment": str(setup.environment_name) if setup.drawn else "none",
            "arms": "; ".join(arms),
            "response": "; ".join(notes.fitted_servos(setup, axes)),
            "copies": notes.copies_of(setup, axes),
            "kinematics": (setup.fit.why_no_chain or "") if has_poses else "",
        }

    def converted_setup(self, original: Any, converted: Any, rows: Ints) -> FittedSetup:
        """Keep the original's commands to replay. The copy's may be read as other parts."""
        commands = super().converted_setup(original, converted, rows).commands
        setup: FittedSetup = replace(original, converted_commands=commands)
        return setup

    def has_same_actions(self, first: Episode[Any], second: Episode[Any]) -> bool:
        if self.effective_actions(first).shape != self.effective_actions(second).shape:
            raise Unverifiable("Its actions have other parts than those of its source.")
        return True

    def effective_actions(self, episode: Episode[FittedSetup]) -> Floats:
        """Return all commands, each owner's joints before its gripper. `actions` has only arms."""
        commands = (episode.setup.converted_commands or episode.setup.commands).items()
        known = [(quantity, c) for quantity, c in commands if quantity.kind != "values"] or [
            *commands
        ]
        owners = [quantity.of for quantity, _ in known]
        known.sort(key=lambda part: (owners.index(part[0].of), part[0].kind == "gripper"))
        return np.hstack([command.values for _, command in known])[: len(episode.actions)]

    def make_replayer(self, episode: Episode[FittedSetup]) -> "Replayer":
        from replay.backends.fitted.replayer import FittedReplayer

        return FittedReplayer(episode)

    def make_visual_scene(self, setup: Any) -> VisualScene:
        if setup.drawn is None:
            raise Unverifiable("There is no model to draw. Supply a URDF or MJCF with --env.")
        return super().make_visual_scene(setup.drawn)

    def make_task_simulation(self, environment: Any, task: str | None) -> TaskSimulation:
        raise ReplayError(f"{environment.name} has no dynamics to step.")


def _is_copy(quantity: Quantity, resolved: FittedResolved) -> bool:
    prefix = f"{quantity.kind}.{quantity.of}."
    axes = resolved.fit.response.axes.items()
    return any(key.startswith(prefix) and axis.copied_row is not None for key, axis in axes)
