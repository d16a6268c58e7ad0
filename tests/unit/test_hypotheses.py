"""Each hypothesis on arrays: a mistake is made in known values, and the search has to name it."""

from pathlib import Path
from types import SimpleNamespace as Stub

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.spatial.transform import Rotation

from replay.conventions.corrected_record import CorrectedRecord
from replay.core.episode import Origin
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import ACTIONS
from replay.diagnosis.hypotheses import (
    HYPOTHESES,
    copied_state,
    dropped_steps,
    normalized,
    row_order,
    stale,
    start_state,
    subsampled,
)
from replay.diagnosis.parts import ANGLE_UNITS, LENGTH_UNITS, GripperRange, Part, joined
from replay.diagnosis.search import search
from replay.formats.base import Record

ROWS = 150


def smooth(seed, width):
    values = gaussian_filter1d(np.random.default_rng(seed).normal(size=(ROWS, width)), 4, axis=0)
    return 0.3 * values / values.std(axis=0)


JOINTS = smooth(0, 14) + np.linspace(-1, 1, 14)
JOINTS[:, [6, 13]] = 0.5 + 0.5 * np.sin(np.arange(ROWS)[:, None] / [9, 13])
STATE = uniform_filter1d(JOINTS, 3, axis=0, origin=1, mode="nearest")
DELTAS = smooth(1, 6)
TURNS = Rotation.from_rotvec(smooth(2, 3) + np.array([0.5, -1, 0.3]))
ARMS = np.arange(14) % 7 < 6


def part(kind, owner, start, implied, **fields):
    cells = tuple(("a", start + index) for index in range(implied.shape[1]))
    return Part(kind, owner, cells, joined([implied], [ROWS]), 1e-4, **fields)


def two_arms():
    parts = []
    for at, arm in ((0, "left"), (7, "right")):
        joints, gripper = JOINTS[:, at : at + 6], JOINTS[:, at + 6 : at + 7]
        state = {"state": Origin("state", at, at + 6)}
        parts.append(part("joints", arm, at, joints, units=ANGLE_UNITS, **state))
        state = {"state": Origin("state", at + 6, at + 7)}
        parts.append(part("gripper", arm, at + 6, gripper, gripper=GripperRange(0, 1), **state))
    return JOINTS, parts


def tool_deltas():
    move = part("move", "arm", 0, DELTAS[:, :3], units=LENGTH_UNITS)
    return DELTAS, [move, part("turn", "arm", 3, DELTAS[:, 3:], rad_per_unit=0.5)]


def tool_rotation():
    wxyz = TURNS.as_quat()[:, [3, 0, 1, 2]]
    return wxyz, [part("rotation", "arm", 0, wxyz, encoding="wxyz")]


def record_of(stored):
    return CorrectedRecord(Record("demo", Path("a"), {"a": stored.copy(), "state": STATE}, {}, {}))


def best(stored, parts):
    return search([Comparison([record_of(stored)], [ROWS], parts, ACTIONS)])[0]


def euler_turns(deltas):
    return np.c_[deltas[:, :3], Rotation.from_rotvec(deltas[:, 3:] / 2).as_euler("xyz") * 2]


def in_arms(values, others):
    return np.where(ARMS, values, others)


