"""The one place that tells robosuite's recordings from those of joint targets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from replay.environments.schema import RobosuiteEnvironment
from replay.environments.servo_schema import ServoEnvironment
from replay.episode import Episode, RobosuiteSetup, Setup
from replay.errors import naming
from replay.sim.base import Simulator
from replay.sim.log import Log
from replay.sim.replayer import Replayer
from replay.sim.robosuite import free_play as robosuite_play
from replay.sim.robosuite.build import build_simulator
from replay.sim.robosuite.log import RobosuiteLog
from replay.sim.robosuite.replayer import make_robosuite_replayer
from replay.sim.robosuite.scene import VISUAL_GROUP, load_spec
from replay.sim.robosuite.stock_scene import scene_xml
from replay.sim.servo import free_play as servo_play
from replay.sim.servo.kinematic import KinematicReplayer
from replay.sim.servo.layout import ServoLayout
from replay.sim.servo.log import ServoLog
from replay.sim.servo.looks import BACKDROP, side_on_azimuth_deg
from replay.sim.servo.replayer import ServoReplayer
from replay.sim.servo.scene import build_scene
from replay.sim.servo.simulator import ServoSimulator
from replay.sim.specs import compile_spec


class Stage(NamedTuple):
    """A scene with its looks."""

    model: mujoco.MjModel
    geom_groups: tuple[int, ...]  # to draw
    azimuth_deg: float  # of a camera that faces the robots
    has_own_sky: bool = True


class FreePlay(NamedTuple):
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


def make_stage(setup: Setup) -> Stage:
    if not isinstance(setup, RobosuiteSetup):
        environment = setup.environment
        faces_x = environment.mobile_base or not environment.has_dynamics
        model = build_scene(setup, visuals=True).model
        has_own_sky = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, BACKDROP) < 0
        azimuth_deg = side_on_azimuth_deg(ServoLayout(model, setup))
        if azimuth_deg is None:
            azimuth_deg = 150 if faces_x else -100
        return Stage(model, (0, 1, 2), azimuth_deg, has_own_sky)
    model = compile_spec(load_spec(scene_xml(setup), setup.asset_dirs, visuals=True))
    model.geom_group[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)] = VISUAL_GROUP
    return Stage(model, (VISUAL_GROUP, 2), azimuth_deg=165)


def make_free_play(
    environment: RobosuiteEnvironment | ServoEnvironment, task: str | None
) -> FreePlay:
    if isinstance(environment, RobosuiteEnvironment):
        return FreePlay(*robosuite_play.build(environment), robosuite_play.reset)
    return FreePlay(*servo_play.build(environment, task), servo_play.reset)
