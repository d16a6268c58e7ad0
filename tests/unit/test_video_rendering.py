"""Where the camera of a video stands."""

import numpy as np
import pytest

from replay.backends.environments import find_environment
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo import task_simulation
from replay.video.view import framing, shots


@pytest.mark.parametrize("size", [(640, 480), (300, 900)])
def test_the_camera_frames_all_points_and_wastes_little(size):
    points_m = np.random.default_rng(0).normal(size=(50, 3)) * (1, 0.4, 0.2) + (5, -3, 1)
    shares = framing(points_m, size, 150).pinhole.project_px(points_m) / size
    assert 0 < shares.min() < shares.max() < 1
    assert np.ptp(shares, axis=0).max() > 0.8


def test_the_camera_moves_on_with_a_robot_that_drives_far():
    _, simulator = task_simulation.build(find_environment("mobile-bimanual"), None)
    layout = simulator.layout
    qpos = np.zeros((101, layout.model.nq))
    qpos[:, layout.qpos_of(layout.base)[0]] = np.linspace(0, 5.1, 101)
    assert shots(Kinematics(layout, qpos, qpos)) == [slice(0, 40), slice(40, 80), slice(80, 101)]
    assert shots(Kinematics(layout, qpos / 5, qpos)) == [slice(0, 101)]
