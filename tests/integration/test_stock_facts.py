"""What `envs/` states of robosuite, held against robosuite."""

import numpy as np
import pytest

from replay.backends.environments import find_environment
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.success import solved
from replay.backends.robosuite.catalog import robosuite_facts
from replay.backends.robosuite.layout import RobosuiteLayout
from tests.support import recorder


@pytest.mark.parametrize("robot", robosuite_facts().robots, ids=lambda robot: robot.name)
def test_nominal_poses(robot):
    model = recorder.robosuite.models.robots.create_robot(robot.name)
    np.testing.assert_allclose(robot.nominal_joints_rad, model.init_qpos, atol=1e-15)


@pytest.mark.parametrize("gripper", robosuite_facts().grippers, ids=lambda gripper: gripper.name)
def test_grippers(gripper):
    model = recorder.robosuite.models.grippers.gripper_factory(gripper.name)
    expected = gripper.change_per_action * np.array(gripper.closing_direction)
    np.testing.assert_allclose(np.broadcast_to(model.format_action([1]), expected.shape), expected)


@pytest.mark.parametrize(
    ("task", "joint", "low_m", "high_m"),
    [
        ("Lift", "cube_joint0", (-0.1, -0.1, 0.82), (0.1, 0.1, 0.86)),
        ("PickPlaceCan", "Can_joint0", (0.05, 0.23, 0.78), (0.35, 0.58, 0.93)),
        ("NutAssemblySquare", "SquareNut_joint0", (0.19, 0.06, 0.83), (0.27, 0.14, 0.89)),
        ("NutAssemblyRound", "RoundNut_joint0", (0.19, -0.14, 0.83), (0.27, -0.06, 0.89)),
        ("Stack", "cubeA_joint0", (-0.06, -0.06, 0.83), (0.06, 0.06, 0.88)),
        ("Door", "Door_hinge", 0.0, 0.4),
    ],
)
@pytest.mark.sweep
def test_success_rules_agree_with_robosuite(task, joint, low_m, high_m):
    env, rng = recorder.make(task), np.random.default_rng(0)
    env.reset()
    data = env.sim.data
    if task == "Stack":
        data.set_joint_qpos("cubeB_joint0", [0, 0, 0.825, 1, 0, 0, 0])
    expected, qpos = [], []
    for _ in range(200):
        place = rng.uniform(low_m, high_m)
        data.set_joint_qpos(joint, place if task == "Door" else [*place, 1, 0, 0, 0])
        env.sim.forward()
        expected.append(bool(env._check_success()))
        qpos.append(data.qpos.copy())
    layout = RobosuiteLayout(env.sim.model._model, find_environment(task))
    assert 20 < sum(expected) < 180
    assert solved(Kinematics(layout, np.array(qpos), None)).tolist() == expected
