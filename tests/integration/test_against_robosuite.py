"""The engine against recordings made by the installed, stock robosuite."""

import json

import h5py
import numpy as np
import pytest

import replay
from replay.pipeline.assess import assess
from tests.helpers import SOUND, TWO_PANDAS, first, first_episode, mentions
from tests.support.faults import copy_hdf5, without

CASES = {
    "lift": {},
    "can": {"task": "PickPlaceCan"},
    "square": {"task": "NutAssemblySquare"},
    "stack": {"task": "Stack"},
    "door": {"task": "Door"},
    "two arms": {"task": "TwoArmLift", "robots": TWO_PANDAS},
    "absolute": {"controller": {"input_type": "absolute"}},
    "absolute in the world": {"controller": {"input_type": "absolute", "input_ref_frame": "world"}},
    "absolute, two arms": {
        "task": "TwoArmLift",
        "robots": TWO_PANDAS,
        "controller": {"input_type": "absolute"},
    },
    "the old key for absolute, which 1.5 ignores": {"controller": {"control_delta": False}},
    "position": {"controller": {"kind": "OSC_POSITION"}},
    "absolute position": {"controller": {"kind": "OSC_POSITION", "input_type": "absolute"}},
    "other gains and rate": {
        "control_freq": 10,
        "controller": {
            "kp": [300, 250, 200, 100, 150, 90],
            "damping_ratio": 0.8,
            "uncouple_pos_ori": False,
            "output_max": [0.04, 0.05, 0.06, 0.3, 0.4, 0.5],
        },
    },
    "a rate that is no whole number of physics steps": {"control_freq": 30},
    "the same with relative poses": {"task": "PickPlaceCan", "control_freq": 30},
    "forced updates": {"task": "NutAssemblySquare", "start": "forced at each step"},
    "forced updates, can": {"task": "PickPlaceCan", "start": "forced at each step"},
    "live": {"task": "PickPlaceCan", "start": "reset"},
    "live, with a gripper that weighs less": {"robots": ["IIWA"], "start": "reset"},
    "sampled a physics step early": {"task": "PickPlaceCan", "start": "forced"},
    **{name: {"robots": [name]} for name in ("Sawyer", "IIWA", "Jaco", "Kinova3", "UR5e", "XArm7")},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sweep
def test_joints_agree_until_the_first_contact(stock, case):
    path = stock(**CASES[case])
    assessment = assess(first_episode(path))
    assert assessment.result.verdict in SOUND
    assert assessment.result.simulator == "compiled"

    events = assessment.open_loop.contacts.robot_events()
    contacts = [e.step for e in events if not e.is_limit and e.between[1] != "itself"]
    rows = min(contacts, default=70)
    if assessment.one_step.noise.linkage_arms:  # one rattles as it closes, which is chaos too
        rows = min(rows, np.argmax(first_episode(path).actions[:, -1] > 0))
    assert rows > 10
    layout = assessment.replayer.simulator.layout
    joints = layout.qpos_of(layout.arm_joints)
    with h5py.File(path) as file:
        logged = file["data/demo_0/states"][:rows, 1:][:, joints]
    assert np.ptp(logged, axis=0).max() > 0.1
    assert np.abs(assessment.trajectory.qpos[:rows, joints] - logged).max() < 1e-5


OWN_POSE = [0, -0.16, 0, -2.44, 0, 2.23, 0.79]


@pytest.mark.parametrize(
    ("start", "nominal_rad"),
    [("other-reset", None), ("settled", None), ("xml", OWN_POSE), ("settled", OWN_POSE)],
)
@pytest.mark.slow
def test_a_controller_built_in_a_pose_that_is_not_logged(stock, start, nominal_rad):
    episode = first(stock(start=start, nominal_rad=nominal_rad))
    assert episode.verdict == "reproduced"
    # Only a pose that differs from episode to episode has to be fitted to this one's start.
    is_own = start == "other-reset"
    assert mentions(episode.unchecked, "the first action") == is_own
    assert mentions(episode.assumed, "a fitted pose" if is_own else "estimated from the dataset")


@pytest.mark.parametrize(
    "options",
    [
        {"controller": {"kind": "JOINT_POSITION"}},
        {"controller": {"impedance_mode": "variable_kp"}},
        {"task": "TwoArmLift", "robots": ["Baxter"]},
        {"robots": ["PandaOmron"]},
    ],
    ids=["joint position", "variable impedance", "Baxter", "mobile base"],
)
@pytest.mark.slow
def test_the_rest_goes_through_stock_robosuite(stock, options):
    episode = first(stock(steps=20, **options))
    assert (episode.verdict, episode.simulator) == ("reproduced", "robosuite")
    assert mentions(episode.assumed, "through stock robosuite")
    assert episode.open_loop["joint_rad"].max < 1e-5


@pytest.mark.parametrize(
    ("task", "arms"),
    [
        ("PickPlace", 1),
        ("NutAssembly", 1),
        ("NutAssemblyRound", 1),
        ("ToolHang", 1),
        ("TwoArmHandover", 2),
        ("TwoArmTransport", 2),
    ],
)
@pytest.mark.slow
def test_every_packed_observation_is_understood(stock, task, arms):
    episode = first(stock(task, robots=["Panda"] * arms, steps=12))
    assert episode.verdict == "reproduced"
    assert not mentions(episode.unchecked, "object:")
    assert not mentions(episode.unchecked, "_pos")


@pytest.mark.slow
def test_articulated_joints_are_compared(stock):
    parts = first(stock("Door")).open_loop["object_joint_deg"].parts
    assert set(parts) == {"Door_hinge", "Door_latch_joint"}


@pytest.mark.parametrize("task", ["PickPlaceCan", "NutAssemblySquare", "Stack", "Door"])
@pytest.mark.parametrize("missing", [["env_args"], ["env_args", "model_file"]], ids=" and ".join)
@pytest.mark.slow
def test_the_task_is_told_from_what_is_left(stock, task, missing):
    file = copy_hdf5(stock(task), "a.hdf5", attributes=dict.fromkeys(missing))
    episode = first(file)
    assert mentions(episode.assumed, f"the task is {task},")
    is_knowable = task != "Door" or "model_file" not in missing
    assert episode.verdict in (SOUND if is_knowable else ["unverifiable"])


@pytest.mark.parametrize(
    "dropped",
    [
        ["states"],
        ["states", "obs/robot0_joint_vel", "obs/robot0_gripper_qvel", "obs/robot0_proprio"],
    ],
    ids=["states", "states and velocities"],
)
def test_observations_alone(stock, dropped):
    file = copy_hdf5(stock("PickPlaceCan", start="reset"), "a.hdf5", without(*dropped))
    episode = first(file)
    assert episode.verdict in SOUND
    assert episode.one_step["eef_position_mm"].median < 1e-3


def test_a_door_from_observations_alone(stock):
    episode = first(copy_hdf5(stock("Door"), "a.hdf5", without("states")))
    assert episode.verdict in SOUND


def test_the_era_is_fitted_where_nothing_shows_it(stock):
    bare = {"env_args": None, "model_file": None}
    file = copy_hdf5(stock("PickPlaceCan"), "a.hdf5", without("obs"), attributes=bare)
    episode = first(file)
    assert episode.verdict in SOUND
    assert mentions(episode.assumed, "the actions are those of robosuite 1.5")


def test_a_task_of_another_package_needs_only_its_xml(stock):
    def rename(env_args):
        return json.dumps(json.loads(env_args) | {"env_name": "Coffee_D0"})

    (episode,) = replay.verify(
        copy_hdf5(stock(), "a.hdf5", attributes={"env_args": rename})
    ).episodes
    assert episode.verdict == "reproduced"
    assert episode.success.replayed is None
    assert mentions(episode.unchecked, "object:")
