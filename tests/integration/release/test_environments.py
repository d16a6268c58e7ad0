"""Environment folders of version 1 load, and mean what they meant to the release."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import replay
from tests.integration.release import arm_recorder
from tests.integration.release.support import (
    CONVENTIONS,
    ENVS,
    FOLDER,
    JOINTS,
    OBJECT,
    TOOL,
    assert_exact,
    only_result,
    read_demo,
    write_demo,
)

CARRIER = ("lift_mm", "base_speed_mm_s", "base_turn_deg_s")


@pytest.mark.parametrize("jaw_closed_m", [0.01, 0.015])
def test_an_mjcf_arm_with_a_task(jaw_closed_m):
    log = arm_recorder.record(arm_recorder.targets(), jaw_closed_m=jaw_closed_m)
    result = only_result(replay.verify(arm_recorder.write("run.hdf5", log), env=ENVS / "arm"))
    assert_exact(result, (*TOOL, *OBJECT, *JOINTS))
    assert set(result.open_loop["object_position_mm"].parts) == {"cube", "slab"}
    assert (result.tolerances["eef_position_mm"], result.tolerances["joint_rad"]) == (3, 0.02)
    assert result.success.replayed is True


@pytest.mark.parametrize(
    ("rule", "solved", "unsolved"),
    [
        ('"touching", geoms = ["block", "{}"]', "slab", "table"),
        ('"touching", geoms = ["slab", "block"], clear_of = "{}"', "jaw", "table"),
        ('"lifted", object = "cube", height_m = {}', 0.035, 0.045),
        ('"stacked", object = "cube", on = "slab", height_m = {}', 0.035, 0.045),
        ('"placed", clearance_m = {}, regions.cube = REGION', 0.1, 2),
    ],
)
def test_a_rule_for_success(rule, solved, unsolved):
    path = arm_recorder.write("run.hdf5", arm_recorder.record(arm_recorder.targets(5)))
    file = Path(shutil.copytree(ENVS / "arm", "arm"), "env.toml")
    text = file.read_text()
    region = '{ body = "slab", low_m = [-0.01, -0.01, 0.02], high_m = [0.01, 0.01, 0.04] }'
    for value, is_solved in ((solved, True), (unsolved, False)):
        stated = rule.format(value).replace("REGION", region)
        file.write_text(re.sub("success = .*", f"success = {{ rule = {stated} }}", text))
        assert only_result(replay.verify(path, env="arm")).success.replayed is is_solved


@pytest.mark.parametrize(
    ("name", "options", "channels"),
    [
        ("pair", {"config": CONVENTIONS / "pair.toml"}, (*TOOL, *JOINTS)),
        ("mobile", {"config": CONVENTIONS / "mobile.toml"}, (*TOOL, "joint_rad", *CARRIER)),
        ("embodiment", {"env": ENVS / "embodiment"}, TOOL),
        ("embodiment-dual", {"env": ENVS / "embodiment-dual/config.yml"}, TOOL),
    ],
)
def test_a_robot_moves_as_it_did_in_the_release(name, options, channels):
    report = replay.verify(FOLDER / f"recordings/{name}.hdf5", **options)
    assert_exact(only_result(report), channels)


def test_the_fingers_of_an_embodiment():
    """RoboTwin's files do not measure them, so these are the release's final positions."""
    (episode,) = replay.read_episodes(
        FOLDER / "recordings/embodiment.hdf5", env=ENVS / "embodiment"
    )
    env = replay.make_env(episode)
    env.reset()
    qpos = [env.step(action)[0]["qpos"] for action in episode.actions][-1]
    fingers_m = [0.0063885, -0.0063278, 0.0287060, -0.0045447]
    assert qpos[[3, 4, 8, 9]] == pytest.approx(fingers_m, abs=1e-6)


@pytest.mark.parametrize("config", [None, CONVENTIONS / "written-by-inspect-lerobot.toml"])
def test_a_model_that_the_release_fitted(config):
    log = arm_recorder.record(arm_recorder.targets(pace=0.9))
    moved = log | {"tool": log["tool"] + np.r_[0.02, np.zeros(6)]}
    dataset = arm_recorder.write_lerobot("dataset", [log, moved])
    sound, faulty = replay.verify(dataset, env=ENVS / "fitted", config=config).episodes
    assert_exact(sound, TOOL, within=0.01)
    assert (sound.simulator, faulty.verdict) == ("kinematic", "mismatched")


def test_a_robosuite_task_with_its_own_model(stock):
    own, model = read_demo(stock())
    shutil.copytree(ENVS / "task", "task")
    Path("task/model.xml").write_text(model)
    columns = {name: own[name] for name in ("actions", "states", "obs/object")}
    path = write_demo("run.hdf5", columns)
    result = only_result(replay.verify(path, env="task"))
    assert_exact(result, (*TOOL, *OBJECT, "derived_position_mm"), within=0.1)
    assert result.success.replayed is True


@pytest.mark.parametrize(("angle_rad", "is_solved"), [(-0.1, True), (0.1, False)])
@pytest.mark.slow
def test_a_robosuite_task_with_a_joint(stock, angle_rad, is_solved):
    Path("env.toml").write_text(
        'version = 1\nrobosuite_task = "Door"\njoints = ["Door_hinge", "Door_latch_joint"]\n'
        f'success = {{ rule = "opened", joint = "Door_hinge", angle_rad = {angle_rad} }}'
    )
    result = only_result(replay.verify(stock("Door", steps=5), env="."))
    assert_exact(result, ("object_joint_deg",), within=0.01)
    assert result.success.replayed is is_solved
