"""A robosuite task without a recording: the default Panda and controller, and stock starts."""

import numpy as np

from replay.conventions.controllers import composite_config
from replay.conventions.recorder import DEFAULT_RATE_HZ
from replay.conventions.schema import Controller
from replay.environments.catalog import stock
from replay.environments.schema import RobosuiteEnvironment
from replay.episode import RobosuiteSetup
from replay.sim.robosuite.base import HiddenState, RobosuiteSimulator
from replay.sim.robosuite.build import build_simulator
from replay.sim.robosuite.stock_scene import stock_scene


def build(environment: RobosuiteEnvironment) -> tuple[RobosuiteSetup, RobosuiteSimulator]:
    era = stock().eras[-1]
    controller = composite_config({"type": "OSC_POSE"}, era, Controller())
    robots, controllers = ("Panda",) * environment.arms, (controller,) * environment.arms
    setup = RobosuiteSetup(environment, era, (era,), DEFAULT_RATE_HZ, robots, controllers)
    return setup, build_simulator(setup)[0]


def reset(
    setup: RobosuiteSetup, simulator: RobosuiteSimulator, random: np.random.Generator
) -> None:
    layout = simulator.layout
    qpos = random.choice(stock_scene(setup).start_qpos)
    hidden = HiddenState(setup.era, True, qpos, False, (0.0,) * len(layout.arms))
    simulator.reset(qpos, np.zeros(layout.model.nv), hidden)
