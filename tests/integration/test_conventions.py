"""Convention and environment files."""

from pathlib import Path

import h5py
import pytest

import replay
from tests.helpers import convention, first, mentions
from tests.support.faults import copy_hdf5, without


@pytest.mark.slow
def test_the_controller_and_rate_can_be_stated(stock):
    source = stock(control_freq=10, controller={"input_type": "absolute", "kp": 200})
    file = copy_hdf5(source, "a.hdf5", without("states"), attributes={"env_args": None})
    assert first(file).verdict == "mismatched"
    stated = convention('[recorder]\nrate_hz = 10\n[controller]\ninput_type = "absolute"\nkp = 200')
    assert first(file, config=stated).verdict in ("reproduced", "drifted")


def test_columns_can_be_renamed(stock):
    def rename(columns):
        columns["commands"] = columns.pop("actions")
        columns["obs/tool"] = columns.pop("obs/robot0_eef_pos") + 0.01

    file = copy_hdf5(stock(), "a.hdf5", rename)
    actions = 'columns.actions = "commands"\n'
    assert mentions(first(file, config=convention(actions)).unchecked, "tool")
    tool = 'observations.tool = { kind = "position", of = "robot0_eef" }'
    assert "'tool' is 17.3 mm" in first(file, config=convention(actions + tool)).reason


def test_quaternion_order(stock):
    assert (
        first(stock(), config=convention('columns.quaternion_order = "wxyz"')).verdict
        == "mismatched"
    )


def test_a_file_as_windows_saves_it(stock):
    Path("c.toml").write_text("version = 1\ncontroller.kp = 100\n", "utf-8-sig", newline="\r\n")
    assert first(stock(), config="c.toml").verdict == "mismatched"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tolerance]", "unknown key 'tolerance'. Did you mean 'tolerances'"),
        ("recorder.rate = 10", "recorder: unknown key 'rate'. Did you mean 'rate_hz'"),
        ("tolerances.gripper_mm = -1", "tolerances.gripper_mm: .* greater than 0"),
        ("tolerances.gripper_mm = nan", "tolerances.gripper_mm"),
        ("controller.kp = true", "kp cannot be true"),
        ('controller.kp = "high"', "controller.kp: Input should be"),
        ('preset = "robosuit"', "Did you mean 'robosuite'"),
        ('recorder.env = "lif"', "Did you mean 'lift'"),
        ("a = ", r"not valid TOML.*line 2"),
    ],
)
def test_mistakes_are_named(stock, text, message):
    with pytest.raises(replay.ReplayError, match=message):
        replay.verify(stock(), config=convention(text))


@pytest.mark.parametrize("written", ['"1.5"', "1.5", '"1.5.2"'])
def test_a_release_as_people_write_it(stock, written):
    assert (
        first(stock(), config=convention(f"recorder.robosuite = {written}")).verdict == "reproduced"
    )


def test_an_environment_folder_supplies_the_model_and_the_rule(stock):
    Path("tall").mkdir()
    with h5py.File(stock()) as file:
        Path("tall/scene.xml").write_text(file["data/demo_0"].attrs["model_file"])
    Path("tall/env.toml").write_text(
        'version = 1\nrobosuite_task = "Lift"\nmodel = "scene.xml"\n'
        'success = { rule = "lifted", object = "cube", height_m = 1.0 }\n'
    )
    episode = first(copy_hdf5(stock(), "a.hdf5", attributes={"model_file": None}), env="tall")
    assert episode.open_loop["object_position_mm"].max < 0.01
    assert (episode.success.logged, episode.success.replayed) == (True, False)