YAW = Rotation.from_euler("z", 35, degrees=True)
UNDONE = {
    "axis_sign": (two_arms, lambda a: a * np.where(np.arange(14) == 8, -1, 1)),
    "column_order": (two_arms, lambda a: np.roll(a, 7, axis=1)),
    "units": (two_arms, lambda a: in_arms(np.degrees(a), a)),
    "scale": (tool_deltas, lambda a: 0.8 * a),
    "normalized": (tool_deltas, lambda a: (a - a.mean(axis=0) - 0.1) / np.arange(2, 8)),
    "frame": (tool_deltas, lambda a: YAW.apply(a.reshape(-1, 3)).reshape(a.shape)),
    "rotation_encoding": (tool_deltas, euler_turns),
    "quaternion_order": (tool_rotation, lambda a: np.roll(a, -1, axis=1)),
    "gripper flipped": (two_arms, lambda a: in_arms(a, 1 - a)),
    "gripper curved": (two_arms, lambda a: in_arms(a, np.expm1(0.7 * a) / np.expm1(0.7))),
    "absolute_vs_delta from the state": (two_arms, lambda a: a - STATE * ARMS),
    "absolute_vs_delta by a mask": (two_arms, lambda a: a - STATE * (np.arange(14) < 4)),
    "absolute_vs_delta in chunks": (two_arms, lambda a: a - STATE[np.arange(ROWS) // 8 * 8] * ARMS),
}


@pytest.mark.parametrize("case", UNDONE)
def test_a_mistake_is_named_alone_and_its_corrections_restore_the_values(case):
    layout, mistake = UNDONE[case]
    values, parts = layout()
    found, record = best(mistake(values), parts), record_of(mistake(values))
    assert found.kinds == case.split()[:1]
    for fault in found.flat():
        for correction in fault.corrections:
            correction.apply(record)
    np.testing.assert_allclose(record.read(["a"]), values, atol=2e-3)


def test_the_manuals_example_of_a_new_cause_works(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/diagnose.md").read_text()
    names = vars(normalized) | {"np": np}
    exec(page.split("```py\n")[1].split("```")[0], names)
    monkeypatch.setattr("replay.diagnosis.search.HYPOTHESES", (*HYPOTHESES, names["Offset"]()))
    assert best(JOINTS + 0.2 * (np.arange(14) < 6), two_arms()[1]).kinds == ["offset"]


@pytest.mark.parametrize("layout", [two_arms, tool_deltas, tool_rotation])
def test_right_values_have_no_fault(layout):
    assert not best(*layout()).faults


def test_unrelated_values_have_no_fault():
    explanations = search(
        [Comparison([record_of(smooth(9, 6))], [ROWS], tool_deltas()[1], ACTIONS)]
    )
    assert all(each.is_loose for each in explanations if each.faults)


@pytest.mark.parametrize(
    ("shifted", "words"),
    [(slice(None), "two steps late: action[t]"), (slice(7, 14), "two steps late in a[7:14]")],
)
def test_a_shift_is_found_in_any_group_of_columns(shifted, words):
    stored = JOINTS.copy()
    stored[:, shifted] = np.roll(stored[:, shifted], 2, axis=0)
    (fault,) = best(stored, two_arms()[1]).faults
    assert fault.kind == "time_shift" and words in fault.description


def test_a_constant_column_has_no_shift():
    _, parts = two_arms()
    comparison = Comparison([record_of(np.ones_like(JOINTS))], [ROWS], parts, ACTIONS)
    (shift,) = (each for each in HYPOTHESES if each.kind == "time_shift")
    assert not list(shift.from_values(comparison))


@pytest.mark.parametrize(
    ("layout", "mistake", "kind", "words"),
    [
        (tool_deltas, lambda a: uniform_filter1d(a, 5, axis=0), "smoothed", "centred mean of 5"),
        (tool_deltas, lambda a: a.clip(-0.4, 0.4), "normalized", "clipped"),
        (two_arms, lambda a: in_arms(a, a > 0.5), "gripper", "only 0 or 1"),
    ],
)
def test_lost_values_are_named_with_a_remedy(layout, mistake, kind, words):
    values, parts = layout()
    (fault,) = best(mistake(values), parts).faults
    assert fault.kind == kind and words in fault.description and fault.remedy


@pytest.mark.parametrize("every", [1, 2, 8])
def test_stale_observations_have_a_steady_beat(every):
    held = STATE[np.arange(ROWS) // every * every]
    assert stale.rows_between_updates(held) == (every if every > 1 else 0)


def test_a_pause_is_not_stale():
    assert not stale.rows_between_updates(STATE[np.r_[:40, [40] * 9, 41:ROWS]])


def test_rows_out_of_order_are_told_from_gaps():
    swapped, with_gaps = (
        STATE[np.r_[:30, 70:110, 30:70, 110:ROWS]],
        STATE[np.r_[:30, 70:90, 120:150]],
    )
    assert row_order.jumps_rejoin(swapped) and not row_order.jumps_rejoin(with_gaps)
    assert row_order.is_shuffled(np.random.default_rng(1).permutation(STATE))
    assert not row_order.is_shuffled(swapped)


@pytest.mark.parametrize(
    ("actions", "words"),
    [
        (STATE, "of their own row"),
        (STATE[1:], "of the next row"),
        (np.diff(STATE, axis=0), "differences between logged states"),
        (JOINTS + smooth(5, 14) / 5, None),
        (14 * (STATE[-1] - STATE), None),  # a script that steers to a waypoint
    ],
)
def test_actions_that_were_made_from_the_states(monkeypatch, actions, words):
    monkeypatch.setattr(copied_state, "_tables", lambda _: [(actions, STATE)])
    decoded = Stub(setup=Stub(rate_hz=50), model_free=Stub(commands={}))
    fault = copied_state.CopiedState().loss(Stub(decoded=decoded))
    assert words in fault.description if words else fault is None


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_an_action_goes_a_part_of_the_way_to_the_next_kept_target(stride):
    episode = Stub(log=Stub(commands=JOINTS[:-1:stride]), decoded=Stub(actions=JOINTS[1::stride]))
    assert subsampled._stride_by_targets(episode) == (stride if stride > 1 else 0)


@pytest.mark.parametrize(
    ("rows", "gaps"), [(np.arange(30), []), (np.r_[:9, 12:30], [9]), (np.arange(0, 60, 2), [])]
)
def test_gaps_in_a_clock_are_dropped_steps_unless_every_step_has_one(rows, gaps):
    inputs = Stub(clock=Stub(times_s=rows / 20, period_s=0.05))
    steps = Stub(assessment=Stub(checked=Stub(episode=Stub(inputs=inputs))))
    assert dropped_steps._clock_gaps(steps).tolist() == gaps


@pytest.mark.parametrize(("failing", "skipped"), [([1], [1]), ([1, 2], [1, 2]), (range(60), [])])
def test_a_start_is_wrong_only_if_the_later_steps_agree(monkeypatch, failing, skipped):
    steps = Stub(is_failing=np.isin(np.arange(ROWS), failing))
    monkeypatch.setattr(start_state, "StepErrors", Stub(of=lambda _: steps))
    faults = start_state.StartState().from_replay(Stub(trial=Stub(result=Stub(first_divergence=1))))
    assert [fault.corrections[0].rows for fault in faults] == skipped
