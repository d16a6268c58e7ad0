"""The real recordings give the results that release 0.1.0 (commit c98af52) gave.

`released_results.json` holds each channel's median and maximum, on the MuJoCo of constraints.txt.
"""

import json
from pathlib import Path

import pytest

import replay

RELEASED = json.loads(Path(__file__).with_name("released_results.json").read_text())
SLOW = ("robosuite/two-arm-handover.hdf5",)
FAR_INSIDE = 0.1  # as a share of each channel's tolerance
# An error may change by this share of itself, or by this share of its channel's tolerance.
RELATIVE, OF_TOLERANCE = 0.02, 1e-4


def tolerance_of(result, channel):
    """A camera is held to the tool's tolerance, and a relative observation to an object's."""
    return result.tolerances[channel.replace("camera", "eef").replace("derived", "object")]


def may_be_chaotic(result, released):
    """Contact with an object amplifies rounding, which differs between processors."""
    errors = released["open_loop"]
    has_objects = "object_position_mm" in errors
    return has_objects and any(
        worst > FAR_INSIDE * tolerance_of(result, channel) for channel, (_, worst) in errors.items()
    )


def assert_same_errors(result, released, measure, statistics):
    for channel, figures in released[measure].items():
        expected = dict(zip(("median", "max"), figures, strict=True))
        slack = OF_TOLERANCE * tolerance_of(result, channel)
        for statistic in statistics:
            today = getattr(getattr(result, measure)[channel], statistic)
            where = f"{result.id}: the {statistic} of {channel} in {measure}"
            assert today == pytest.approx(expected[statistic], rel=RELATIVE, abs=slack), where


def assert_same_result(result, released):
    today = result.model_dump()
    if released["simulator"] is None:  # a robot without a model, which was not replayed
        assert result.verdict != "mismatched", result.reason
        assert result.steps == released["steps"]
        return
    for key in ("steps", "simulator"):
        assert today[key] == released[key], f"{result.id}: {key}"
    for measure in ("open_loop", "one_step"):
        assert today[measure].keys() == released[measure].keys(), f"{result.id}: {measure}"
    assert result.success.logged == released["success"]["logged"], result.id
    if any("judging by its grasp" in note for note in result.assumed):  # the release had no objects
        before_mm = released["one_step"]["eef_position_mm"][0]
        assert result.is_sound and result.one_step["eef_position_mm"].median <= before_mm * 1.02
        return
    assert_same_errors(result, released, "one_step", ["median"])
    if may_be_chaotic(result, released):
        assert result.is_sound, f"{result.id}: {result.reason}"
        return
    assert result.verdict == released["verdict"], f"{result.id}: {result.reason}"
    assert result.first_divergence == released["first_divergence"], result.id
    assert result.success.replayed == released["success"]["replayed"], result.id
    assert_same_errors(result, released, "open_loop", ["median", "max"])


@pytest.mark.parametrize(
    "dataset", [pytest.param(n, marks=pytest.mark.slow if n in SLOW else ()) for n in RELEASED]
)
@pytest.mark.sweep
def test_a_dataset_gives_the_released_results(data, dataset):
    results = replay.verify(data / dataset).episodes
    assert [result.id for result in results] == list(RELEASED[dataset])
    for result in results:
        released = RELEASED[dataset][result.id]
        assert_same_result(result, released)
        # Where each part has a column of commands, the release read only one of them.
        assert result.actions_digest == released["actions_digest"] or "droid" in dataset
