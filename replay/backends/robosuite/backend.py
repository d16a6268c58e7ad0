"""The backend for recordings made in robosuite."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from replay.backends.base import Backend, MetadataEdit, Resolved, TaskSimulation, VisualScene
from replay.backends.robosuite.catalog import parse_environment
from replay.backends.robosuite.controllers import arm_configs
from replay.backends.robosuite.decode import decode_robosuite
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.restate import restated, unstatable
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.episode import Episode, Origin
from replay.formats.base import Record

if TYPE_CHECKING:
    from replay.backends.log import Log
    from replay.backends.replayer import Replayer

_SHOWN_CONTROLLER_KEYS = ("input_type", "input_ref_frame", "kp", "damping_ratio", "output_max")
_POSE_ACTION_WIDTH = 7


class RobosuiteBackend(Backend):
    name = "robosuite"
    recordings = "robosuite recordings"
    base_preset = "robosuite"
    unused_settings = (
        "objects",
        "actions",
        "servo",
        "poses.frame",
        "poses.drive_arms",
        "recorder.arm_distance_m",
        "columns.images",
        "columns.cameras",
        "columns.stride",
        "columns.is_simulated",
    )
    upside_down_note = (
        "robosuite hands out its frames that way unless macros.IMAGE_CONVENTION is 'opencv', "
        "while robomimic turns them upright."
    )

    def parse_environment(self, data: dict[str, Any], file: Path) -> RobosuiteEnvironment | None:
        return parse_environment(data, file)

    def decode(
        self, record: Record, resolved: Resolved, changes: Convention, assets: Path | None
    ) -> Episode[RobosuiteSetup]:
        return decode_robosuite(record, resolved.convention, resolved.environment, assets)

    def describe(self, episode: Episode[RobosuiteSetup]) -> dict[str, str]:
        setup = episode.setup
        arm = _first_arm(setup.controllers[0]) if setup.controllers else {}
        settings = [f"{key} {arm[key]}" for key in _SHOWN_CONTROLLER_KEYS if key in arm]
        has_states = episode.states is not None
        return {
            "task": setup.environment.robosuite_task,
            "robots": ", ".join(setup.robots),
            "robosuite": setup.action_releases[0].name,
            "controller": ", ".join([str(arm.get("type")), *settings]),
            "model": "its own XML" if setup.model_xml else "robosuite's scene",
            "start": "the first stored state" if has_states else "the first observation",
        }

    def action_origins(
        self, episode: Episode[RobosuiteSetup], column: str
    ) -> list[tuple[str, Origin]]:
        return list(_action_origins(episode.setup, column, episode.actions.shape[1]))

    def converted_setup(
        self, original: RobosuiteSetup, converted: RobosuiteSetup
    ) -> RobosuiteSetup:
        is_own = converted.controller_is_stated and len(converted.robots) == len(original.robots)
        return replace(original, controllers=converted.controllers) if is_own else original

    def effective_actions(self, episode: Episode[RobosuiteSetup]) -> Floats:
        actions, controllers = episode.actions.copy(), episode.setup.controllers
        if actions.shape[1] == _POSE_ACTION_WIDTH * len(controllers):
            for robot, controller in zip(
                np.hsplit(actions, len(controllers)), controllers, strict=True
            ):
                arm = _first_arm(controller)
                if arm.get("input_type") != "absolute":
                    robot[:, :-1] = robot[:, :-1].clip(
                        arm.get("input_min", -1), arm.get("input_max", 1)
                    )
                robot[:, -1] = np.sign(robot[:, -1])
        return actions

    def metadata_edit(self, setup: RobosuiteSetup, changes: Convention) -> MetadataEdit:
        restate = partial(restated, changes=changes, setup=setup)
        return MetadataEdit(restate, unstatable(changes.controller, setup))

    def make_log(self, episode: Episode[RobosuiteSetup]) -> "Log":
        from replay.backends.robosuite.binding import bind

        return bind(episode).log

    def make_replayer(self, episode: Episode[RobosuiteSetup]) -> "Replayer":
        from replay.backends.robosuite.dataset_fit import make_robosuite_replayer

        return make_robosuite_replayer(episode)

    def make_visual_scene(self, setup: RobosuiteSetup) -> VisualScene:
        import mujoco

        from replay.backends.physics.specs import compile_spec
        from replay.backends.robosuite.scene import VISUAL_GROUP, load_spec
        from replay.backends.robosuite.stock_scene import scene_xml

        model = compile_spec(load_spec(scene_xml(setup), setup.asset_dirs, visuals=True))
        model.geom_group[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)] = VISUAL_GROUP
        return VisualScene(model, (VISUAL_GROUP, 2), azimuth_deg=165)

    def make_task_simulation(
        self, environment: RobosuiteEnvironment, task: str | None
    ) -> TaskSimulation:
        from replay.backends.robosuite.task_simulation import build, reset

        setup, simulator = build(environment)
        return TaskSimulation(setup, simulator, partial(reset, setup, simulator))


def _first_arm(controller: dict[str, Any]) -> dict[str, Any]:
    return next(iter(arm_configs(controller).values()), {})


def _action_origins(setup: RobosuiteSetup, column: str, width: int) -> Iterator[tuple[str, Origin]]:
    """Yield where each robot's gripper command, and any absolute rotation, are in the actions."""
    robot_width = width // len(setup.controllers)
    for index, controller in enumerate(setup.controllers):
        robot = Origin(column, robot_width * index, robot_width * (index + 1))
        yield "gripper", robot.part(robot_width - 1, 1)
        if (
            robot_width == _POSE_ACTION_WIDTH
            and _first_arm(controller).get("input_type") == "absolute"
        ):
            yield "rotation", replace(robot.part(3, 3), encoding="axis_angle")
