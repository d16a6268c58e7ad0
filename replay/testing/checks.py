"""The assertions."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from replay.arrays import Floats
from replay.compare.values import GRIPPER_RANGE
from replay.errors import Unreadable, Unverifiable
from replay.inputs import AnyPath, Reading
from replay.readers.dataset import Dataset, Entry
from replay.report.model import Report, worst_first
from replay.report.text import printable
from replay.runner import Job, build_report
from replay.testing.arrays import ArrayEpisode, dataset_of

Data = AnyPath | ArrayEpisode | Sequence[ArrayEpisode]
_MOST_LISTED = 5


def assert_replays(
    data: Data,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
) -> Report:
    """Fail, with a diagnosis, unless every episode is reproduced or drifted.

    `data` is a dataset's path, or what `episode_from_arrays` made. The options are `verify`'s.
    """
    __tracebackhide__ = True
    name, entries = _entries(data, episodes)
    report, problems = _check(name, Reading.of(config, env, assets), entries)
    odd = [
        (own.id, w) for own in report.episodes for w in own.warnings if w.startswith(GRIPPER_RANGE)
    ]
    _fail_on(
        f"{name} does not replay.",
        problems or [f"{id}: {warning}" for id, warning in odd][:_MOST_LISTED],
    )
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
    """Fail unless the actions still explain the log after they went through `function`.

    It gets one episode's actions, (steps, width), and has to give them back in the same
    convention: a normaliser and then its inverse, say. Their values are checked too.
    """
    __tracebackhide__ = True
    from replay.testing.round_trip import passed_through

    name, entries = _entries(data, episodes)
    reading = Reading.of(config, env, assets)
    passed, values = [], []
    for entry in entries:
        try:
            own, said = passed_through(reading, entry, function)
        except (Unreadable, Unverifiable):
            own, said = entry, []  # its replay says why
        passed.append(own)
        values += [
            f"{entry.full_id(entry.source.label(entry.index).id)}: {words}" for words in said
        ]
    # The corrections have been made.
    corrected = reading.with_changes(reading.changes.model_copy(update={"corrections": ()}))
    reading.prepare(entries)
    corrected.by_dataset.update(reading.by_dataset)
    report, problems = _check(name, corrected, passed)
    if problems:
        _fail_on(
            f"{name} does not replay, even without the function.", _check(name, reading, entries)[1]
        )
    _fail_on(
        f"The actions of {name} do not survive the function.", [*values[:_MOST_LISTED], *problems]
    )
    return report


def _entries(data: Data, episodes: str | None) -> tuple[str, list[Entry]]:
    if isinstance(data, str | os.PathLike):
        return str(data), Dataset(Path(data)).select(episodes)
    dataset = dataset_of([data] if isinstance(data, ArrayEpisode) else list(data))
    return "<arrays>", dataset.select(episodes)


def _check(name: str, reading: Reading, entries: list[Entry]) -> tuple[Report, list[str]]:
    report = build_report(name, reading, [Job(reading).assess(entry)[0] for entry in entries])
    failing = [own for own in worst_first(report.episodes) if not own.is_sound]
    if not failing:
        return report, [] if entries else ["It holds no episodes, so nothing was checked."]
    from replay.diagnosis.run import diagnose_entries

    positions = {own.position for own in failing}
    causes = diagnose_entries(
        reading, [e for e in entries if e.position in positions], False
    ).causes
    lines = [f"{cause.kind}: {cause.message}" for cause in causes]
    lines.append(f"{len(failing)} of {len(entries)} episodes fail:")
    lines += [f"  {own.id} is {own.verdict}. {own.reason}" for own in failing[:_MOST_LISTED]]
    return report, lines


def _fail_on(title: str, problems: Sequence[str]) -> None:
    __tracebackhide__ = True
    if problems:
        raise AssertionError("\n".join(map(printable, [title, *problems])))
