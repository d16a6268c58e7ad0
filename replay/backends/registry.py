"""The one place that tells robosuite's recordings from those of joint targets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from replay.backends.fitted.replayer import KinematicReplayer
from replay.backends.log import Log
from replay.backends.physics.specs import compile_spec
from replay.backends.replayer import Replayer
from replay.backends.robosuite import task_simulation as robosuite_play
from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.replayer import make_robosuite_replayer
from replay.backends.robosuite.scene import VISUAL_GROUP, load_spec
from replay.backends.robosuite.stock_scene import scene_xml
from replay.backends.servo import task_simulation as servo_play
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.layout import ServoLayout
from replay.backends.servo.log import ServoLog
from replay.backends.servo.replayer import ServoReplayer
from replay.backends.servo.scene import build_scene
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.visuals import BACKDROP, side_on_azimuth_deg
from replay.backends.simulator import Simulator
from replay.core.episode import Episode, RobosuiteSetup, Setup
from replay.core.errors import naming


class VisualScene(NamedTuple):
    """A scene with its looks."""

    model: mujoco.MjModel
    geom_groups: tuple[int, ...]  # to draw
    azimuth_deg: float  # of a camera that faces the robots
    has_own_sky: bool = True


class TaskSimulation(NamedTuple):
    """A task without a recording."""

    setup: Setup
    simulator: Simulator
    reset: Callable[[Any, Any, np.random.Generator], None]  # takes the two above


def make_log(episode: Episode[Any]) -> Log:
    """Without a look at the actions."""
    with naming(episode.file):
        if isinstance(episode.setup, RobosuiteSetup):
            return RobosuiteLog(episode, build_simulator(episode.setup)[0])
        return ServoLog(episode, ServoSimulator(episode.setup))


def make_replayer(episode: Episode[Any]) -> Replayer:
    with naming(episode.file):
        if isinstance(episode.setup, RobosuiteSetup):
            return make_robosuite_replayer(episode)
        has_dynamics = episode.setup.environment.has_dynamics
        return ServoReplayer(episode) if has_dynamics else KinematicReplayer(episode)


def make_visual_scene(setup: Setup) -> VisualScene:
    if not isinstance(setup, RobosuiteSetup):
        environment = setup.environment
        faces_x = environment.mobile_base or not environment.has_dynamics
        model = build_scene(setup, visuals=True).model
        has_own_sky = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, BACKDROP) < 0
        azimuth_deg = side_on_azimuth_deg(ServoLayout(model, setup))
        if azimuth_deg is None:
            azimuth_deg = 150 if faces_x else -100
        return VisualScene(model, (0, 1, 2), azimuth_deg, has_own_sky)
    model = compile_spec(load_spec(scene_xml(setup), setup.asset_dirs, visuals=True))
    model.geom_group[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)] = VISUAL_GROUP
    return VisualScene(model, (VISUAL_GROUP, 2), azimuth_deg=165)


def make_task_simulation(
    environment: RobosuiteEnvironment | ServoEnvironment, task: str | None
) -> TaskSimulation:
    if isinstance(environment, RobosuiteEnvironment):
        return TaskSimulation(*robosuite_play.build(environment), robosuite_play.reset)
    return TaskSimulation(*servo_play.build(environment, task), servo_play.reset)
