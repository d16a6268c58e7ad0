"""RoboCasa and DexMimicGen, whose tasks stock robosuite lacks."""

import pytest

import replay
from tests.helpers import first, mentions
from tests.support import lerobot_files
from tests.support.faults import copy_hdf5, first_rows

KITCHEN = "robosuite/robocasa-kitchen.hdf5"


def times(index, factor):
    def change(columns):
        columns["actions"][:, index] *= factor

    return change


@pytest.mark.slow
@pytest.mark.parametrize("case", ["robocasa-task-name.hdf5", "dexmimicgen-task-name.hdf5"])
def test_a_recorded_xml_and_controller_are_enough(field, case):
    for result in replay.verify(field / "cases" / case).episodes:
        assert (result.verdict, result.evidence) == ("reproduced", "scene"), result.reason
    # The two hands touch almost throughout, so the fault has to exceed a contact's threshold.
    faulty = copy_hdf5(field / "cases" / case, "a.hdf5", times(slice(0, 3), -5))
    assert first(faulty).verdict == "mismatched"


@pytest.mark.slow
def test_a_base_action_that_was_logged_after_it_was_turned_is_caught(field):
    assert replay.verify(field / "cases/base-action-turned.hdf5").counts["mismatched"] == 2


@pytest.mark.slow
def test_the_kitchen_of_2024_is_sound_without_its_meshes(field):
    result = first(field / KITCHEN)
    assert (result.verdict, result.environment) == ("reproduced", "robocasa"), result.reason


@pytest.mark.slow
@pytest.mark.parametrize(("index", "rows"), [(4, (25, 135)), (7, (25, 0))], ids=["arm", "base"])
def test_a_fault_in_the_kitchen_is_caught(field, index, rows):
    count, start = rows
    file = copy_hdf5(field / KITCHEN, "a.hdf5", first_rows(count, start))
    assert first(file).is_sound
    file = copy_hdf5(field / KITCHEN, "b.hdf5", first_rows(count, start), times(index, 0.9))
    assert first(file).verdict == "mismatched"


def test_the_lerobot_form_without_extras(field):
    folder = field / "cases/robocasa-lerobot"
    for result in replay.verify(folder).episodes:
        assert (result.is_sound, result.evidence) == (True, "arm"), result.reason
        assert mentions(result.unchecked, "the base and the torso")

    def slower(state, action):
        action[:, 5:11] *= 0.9

    assert replay.verify(lerobot_files.edited(folder, slower)).counts["mismatched"] == 2


def test_a_robot_whose_inertia_is_in_missing_meshes_says_so(field):
    result = first(field / "robosuite/two-arx5-custom.hdf5")
    assert (result.verdict, result.evidence) == ("unverifiable", "none")
    assert "inertia" in result.reason and "base_link.STL" in result.reason
