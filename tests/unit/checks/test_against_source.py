"""A converted episode against its original."""

import numpy as np

from replay.checks.against_source import check_actions, check_rows, check_unnamed_numbers
from replay.pipeline.source.pairing import anchors, filled
from tests.support.arrays import found, tool_path_m

PATH_M = tool_path_m() + np.linspace(0, 1e-3, 80)[:, None]


def test_rows_may_be_trimmed_and_repeats_left_out():
    actions = PATH_M.copy()
    actions[21:24] = actions[20]
    assert found(check_rows(np.r_[5:21, 24:60], actions)) == []
    assert found(check_rows(np.r_[5:21, 25:60], actions)) == [("MISSING_ROW", 16)]
    assert found(check_rows(np.r_[5:21, 10:60], actions)) == [("MISSING_ROW", 16)]


def test_actions_may_be_rounded_and_not_changed():
    assert found(check_actions(PATH_M.astype(np.float16), PATH_M)) == []
    assert found(check_actions(PATH_M + 0.003 * (np.arange(80) == 7)[:, None], PATH_M)) == [
        ("CONTRADICTION", 8)
    ]


def test_unnamed_numbers_are_copies_foreign_or_of_another_row():
    cells = {0: PATH_M[:-1, 1], 1: PATH_M[:-1, 0], 2: np.cos(PATH_M[:-1, 0]), 3: np.zeros(79)}
    results = list(check_unnamed_numbers("state", cells, {"path": PATH_M}))
    assert results == [("state[0:2]", True), ("state[2:4]", False)]
    early = {0: PATH_M[1:, 0]}
    assert found(check_unnamed_numbers("state", early, {"path": PATH_M})) == [("TIME_SHIFT", 0)]
    assert found(check_unnamed_numbers("next.state", early, {"path": PATH_M})) == []


def test_any_selection_of_rows_is_found_again_in_float32(random):
    original = random.normal(size=(60, 5))
    original[30:34] = original[30]  # repeated rows have no anchor of their own
    rows = np.r_[random.integers(1, 20) : 40, 45:55]
    converted = original[rows][:, random.permutation(5)[:3]].astype(np.float32)
    assert filled(anchors([converted], [original], len(rows))).tolist() == rows.tolist()
