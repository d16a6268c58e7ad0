"""`replay.testing`, as a user's own suite would call it."""

import h5py
import numpy as np
import pytest

import replay
import replay.testing
from replay.testing import assert_replays, assert_round_trip, episode_from_arrays, faults
from tests.helpers import HUMAN, convention
from tests.support import joint_faults, lerobot_files
from tests.support.aloha_recorder import CUBE
from tests.support.assertions import failure, with_values
from tests.support.faults import copy_hdf5, first_rows, late
from tests.support.joint_faults import ROBOTWIN

LIFT = "robosuite/lift-ph.hdf5"
CANONICAL = "lerobot/canonical80-v3.0"


@pytest.fixture(scope="module")
def lift(data):
    """`lift(change)` is a 7-D episode from arrays, whose actions went through `change`."""
    with h5py.File(data / LIFT) as file:
        demo = file["data/demo_0"]
        actions, states, xml = demo["actions"][()], demo["states"][()], demo.attrs["model_file"]
    return lambda change=np.copy: episode_from_arrays(
        {"actions": change(actions), "states": states}, attributes={"model_file": xml.encode()}
    )


@pytest.fixture(scope="module")
def aloha(data):
    """The same, 14-D, and before the cube is touched."""
    columns = joint_faults.read(data / CUBE / "episode_0.hdf5")
    actions, qpos = columns["action"][:130], columns["observations/qpos"][:130]
    return lambda change=np.copy: episode_from_arrays(
        {"action": change(actions), "observations": {"qpos": qpos.tolist()}},
        attributes={"sim": True},
        id="cube",
    )


def there_and_back(actions):
    mean, deviation = actions.mean(axis=0), actions.std(axis=0) + 1e-6
    return ((actions - mean) / deviation).astype(np.float32) * deviation + mean


def test_sound_data_passes_and_gives_its_report(data, lift, aloha):
    drifting = assert_replays(data / "robosuite/can-mg.hdf5", episodes="demo_1")
    assert [own.verdict for own in drifting.episodes] == ["drifted"]
    report = assert_replays(episode for episode in (lift(), aloha()))
    assert [(own.id, own.is_sound) for own in report.episodes] == [("episode_0", 1), ("cube", 1)]


@pytest.mark.slow
def test_a_faulty_file_fails_with_its_diagnosis_until_its_convention_is_pinned(data):
    file = copy_hdf5(data / LIFT, "a.hdf5", late, episodes=["demo_0"])
    said = failure(assert_replays, file)
    assert "time_shift: Actions are one step late" in said and "demo_0 is mismatched" in said
    pinned = convention('[[corrections]]\ndo = "shift"\ncolumns = ["actions"]\nsteps = 1')
    assert assert_replays(file, config=pinned).exit_code == 0
    assert assert_round_trip(file, there_and_back, config=pinned).exit_code == 0
    said = failure(assert_round_trip, file, lambda actions: actions[1:], config=pinned)
    assert said.splitlines()[1:] == ["demo_0: shape: (58, 7) went in, and (57, 7) came out"]
    assert "even without the function" in failure(assert_round_trip, file, there_and_back)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (faults.shifted(-1), "time_shift"),
        (faults.scaled(0.8), "scale"),
        (faults.negated(2), "axis_sign"),
        (faults.reordered([2, 1, 0, 3, 4, 5, 6]), "column_order"),
        (faults.normalized(), "normalized"),
        (faults.clipped(-0.5, 1), "clipped actions"),
        (faults.flipped_gripper(closed=1, open=-1), "gripper"),
    ],
)
@pytest.mark.sweep
def test_each_fault_is_named_in_7_d(lift, fault, kind):
    said = failure(assert_round_trip, lift(), fault)
    assert "do not survive the function" in said and "is mismatched" in said
    assert f"{kind}: " in said


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (faults.shifted(), "time_shift"),
        (faults.reordered(np.roll(np.arange(14), 7)), "column_order"),
        (faults.flipped_gripper(closed=0, open=1), "gripper"),
    ],
)
@pytest.mark.slow
def test_faults_are_named_in_14_d(aloha, fault, kind):
    assert failure(assert_replays, aloha(fault)).splitlines()[1].startswith(f"{kind}: ")


