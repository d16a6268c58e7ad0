"""Where rows were lost no replay can pass, and the loss is still named."""

import re
from pathlib import Path

import numpy as np
import pytest

import replay
from tests.support import planting as p

SCATTERED_ROWS = [17, 19, 25, 26, 52, 90, 104, 158, 162, 198, 201, 205, 217, 279, 298, 299, 305]
SCATTERED_ROWS += [315, 333, 336, 355, 369, 424, 425, 490]


def causes_of(log, data):
    return {cause.kind: cause for cause in replay.diagnose(p.save(log, data, Path("a"))).causes}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        # That arm rests in the first episode.
        ("robotwin", [p.axis_sign(indices=[2, 0]), p.subsampled(stride=2)]),
        # Its script starts with a jump.
        ("aloha-cube", [p.subsampled(stride=3)]),
        # Its rough fit proposes absolute poses.
        ("lift-mh", [p.subsampled(stride=3)]),
        # Its actions jump.
        ("can-mg", [p.subsampled(stride=3)]),
        ("lerobot-aloha", [p.action_units(units="degrees"), p.subsampled(stride=2)]),
        (
            "aloha-human",
            [
                p.start_state(
                    offsets=[
                        (
                            "observations/qpos",
                            0,
                            [-0.0512, -0.0554, 0.0859, -0.0531, -0.0708, -0.0962],
                        )
                    ]
                ),
                p.subsampled(stride=2),
            ],
        ),
        ("lift-mh", [p.observation_units(per_metre=100), p.subsampled(stride=3)]),
        ("lift-ph", [p.observations_shifted(steps=2), p.subsampled(stride=2)]),
        ("lift-mh", [p.gains_misstated(kp=80), p.rows_dropped(rows=[[17]])]),
        ("can-mg", [p.clipped(share=0.0291), p.rows_dropped(rows=[[26, 31, 59], [14, 77, 87]])]),
        (
            "aloha-human",
            [
                p.start_state(
                    offsets=[
                        (
                            "observations/qpos",
                            0,
                            [-0.0781, 0.0943, 0.0487, -0.0709, -0.0601, 0.0346],
                        )
                    ]
                ),
                p.rows_dropped(rows=[SCATTERED_ROWS]),
            ],
        ),
    ],
    ids=p.case_id,
)
def test_a_loss_is_named_and_no_cause_is_invented_beside_it(data, name, faults):
    path = p.plant(data, name, faults, "faulty")
    causes = replay.diagnose(path, out="out").causes
    assert {cause.kind for cause in causes} <= {fault.kind for fault in faults}
    assert causes[-1].kind == faults[-1].kind
    assert "Convert the source again" in causes[-1].remedy
    assert replay.verify(path, config="out/convention.toml").exit_code == 1


@pytest.mark.slow
def test_a_log_is_not_scaled_down_until_it_passes(data):
    faults = [p.joint_deltas(from_state=False), p.subsampled(stride=2)]
    path = p.plant(data, "aloha-cube", faults, "faulty")
    causes = replay.diagnose(path, out="out").causes
    assert causes and not {"scale", "normalized", "units"} & {cause.kind for cause in causes}
    assert replay.verify(path, config="out/convention.toml").exit_code == 1


@pytest.mark.slow
def test_joint_actions_that_were_zeroed_are_unexplained(data):
    log = p.load(data, "canonical80")
    log.change_actions(lambda actions, _: 0 * actions)
    assert list(causes_of(log, data)) == ["unexplained"]


@pytest.mark.slow
@pytest.mark.parametrize("stride", [2, 3, 4])
def test_the_rows_lost_of_a_keyboard_demonstration_are_counted(data, stride):
    log = p.load(data, "lift-1.4")
    log.change_columns("", lambda values: values[::stride])
    for columns in log.episodes:
        columns["states"][:, 0] /= stride
    (cause,) = causes_of(log, data).values()
    assert f"Only one row in {stride} was kept" in cause.message and len(cause.episodes) == 3


@pytest.mark.slow
def test_thinned_rows_are_named_where_their_rate_is_stated_truly(data):
    log = p.load(data, "lerobot-aloha")
    log.change_columns("", lambda values: values[::2])
    log.metadata["rate_hz"] = 25
    (cause,) = causes_of(log, data).values()
    assert "in 2 was kept, so the data is at 25 Hz and its actions are for 50" in cause.message


@pytest.mark.slow
def test_a_gap_is_named_by_its_stored_row_and_only_in_the_episode_that_has_it(data):
    log = p.load(data, "robotwin")
    log.change_actions(lambda actions, _: actions * np.where(np.arange(14) % 7 == 1, -1, 1))
    columns = log.episodes[1]
    row = int(np.abs(np.diff(columns["action"][:, :6], axis=0)).max(axis=1).argmax())
    columns.update({name: np.delete(values, row, axis=0) for name, values in columns.items()})
    causes = replay.diagnose(p.save(log, data, Path("a"))).causes
    assert [(cause.kind, sorted(cause.episodes)) for cause in causes] == [
        ("axis_sign", ["episode0", "episode1"]),
        ("dropped_steps", ["episode1"]),
    ]
    assert re.search(rf"before row {row} of episode1", causes[1].message)


@pytest.mark.slow
def test_a_gap_after_the_first_row_is_no_wrong_start(data):
    log = p.load(data, "lift-ph")
    log.change_columns("", lambda values: np.delete(values, [1, 2, 3, 25], axis=0))
    (cause,) = causes_of(log, data).values()
    assert "before rows 1, 22 of" in cause.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "words"),
    [(np.arange(0, 140, 3), "one row in 3"), (np.delete(np.arange(140), [30, 31]), "are missing")],
)
def test_episodes_that_lost_rows_in_different_ways_each_get_their_own_cause(data, kept, words):
    log = p.load(data, "robotwin")
    for columns, rows in zip(log.episodes, (slice(None, None, 2), kept), strict=True):
        columns.update({name: values[rows] for name, values in columns.items()})
    causes = replay.diagnose(p.save(log, data, Path("a"))).causes
    by_episodes = {tuple(cause.episodes): cause.message for cause in causes}
    assert "one row in 2" in by_episodes["episode0",] and words in by_episodes["episode1",]
