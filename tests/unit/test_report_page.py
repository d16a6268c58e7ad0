"""The curves, titles and task text that go into `report.html`."""

import pickle

import numpy as np
import pytest

from replay.core.channels import KINDS, Channel
from replay.report import page_data
from replay.report.curves import MAX_POINTS, Curves
from replay.report.task_text import task_text
from tests.support.reports import CHANNELS, TOOL


def test_curves_are_small_however_long_the_episode():
    errors = {channel: np.ones(100_000) for channel in CHANNELS}
    curves = Curves.of(errors, errors)
    assert curves.values.shape == (12, MAX_POINTS)
    assert len(pickle.dumps(curves)) < 6000


def test_a_curve_follows_the_worst_part_and_leaves_gaps():
    errors = {
        Channel(TOOL.kind, "left"): np.array([0, 1, np.nan, np.nan, np.inf]),
        Channel(TOOL.kind, "right"): np.array([0, 2, 3, np.nan]),
        Channel("joint_rad", "left"): np.array([0, np.nan, np.nan]),
    }
    curves = Curves.of(errors, {})
    assert curves.open_loop == (TOOL.kind,)
    np.testing.assert_array_equal(curves.values, [[0, 2, 3, np.nan, 65504]])


def test_every_kind_of_channel_has_a_title():
    assert list(page_data._TITLES) == list(KINDS)


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ({"problem_info": '{"language_instruction": "open it"}'}, "open it"),
        ({"tasks": ["pick", "place"]}, "pick; place"),
        ({"instruction": "caf\udce9"}, "caf?"),
        ({"task": "a" * 9999}, "a" * 500 + "…"),
        ({"task": np.arange(3), "lang": "|  |", "ep_meta": "{", "problem_info": "[1]"}, None),
    ],
    ids=["json", "list", "not UTF-8", "long", "no text"],
)
def test_task_text(attributes, text):
    assert task_text(attributes) == text
