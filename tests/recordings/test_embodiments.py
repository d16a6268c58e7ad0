"""RoboTwin's five robots, held against SAPIEN and against MuJoCo's own reading of their URDFs."""

import shutil
import xml.etree.ElementTree as ElementTree
from contextlib import closing
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import replay
from replay.backends.environments import find_environment
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo import task_simulation
from replay.video.renderer import Renderer, points_of_interest_m
from tests.helpers import SOUND, convention, first, mentions
from tests.support import joint_faults as faults
from tests.support import sapien_recorder as sapien
from tests.support.aloha_recorder import write
from tests.support.sapien_recorder import EMBODIMENTS

needs_sapien = pytest.mark.skipif(not find_spec("sapien"), reason="SAPIEN has no build here")
recorded = cache(sapien.pick_and_place)


@pytest.fixture
def robots(data):
    return data / "robots/robotwin"


def changed(columns, change):
    columns = {name: values.copy() for name, values in columns.items()}
    change(columns)
    return write("episode0.hdf5", columns)


def test_our_model_has_the_urdfs_frames_and_masses(robots):
    urdf = sapien.without_meshes(robots / "aloha-agilex/urdf/arx5_description_isaac.urdf")
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(urdf, encoding="unicode"))
    spec.compiler.balanceinertia, spec.compiler.fusestatic = True, False
    theirs = mujoco.MjData(spec.compile())
    model = task_simulation.build(find_environment("aloha-agilex"), None)[1].layout.model
    ours, random = mujoco.MjData(model), np.random.default_rng(0)
    to_world = Rotation.from_euler("z", 90, degrees=True)
    names = [f"f{side}_joint{number}" for side in "lr" for number in range(1, 9)]
    for _ in range(200):
        ours.qpos = random.uniform(-1, 1, 16) * np.where(model.jnt_range[:, 0], np.pi, 0.05)
        for name, value in zip(names, ours.qpos, strict=True):
            theirs.joint(name).qpos = value
        for data in (ours, theirs):
            mujoco.mj_fwdPosition(data.model, data)
        links = [theirs.body(name.replace("joint", "link")) for name in names]
        pairs = list(zip(links, map(ours.body, model.jnt_bodyid), strict=True))
        for link, body in pairs:
            assert np.linalg.norm(to_world.apply(link.xpos) - (0, 0.65, 0) - body.xpos) < 1e-5
            turned = to_world.as_matrix() @ link.xmat.reshape(3, 3)
            np.testing.assert_allclose(turned, body.xmat.reshape(3, 3), atol=1e-6)
    for link, body in pairs:
        assert model.body_subtreemass[body.id] == pytest.approx(
            theirs.model.body_subtreemass[link.id], abs=1e-3
        )


@needs_sapien
@pytest.mark.parametrize("name", EMBODIMENTS)
@pytest.mark.sweep
def test_sapiens_recordings_are_sound_on_each_embodiment(robots, name):
    rig = recorded(robots / name)
    for layout in ("older", "stock"):
        result = first(write("episode0.hdf5", rig.columns(layout)), env=robots / name)
        assert result.verdict in SOUND
        assert result.open_loop["camera_position_mm"].max == pytest.approx(
            result.open_loop["eef_position_mm"].max, abs=0.01
        )
        assert not mentions(result.assumed, "mount")
        assert mentions(result.assumed, "0.7 m apart") == (name != "aloha-agilex")


@needs_sapien
@pytest.mark.parametrize("name", EMBODIMENTS)
@pytest.mark.sweep
def test_tool_frames_are_robotwins(robots, name):
    rig = recorded(robots / name)
    layout = (simulator := task_simulation.build(find_environment(robots / name), None)[1]).layout
    qpos = simulator.qpos_at(np.column_stack([rig.measured(), (1, 1)]).reshape(1, -1))
    states = Kinematics(layout, qpos, np.zeros_like(qpos))
    for index, side in enumerate(sapien.SIDES):
        wider_m = (0 if name == "aloha-agilex" else 0.1 * (index - 0.5), 0, 0)
        for frame, is_grasp in (("eef", False), ("grasp", True)):
            position_m, turn = rig.endpose(index, is_grasp)
            (own_m,), (own_wxyz,) = states.poses(f"{side}_{frame}")
            assert np.linalg.norm(own_m + wider_m - position_m) < 1e-5
            assert (Rotation.from_quat(np.roll(own_wxyz, -1)).inv() * turn).magnitude() < 1e-4


