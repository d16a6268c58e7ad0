"""The assertions of `replay.testing`."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from replay.core.arrays import Floats
from replay.core.findings import WarningKind
from replay.core.text import printable
from replay.formats.dataset import Dataset, Entry
from replay.pipeline.job import Job
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.results import build_report
from replay.report.model import Report, worst_first
from replay.testing.arrays import ArrayEpisode, dataset_of
from replay.testing.round_trip import round_trip

Data = AnyPath | ArrayEpisode | Iterable[ArrayEpisode]
_MAX_LISTED, _MAX_NOTES = 5, 40
# The notes that start with names of columns, and say why those were left out.
_ABOUT_COLUMNS = re.compile(r"^[^ ,]+(, [^ ,]+)*( \(.*\))?: ")


def assert_replays(
    data: Data,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
    check_gripper_range: bool = True,
    source: AnyPath | None = None,
) -> Report:
    """Fail, with a diagnosis, unless every episode is reproduced or drifted.

    `data` is a dataset's path, or one or more results of `episode_from_arrays`. The options are
    those of `verify`. robosuite uses only the sign of a gripper action, so a replay cannot show
    values other than -1 and 1; `check_gripper_range` checks for them separately.
    """
    __tracebackhide__ = True
    name, entries = _entries(data, episodes)
    loader = Loader.of(config, env, assets, source)
    report = _replay_entries(name, loader, entries, is_whole=episodes is None)
    _fail_on(f"{name} does not replay.", _problems(report, loader, entries))
    gripper_warnings = [
        f"{result.id}: {warning}"
        for result in report.episodes
        for warning in result.warnings
        if check_gripper_range and warning.startswith(WarningKind.GRIPPER_RANGE.value)
    ]
    _fail_on(
        f"{name} replays, but has unusual gripper values. "
        "If they are intended, pass check_gripper_range=False.",
        gripper_warnings[:_MAX_LISTED],
    )
    _say_what_is_left(name, report)
    return report


def assert_round_trip(
    data: Data,
    function: Callable[[Floats], Any],
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
) -> Report:
    """Fail unless the actions still reproduce the log after they pass through `function`.

    `function` gets one episode's actions as (steps, width), and must return them in the same
    convention. An example is a normaliser followed by its inverse. The returned values are also
    compared with the original ones.
    """
    __tracebackhide__ = True
    name, entries = _entries(data, episodes)
    loader = Loader.of(config, env, assets)
    loader.resolve_datasets(entries)
    trips = [round_trip(loader, entry, function) for entry in entries]
    corrected = replace(loader, changes=loader.changes.model_copy(update={"corrections": ()}))
    report = _replay_entries(name, corrected, [trip.entry for trip in trips])
    value_problems = []
    for trip, result in zip(trips, report.episodes, strict=True):
        messages = trip.faults + trip.other_changes if result.is_sound else trip.faults
        value_problems += [f"{result.id}: {message}" for message in messages]
    if not entries or not all(result.is_sound for result in report.episodes):
        problems = _problems(_replay_entries(name, loader, entries), loader, entries)
        _fail_on(f"{name} does not replay, even without the function.", problems)
    problems = _problems(report, corrected, [trip.entry for trip in trips])
    _fail_on(
        f"The actions of {name} do not survive the function.",
        [*problems, *value_problems[:_MAX_LISTED]],
    )
    return report


def _entries(data: Data, episodes: str | None) -> tuple[str, list[Entry]]:
    """Return a name for the data, to use in messages, and its selected episodes."""
    if isinstance(data, str | os.PathLike):
        return str(data), Dataset(Path(data)).select(episodes)
    dataset = dataset_of(list(data) if isinstance(data, Iterable) else [data])
    return "<arrays>", dataset.select(episodes)


def _replay_entries(
    name: str, loader: Loader, entries: list[Entry], is_whole: bool = False
) -> Report:
    results = [result for result, _ in map(Job(loader).assess, entries)]
    return build_report(name, loader, results, total_episodes=len(entries) if is_whole else None)


def _say_what_is_left(name: str, report: Report) -> None:
    """Name the columns that were not compared, and the warnings, where a test's author sees it."""
    notes = (note for result in report.episodes for note in result.unchecked)
    lines = [f"Not compared: {note}" for note in notes if _ABOUT_COLUMNS.search(note)]
    lines += [f"Warning: {warning}" for result in report.episodes for warning in result.warnings]
    if lines := list(dict.fromkeys(lines))[:_MAX_NOTES]:
        with suppress(UserWarning):  # a passing test must pass under -W error too
            warnings.warn("\n".join(map(printable, [f"{name} replays.", *lines])), stacklevel=3)


def _problems(report: Report, loader: Loader, entries: list[Entry]) -> list[str]:
    """Diagnose the episodes that fail, and return the lines of the failure message."""
    failing = [result for result in worst_first(report.episodes) if not result.is_sound]
    if not failing:
        return [] if entries else ["It holds no episodes, so nothing was checked."]
    from replay.diagnosis.run import diagnose_entries

    positions = {result.position for result in failing}
    selected = [entry for entry in entries if entry.position in positions]
    causes = diagnose_entries(loader, selected, selected).causes
    lines = [f"{cause.kind}: {cause.message}" for cause in causes]
    lines.append(f"{len(failing)} of {len(entries)} episodes fail:")
    lines += [
        f"  {result.id} is {result.verdict}. {result.reason}" for result in failing[:_MAX_LISTED]
    ]
    return lines


def _fail_on(title: str, problems: Sequence[str]) -> None:
    __tracebackhide__ = True
    if problems:
        raise AssertionError("\n".join(map(printable, [title, *problems])))
