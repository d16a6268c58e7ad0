"""LIBERO's teleoperated recordings, and its published forms as the field's files imitate them."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from replay.backends.physics.model_caches import forget_models
from replay.core.files import package_dir
from tests.helpers import SOUND, call_replay, first, mentions
from tests.support import libero_forms
from tests.support.faults import copy_hdf5, first_rows, late

SOUP = "pick_up_the_alphabet_soup_and_place_it_in_the_basket_demo.hdf5"
POPCORN = "libero/teleop/popcorn.hdf5"
OBSERVATIONS = ("ee_pos", "ee_ori", "ee_states", "joint_states", "gripper_states")


def edited(source, change, demo="demo_0"):
    """Return a copy of a file's first episode, after `change(group)`."""
    shutil.copyfile(source, source.name)
    with h5py.File(source.name, "r+") as file:
        change(file["data"][demo])
    return source.name


def with_smaller_actions(columns):
    columns["actions"] = np.clip(columns["actions"], -1, 1) * [*[0.97] * 6, 1]


def forget():
    """Forget what this process has found on the machine."""
    forget_models()
    package_dir.cache_clear()


def as_a_fork(source, *changes):
    """Return a copy under a task name that nothing ships a rest pose for."""
    file = copy_hdf5(source, "fork.hdf5", *changes)
    with h5py.File(file, "r+") as opened:
        opened["data"].attrs["env"] = "Floor_Task_Of_A_Fork"
    return file


@pytest.mark.slow
@pytest.mark.parametrize("has_assets", [False, True])
@pytest.mark.parametrize("form", ["teleop", "original", "no-noops"])
def test_every_hdf5_form_is_sound(field, form, has_assets):
    assets = field / "libero/assets" if has_assets else None
    for result in replay.verify(field / "libero" / form, assets=assets).episodes:
        assert result.verdict in SOUND, result.reason
        assert (result.environment, result.robot) == ("libero", "Panda")
        assert result.evidence == ("arm" if form == "no-noops" else "scene")
        assert not any(mentions(result.unchecked, name) for name in (*OBSERVATIONS, "robot_states"))
        assert result.task.startswith(("pick", "put"))


def test_a_missing_visual_mesh_costs_only_a_mass(field):
    result = first(copy_hdf5(field / POPCORN, "a.hdf5", first_rows(60), episodes=["demo_1"]))
    assert (result.verdict, result.evidence) == ("reproduced", "scene")
    (note,) = (note for note in result.assumed if "mesh" in note)
    assert "visual meshes" in note and "--assets" in note and note.count(".msh") == 3


@pytest.mark.parametrize("place", ["site/libero/libero/assets", "home/.cache/libero/assets"])
def test_the_assets_of_an_installed_libero_are_found(field, place, monkeypatch):
    shutil.copytree(field / "libero/assets", place, copy_function=shutil.copyfile)
    Path("site").mkdir(exist_ok=True)
    monkeypatch.syspath_prepend(Path("site").absolute())  # a namespace package, as LIBERO's is
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    file = copy_hdf5(field / "libero/original" / SOUP, "a.hdf5", first_rows(8), episodes=["demo_0"])
    forget()
    try:
        assert not mentions(first(file).assumed, "mesh")
    finally:
        forget()


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["no-noops", "original"])
@pytest.mark.parametrize("column", [*(f"obs/{name}" for name in OBSERVATIONS), "robot_states"])
def test_every_observation_is_compared(field, form, column):
    def spoil(demo):
        demo[column][100:, -1] = demo[column][100:, -1] + 0.02

    assert first(edited(field / "libero" / form / SOUP, spoil)).verdict == "mismatched"


def test_observations_after_the_action_are_a_fault_only_in_the_regenerated_form(field):
    assert mentions(first(field / "libero/original" / SOUP).assumed, "come after its action")

    def shift(demo):
        for column in (*(f"obs/{name}" for name in OBSERVATIONS), "robot_states"):
            demo[column][:-1] = demo[column][1:]

    assert first(edited(field / "libero/no-noops" / SOUP, shift)).verdict == "mismatched"


