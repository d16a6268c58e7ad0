"""Finding meshes, and quaternion arithmetic."""

import numpy as np
from scipy.spatial.transform import Rotation

from replay.backends.robosuite.assets import find_asset
from replay.core import quaternions
from tests.support.damaged import FINGER


def test_a_users_mesh_replaces_a_stock_one_only_at_the_same_path(tmp_path):
    for folder in ("namesake", "fork/grippers/meshes/panda_gripper"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "finger.stl").write_text("mine")
    assert find_asset(FINGER, (tmp_path / "namesake",)) == find_asset(FINGER, ())
    assert find_asset(FINGER, (tmp_path / "fork",)).read_text() == "mine"


def test_quaternions_agree_with_scipy():
    one, other = Rotation.random(200, 1), Rotation.random(200, 2)
    vectors = np.random.default_rng(0).normal(size=(200, 3))
    left, right = (quaternions.from_xyzw(rotation.as_quat()) for rotation in (one, other))
    product = quaternions.multiply(quaternions.inverse(left), right)
    expected = one.inv() * other
    np.testing.assert_allclose(quaternions.rotate(product, vectors), expected.apply(vectors))
    np.testing.assert_allclose(quaternions.angle_between_rad(left, -right), expected.magnitude())
    assert quaternions.angle_between_rad(left, 1.1 * left).min() > 0.1
