"""A servo environment without a recording, with random starts near the home pose."""

import numpy as np

from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.core.arrays import Floats
from replay.core.errors import ReplayError, choices_hint

_START_NOISE_RAD = 0.02


def home_action(environment: ServoEnvironment) -> Floats:
    """Return the action that holds the home pose, with the grippers open."""
    action = np.zeros(environment.action_width)
    for name, span in environment.action_slices().items():
        arm = environment.arms[name]
        action[span] = [*(arm.home_rad or np.zeros(len(arm.joints))), 1.0][: arm.action_width]
    return action


def build(environment: ServoEnvironment, name: str | None) -> tuple[ServoSetup, ServoSimulator]:
    if name is not None and name not in environment.tasks:
        raise ReplayError(f"There is no task '{name}'. {choices_hint(name, environment.tasks)}")
    task = None if name is None else environment.tasks[name]
    setup = ServoSetup(
        environment, environment.rate_hz, task, frozenset(task.objects if task else ())
    )
    return setup, ServoSimulator(setup)


def reset(setup: ServoSetup, simulator: ServoSimulator, random: np.random.Generator) -> None:
    layout, action = simulator.layout, home_action(setup.environment)
    action += random.uniform(-_START_NOISE_RAD, _START_NOISE_RAD, len(action))
    action = np.clip(action, simulator.action_low, simulator.action_high)
    qpos = simulator.qpos_at(action[None])[0]
    for item in layout.objects:
        if setup.task and (range_m := setup.task.objects[item.name].start_range_m):
            start = layout.model.jnt_qposadr[item.joint]
            qpos[start : start + 3] = random.uniform(*range_m)
    simulator.reset(qpos, np.zeros(layout.model.nv), action)