def test_a_true_inverse_passes_in_every_layout(data, lift, aloha):
    stock = joint_faults.edited(data / ROBOTWIN / "episode0.hdf5", lambda own: own.pop("action"))
    widths = []

    def function(actions):
        widths.append(actions.shape[1])
        return there_and_back(actions)

    for recording in (lift(), aloha(), stock, data / CANONICAL, data / HUMAN):
        assert assert_round_trip(recording, function, episodes="0").exit_code == 0
    assert widths == [7, 14, 14, 80, 7]


def test_the_function_does_not_get_a_row_of_padding(data):
    binary = with_values(np.s_[:, 6], lambda grip: np.where(grip > 0, 1, -1))
    assert assert_round_trip(data / HUMAN, binary, episodes="0").episodes[0].steps == 20


def test_the_range_of_a_gripper_of_which_only_the_sign_acts(lift):
    halved = faults.scaled([1] * 6 + [0.5])
    said = failure(assert_replays, lift(halved))
    assert "the gripper's range: actions[6] ranges from -0.5 to 0.5" in said
    assert assert_replays(lift(halved), check_gripper_range=False).exit_code == 0
    said = failure(assert_round_trip, lift(), halved)
    assert "actions[6] ranges from -1 to 1 before the function, and from -0.5 to 0.5 after" in said


@pytest.mark.slow
def test_the_range_of_a_gripper_that_is_clipped(aloha):
    said = failure(assert_replays, aloha(faults.scaled(([1] * 6 + [100]) * 2)))
    assert "gripper: " in said


def test_clipping_that_the_controller_would_do_too(data):
    source = data / "robosuite/lift-1.4.hdf5"  # whose actions go up to 3.75
    file = copy_hdf5(source, "a.hdf5", first_rows(60), episodes=["demo_1"])
    assert assert_replays(file).exit_code == 0
    said = failure(assert_round_trip, file, faults.clipped(-1, 1))
    assert "demo_1: clipped actions: actions[" in said and "mismatched" not in said


def test_a_change_that_no_logged_state_shows(data, lift):
    said = failure(assert_round_trip, lift(), with_values(np.s_[-1, 0], 0.1))
    assert "changed values: actions[0] at step 58" in said and "mismatched" not in said
    unused = with_values(np.s_[:, 75], 1)
    said = failure(assert_round_trip, data / CANONICAL, unused, episodes="0")
    assert "changed values: actions[75]" in said


def test_nan(lift, aloha):
    nan = with_values(np.s_[5, 2], np.nan)
    for episode in (lift, aloha):
        assert "is NaN or huge at row 5" in failure(assert_replays, episode(nan))
        assert "NaN: actions[2] at step 5" in failure(assert_round_trip, episode(), nan)


def test_a_normaliser_that_divides_by_zero(data):
    def function(actions):
        with np.errstate(invalid="ignore"):
            return actions / np.abs(actions).max(axis=0) * np.abs(actions).max(axis=0)

    said = failure(assert_round_trip, data / CANONICAL, function, episodes="0")
    assert "It is constant, so a normaliser may have divided by zero" in said


def test_what_was_not_checked_is_no_pass(data):
    assert "nothing was checked" in failure(assert_replays, [])
    assert "nothing was checked" in failure(assert_round_trip, [], np.copy)
    short = copy_hdf5(data / LIFT, "a.hdf5", first_rows(1))
    assert "demo_0 is unverifiable" in failure(assert_replays, short)
    assert "demo_0 is unverifiable" in failure(assert_round_trip, short, np.copy)
    # The replay reads no unused slot, but a function that never ran has not been tested.
    folder = lerobot_files.edited(data / CANONICAL, lambda _, action: action[:, 75].fill(np.nan))
    assert "could not be sent" in failure(assert_round_trip, folder, np.negative, episodes="0")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: episode_from_arrays({"actions": [[0, 0], [0]]}), "unequal width"),
        (lambda _: episode_from_arrays({"model_file": "<mujoco/>"}), "Pass it in attributes"),
        (lambda _: assert_replays({"actions": np.zeros((3, 7))}), "episode_from_arrays"),
        (lambda _: assert_replays(None), "Pass a path"),
        (lambda _: assert_replays("nowhere"), "does not exist"),
        (lambda episode: assert_round_trip(episode, lambda a: {"a": a}), "an array of numbers"),
    ],
)
def test_wrong_usage_is_no_assertion_error(aloha, call, message):
    with pytest.raises(replay.ReplayError, match=message):
        call(aloha())
