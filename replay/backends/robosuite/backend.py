"""The backend for recordings made in robosuite."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from replay.backends.actions import ActionPart, ConvertedActions, Target
from replay.backends.base import Backend, MetadataEdit, Resolved, TaskSimulation, VisualScene
from replay.backends.robosuite.action_copies import (
    ABSOLUTE,
    DELTAS,
    POSE_ACTION_WIDTH,
    action_dict,
    table_or_none,
)
from replay.backends.robosuite.catalog import parse_environment
from replay.backends.robosuite.controllers import arm_configs, takes_poses
from replay.backends.robosuite.decode import decode_robosuite
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.restate import restated, unstatable
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions.columns import split_slice
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Floats, Ints
from replay.core.episode import Episode, Origin
from replay.core.errors import Unverifiable
from replay.formats.base import Record

if TYPE_CHECKING:
    from replay.backends.log import Log
    from replay.backends.replayer import Replayer

_SHOWN_CONTROLLER_KEYS = ("input_type", "input_ref_frame", "kp", "damping_ratio", "output_max")
_ROBOT_COLUMN = re.compile(r"\brobot\d+_")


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
        "columns.chunk_length",
    )
    upside_down_note = (
        "robosuite hands out its frames that way unless macros.IMAGE_CONVENTION is 'opencv', "
        "while robomimic turns them upright."
    )

    def parse_environment(self, data: dict[str, Any], file: Path) -> RobosuiteEnvironment | None:
        return parse_environment(data, file)

    def can_simulate(
        self, sample: Sequence[Record], convention: Convention, environment: Any, is_chosen: bool
    ) -> bool:
        """Return False for a file with none of robosuite's columns, whatever its layout."""
        known = {split_slice(key)[0] for key in convention.observations}
        known |= {convention.columns.states, *convention.columns.object_state}
        names = {part for name in sample[0].columns for part in (name, name.partition("/")[2])}
        is_named = any(_ROBOT_COLUMN.search(name) for name in names)
        is_stated = is_chosen or "model_file" in sample[0].attributes
        return (
            is_stated or is_named or not names.isdisjoint(known - {""}) or bool(sample[0].rate_hz)
        )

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

    def action_parts(self, episode: Episode[RobosuiteSetup], columns: Columns) -> list[ActionPart]:
        width = episode.actions.shape[1]
        spans = [split_slice(name) for name in columns.action_parts]
        cells = [(c, i) for c, span in spans if span for i in range(span.start, span.stop)]
        if episode.setup.is_in_base_frame or len(cells) not in (0, width):
            raise Unverifiable("The replay leaves out a part of the action, such as a base's.")
        cells = cells or [(columns.actions, index) for index in range(width)]
        parts = [ActionPart(Origin(c, i, i + 1), at) for at, (c, i) in enumerate(cells)]
        if columns.gripper_is_opening:
            parts[-1] = parts[-1]._replace(origin=replace(parts[-1].origin, scale=-2), offset=1)
        return parts

    def convert(
        self, episode: Episode[RobosuiteSetup], record: Record, columns: Columns, target: Target
    ) -> ConvertedActions:
        from replay.backends.robosuite.conversion import convert

        return convert(episode, record, columns, target)

    def converted_setup(
        self, original: RobosuiteSetup, converted: RobosuiteSetup, rows: Ints
    ) -> RobosuiteSetup:
        is_own = converted.controller_is_stated and len(converted.robots) == len(original.robots)
        return replace(original, controllers=converted.controllers) if is_own else original

    def effective_actions(self, episode: Episode[RobosuiteSetup]) -> Floats:
        actions, controllers = episode.actions.copy(), episode.setup.controllers
        if actions.shape[1] == POSE_ACTION_WIDTH * len(controllers):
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

    def derived_columns(self, record: Record, decode: Callable[[], Any]) -> dict[str, Floats]:
        absolute = table_or_none(record, ABSOLUTE)
        if absolute is not None and (episode := decode()).absolute_actions is not None:
            from replay.backends.robosuite.goals import absolute_actions

            absolute = absolute_actions(episode, self.make_log(episode).states)
        parts = action_dict(table_or_none(record, DELTAS), absolute)
        columns = {name: values for name, (_, values) in parts.items()}
        return columns | ({} if absolute is None else {ABSOLUTE: absolute})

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
    robot_width = width // max(len(setup.controllers), 1)
    for index, controller in enumerate(setup.controllers):
        robot = Origin(column, robot_width * index, robot_width * (index + 1))
        yield "gripper", robot.part(robot_width - 1, 1)
        if robot_width == POSE_ACTION_WIDTH and takes_poses(_first_arm(controller)):
            yield "rotation", replace(robot.part(3, 3), encoding="axis_angle")