@needs_sapien
@pytest.mark.parametrize("name", EMBODIMENTS)
@pytest.mark.slow
def test_faults_are_caught_on_each_embodiment(robots, name):
    columns = recorded(robots / name).columns()
    verdicts = {
        fault: first(changed(columns, faults.in_all_targets(change)), env=robots / name).verdict
        for fault, change in faults.ACTION_FAULTS.items()
    }
    assert verdicts == dict.fromkeys(verdicts, "mismatched")


@needs_sapien
@pytest.mark.parametrize("name", EMBODIMENTS[1:])
def test_another_robot_is_not_blamed_for_the_default_one(robots, name):
    result = first(write("episode0.hdf5", recorded(robots / name).columns()))
    assert result.verdict == "unverifiable"
    assert "--env" in result.reason


@needs_sapien
def test_a_stated_arm_distance_is_not_fitted(robots):
    path, env = write("episode0.hdf5", recorded(robots / "piper").columns()), robots / "piper"
    for distance_m, verdict in ((0.7, "reproduced"), (0.8, "mismatched")):
        config = convention(f"[recorder]\narm_distance_m = {distance_m}")
        assert first(path, env=env, config=config).verdict == verdict


@needs_sapien
@pytest.mark.slow
def test_a_policy_rollout_reproduces_and_a_press_only_drifts(robots):
    folder = robots / "aloha-agilex"
    assert first(write("policy.hdf5", sapien.policy_rollout(folder))).verdict == "reproduced"
    pressed = first(write("press.hdf5", sapien.pressing(folder).columns()))
    assert pressed.verdict == "drifted"
    assert pressed.open_loop["eef_position_mm"].max > 25


@needs_sapien
@pytest.mark.slow
def test_wrist_cameras_are_a_second_measurement(robots):
    columns = recorded(robots / "aloha-agilex").columns()
    to_world = "observation/left_camera/cam2world_gl"

    def verify(change, *dropped):
        return first(changed(columns, lambda c: (change(c), faults.without(c, *dropped))))

    assert not mentions(verify(len).assumed, "mount")
    assert verify(len, "_endpose").verdict == "reproduced"
    assert verify(faults.in_all_targets(faults.late), "_endpose").verdict == "mismatched"
    for wrong in (columns[to_world.replace("left", "right")], faults.late(columns[to_world])):
        result = verify(lambda c, wrong=wrong: c.update({to_world: wrong}), "extrinsic")
        assert (result.verdict, to_world in result.reason) == ("mismatched", True)

    remounted = columns[to_world] @ (np.eye(4) + 0.02 * np.eye(4, k=3))
    result = verify(lambda c: c.update({to_world: remounted}), "extrinsic")
    assert result.verdict == "reproduced"
    assert mentions(result.assumed, "20 mm and 0 degrees from the model's")

    def as_newest(c):
        extrinsic = c["observation/left_camera/extrinsic_cv"]
        c["vision/cam_left_wrist/extrinsic_matrix"] = extrinsic
        c["vision/cam_right_wrist/extrinsics_matrix"] = c["observation/right_camera/cam2world_gl"]

    result = verify(as_newest, "observation/")
    assert result.verdict == "reproduced"
    assert set(result.open_loop["camera_position_mm"].parts) == {"left", "right"}


@pytest.mark.parametrize("name", EMBODIMENTS)
@pytest.mark.slow
def test_each_embodiment_is_drawn_with_or_without_meshes(robots, name):
    setup, simulator = task_simulation.build(find_environment(robots / name), None)
    home = task_simulation.home_action(setup.environment)
    qpos = simulator.qpos_at(np.array([home, home + 0.4]))
    states = Kinematics(simulator.layout, qpos, np.zeros_like(qpos))
    with closing(Renderer(setup, points_of_interest_m(states))) as renderer:
        assert (renderer.draw(qpos[0]) != renderer.draw(qpos[1])).any(axis=2).mean() > 0.02
        assert (renderer._model.nmesh > 0) == (name == "aloha-agilex")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("./piper.urdf", "./gone.urdf", "is missing"),
        ("'joint3'", "'elbow'", "no movable joint 'elbow'"),
        ("gripper_bias", "bias", "gripper_bias"),
        ("dual_arm: False", "dual_arm: [", "not valid YAML"),
        ("[[0,0,-1],[0,1,0],[1,0,0]]", "[[0,0,1],[0,1,0],[1,0,0]]", "not a rotation"),
    ],
)
def test_a_damaged_embodiment_is_named(data, robots, old, new, words):
    shutil.copytree(robots / "piper", "piper", copy_function=shutil.copyfile)
    config = Path("piper/config.yml")
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(replay.ReplayError, match=words):
        replay.verify(data / "robotwin", env="piper")
