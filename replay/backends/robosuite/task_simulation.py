"""A robosuite task without a recording, with the default Panda, controller and start states."""

import numpy as np

from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.catalog import robosuite_facts
from replay.backends.robosuite.controllers import composite_config
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.setup import DEFAULT_RATE_HZ, RobosuiteSetup
from replay.backends.robosuite.simulator import HiddenState, RobosuiteSimulator
from replay.backends.robosuite.stock_scene import stock_scene
from replay.conventions.schema import Controller


def build(environment: RobosuiteEnvironment) -> tuple[RobosuiteSetup, RobosuiteSimulator]:
    release = robosuite_facts().releases[-1]
    controller = composite_config({"type": "OSC_POSE"}, release, Controller())
    robots, controllers = ("Panda",) * environment.arms, (controller,) * environment.arms
    setup = RobosuiteSetup(environment, release, (release,), DEFAULT_RATE_HZ, robots, controllers)
    return setup, build_simulator(setup)[0]


def reset(
    setup: RobosuiteSetup, simulator: RobosuiteSimulator, random: np.random.Generator
) -> None:
    layout = simulator.layout
    qpos = random.choice(stock_scene(setup).start_qpos)
    hidden = HiddenState(setup.release, True, qpos, False, (0.0,) * len(layout.arms))
    simulator.reset(qpos, np.zeros(layout.model.nv), hidden)