@pytest.mark.slow
@pytest.mark.parametrize("is_frozen", [False, True])
def test_observations_may_leave_the_states_after_a_contact(field, is_frozen):
    """The observations are those of the same actions with the can elsewhere: a real second run."""
    source = field / "libero/original" / SOUP
    with h5py.File(source) as file:
        states = file["data/demo_0/states"][()]
    moved = edited(source, lambda demo: demo["states"].write_direct(_with_can_moved(states)))
    episode = next(replay.read_episodes(moved))
    env = replay.ReplayWrapper(replay.make_env(episode), episode)
    env.reset()
    second_run = [env.step() for _ in episode.actions]
    qpos = np.array([observation["qpos"] for observation, *_ in second_run])
    assert np.abs(qpos[:-1, :9] - states[1:, 1:10]).max() > 0.005

    def observe(demo):
        for name in ("ee_ori", "ee_states"):
            del demo[f"obs/{name}"]
        del demo["robot_states"]
        rows = np.minimum(np.arange(len(qpos)), 90 if is_frozen else len(qpos))
        demo["obs/ee_pos"][:] = np.array([o["robot0_eef_position_m"] for o, *_ in second_run])[rows]
        demo["obs/joint_states"][:], demo["obs/gripper_states"][:] = qpos[rows, :7], qpos[rows, 7:9]

    result = first(edited(source, observe))
    assert result.is_sound != is_frozen, result.reason
    assert mentions(result.unchecked, "second run")


def test_the_states_do_not_excuse_a_jump_in_the_observations(field):
    def misplace_a_row(demo):
        for column in (*(demo["obs"][name] for name in OBSERVATIONS), demo["robot_states"]):
            column[90] = column[82]

    result = first(edited(field / "libero/original" / SOUP, misplace_a_row))
    assert (result.verdict, result.first_divergence) == ("mismatched", 91)
    assert "jumps by" in result.reason


def _with_can_moved(states):
    moved = states.copy()
    moved[:, 10:12] += 0.012
    return moved


@pytest.mark.slow
@pytest.mark.parametrize("source", [POPCORN, "libero/teleop/medical-0.hdf5"])
def test_an_unknown_forks_rest_pose_is_estimated_once(field, source):
    results = replay.verify(as_a_fork(field / source)).episodes
    assert all(result.is_sound for result in results)
    assert all(mentions(result.assumed, "estimated from the dataset") for result in results)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "caught"), [(with_smaller_actions, 4), (late, 5)], ids=["scaled", "late"]
)
def test_faults_show_through_an_estimated_rest_pose(field, fault, caught):
    report = replay.verify(as_a_fork(field / POPCORN, first_rows(200), fault))
    # In the slowest episode, 3% of a step is mostly within the allowance for a fitted pose.
    assert report.counts["mismatched"] >= caught


def test_late_actions_are_not_taken_for_another_release(field):
    results = replay.verify(field / "robosuite/ur5e-1.5-late-actions.hdf5").episodes
    assert [result.verdict for result in results] == ["mismatched"] * 3
    assert not any(mentions(result.assumed, "robosuite 1.2") for result in results)


@pytest.mark.parametrize(
    ("form", "note"), [("lerobot-groot", "1 to open and 0 to close"), ("lerobot-openpi", "a Panda")]
)
def test_the_lerobot_forms_are_sound(field, form, note):
    for result in replay.verify(field / "libero" / form, episodes="1,4").episodes:
        assert (result.is_sound, result.evidence, result.environment) == (True, "arm", "libero")
        assert mentions(result.assumed, note) and result.task.startswith("pick")
        rate_warnings = [warning for warning in result.warnings if "10 Hz" in warning]
        assert len(rate_warnings) == (form == "lerobot-openpi")
        assert all("replay at 20 Hz" in warning for warning in rate_warnings)


@pytest.mark.slow
def test_the_rlds_form_is_sound_and_its_joints_are_compared(field):
    source = field / "libero/no-noops" / SOUP
    for result in replay.verify(libero_forms.write_rlds(source, "a", "pick the soup")).episodes:
        assert (result.is_sound, result.evidence, result.task) == (True, "arm", "pick the soup")
        assert "joint_rad" in result.one_step and not mentions(result.unchecked, "not known for")
    for name, change in (
        ("b", lambda steps: steps | {"joints": np.roll(steps["joints"], 1, axis=0)}),
        ("c", lambda steps: steps | {"action": steps["action"] * [*[0.9] * 6, 1]}),
    ):
        assert (
            replay.verify(libero_forms.write_rlds(source, name, "", change)).counts["mismatched"]
            == 3
        )


@pytest.mark.slow
def test_the_command_shows_the_task_and_the_evidence(field):
    done = call_replay("verify", field / "libero/lerobot-openpi", "--out", "out", "--jobs", 2)
    assert done.returncode == 0
    for words in ("alphabet soup", "arm: the robot was replayed without logged objects", "10 Hz"):
        assert words in done.stdout
    assert {e["evidence"] for e in json.loads(Path("out/report.json").read_text())["episodes"]} == {
        "arm"
    }
    assert (
        call_replay(
            "inspect", field / "libero/lerobot-groot", "--write-config", "a.toml"
        ).returncode
        == 0
    )
    assert first(field / "libero/lerobot-groot", config="a.toml").is_sound
