"""The summary on the terminal."""

from io import StringIO

import pytest
from rich.console import Console

from replay.report.model import EpisodeResult, Report, Success
from replay.report.summary import print_summary


def summary_of(*fields):
    episodes = [
        EpisodeResult(id=f"demo_{n}", position=n, verdict="reproduced", reason="It agrees.", **own)
        for n, own in enumerate(fields)
    ]
    report = Report(path="data", versions={}, tolerances={}, episodes=episodes)
    print_summary(report, Console(file=(text := StringIO()), width=200))
    return [line.strip(" -") for line in text.getvalue().splitlines()]


def test_warnings_that_differ_in_their_figures_do_not_hide_a_rare_one():
    common = [{"warnings": [f"{n // 2} go as far as -{n // 2}.5e-3"]} for n in range(40)]
    lines = summary_of(*common, {"warnings": ["the last 3 rows repeat"]})
    assert "0 go as far as -0.5e-3; the figures vary (40 of 41)" in lines
    assert "the last 3 rows repeat (1 of 41)" in lines


def test_warnings_about_different_columns_stay_apart():
    columns = ["state[0:7]", "state[7:14]", "robot0_eef_pos", "robot1_eef_pos"]
    warnings = [f"'{column}' jumps" for column in columns]
    assert set(warnings) <= set(summary_of({"warnings": warnings}))


def test_an_episode_with_a_warning_twice_counts_once():
    lines = summary_of({"warnings": ["step 4 jumps", "step 9 jumps"]}, {})
    assert "step 4 jumps; the figures vary (1 of 2)" in lines


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([(True, None), (None, None)], []),
        (
            [(True, True), (True, False), (False, False), (None, True), (None, False)],
            [
                "Task solved in 2 of 3 logs and in 1 replay; they differ in 1.",
                "Task solved in 1 of 2 replays for which the log does not say.",
            ],
        ),
    ],
)
def test_success_is_compared_only_where_both_are_known(pairs, expected):
    lines = summary_of(*({"success": Success(logged=a, replayed=b)} for a, b in pairs))
    assert [line for line in lines if line.startswith("Task solved")] == expected
