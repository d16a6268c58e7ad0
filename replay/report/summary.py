"""Printing the report on the terminal, worst episodes first."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import shorten

from rich.console import Console
from rich.table import Table
from rich.text import Text

from replay.core.text import plural, printable
from replay.report.model import (
    ChannelErrors,
    EpisodeResult,
    Report,
    describe_evidence,
    each_worst_first,
)

_MAX_ROWS = 12
_MAX_NOTES = 10
_MAX_NOTE_CHARACTERS, _CUT = 1500, " ... The rest is in report.json."
_STYLES = {
    "reproduced": "green",
    "drifted": "cyan",
    "mismatched": "bold red",
    "unverifiable": "yellow",
    "unreadable": "bold magenta",
}


@dataclass
class _Tally:
    """The counts that the summary shows, gathered in one pass over the episodes."""

    worst: list[EpisodeResult] = field(default_factory=list)
    assumed: Counter[str] = field(default_factory=Counter)
    unchecked: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    allowances: Counter[str] = field(default_factory=Counter)
    evidence: Counter[str] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    internal_errors: int = 0
    # The keys say whether the task was solved (in the log, in the replay).
    solved: Counter[tuple[bool | None, bool]] = field(default_factory=Counter)

    def add(self, episode: EpisodeResult) -> None:
        if len(self.worst) < _MAX_ROWS:
            self.worst.append(episode)
        self.assumed.update(dict.fromkeys(episode.assumed, 1))
        self.unchecked.update(dict.fromkeys(episode.unchecked, 1))
        self.warnings.update(dict.fromkeys(episode.warnings, 1))
        self.allowances.update(f"{name}: {a.reason}" for name, a in episode.allowances.items())
        self.evidence.update(filter(None, [describe_evidence(episode)]))
        self.tasks.update(filter(None, [episode.task]))
        if episode.internal_error:
            self.internal_errors += 1
        if episode.success.replayed is not None:
            self.solved[episode.success.logged, episode.success.replayed] += 1


def print_summary(report: Report, console: Console, with_notes: bool = True) -> None:
    tally, total = _Tally(), len(report.episodes)
    for episode in each_worst_first(report.episodes):
        tally.add(episode)
    if tally.worst:
        console.print(_table(tally.worst, total))
    reasons = Table.grid(padding=(0, 2))
    reasons.add_column(overflow="fold", max_width=34)
    reasons.add_column(overflow="fold")
    for episode in tally.worst:
        if episode.verdict != "reproduced":
            reasons.add_row(
                Text(_short_name(episode), _STYLES[episode.verdict]), _text(episode.reason)
            )
    if reasons.row_count:
        console.print(reasons, "")
    if with_notes:
        _print_notes(console, "Task", tally.tasks, total)
        _print_notes(console, "Evidence", tally.evidence, total)
        _print_notes(console, "Assumed", tally.assumed, total)
        _print_notes(console, "Some steps passed only with an allowance", tally.allowances, total)
        _print_notes(console, "Not checked", tally.unchecked, total)
    _print_notes(console, "Warnings", tally.warnings, total)
    for note in report.notes:
        console.print(
            Text(printable(shorten(note, _MAX_NOTE_CHARACTERS, placeholder=_CUT)), "yellow")
        )
    _print_success(console, tally.solved)

    counts = report.counts
    parts = [Text(f"{n} {verdict}", _STYLES[verdict]) for verdict, n in counts.items() if n]
    heading = plural(total, "episode")
    console.print(Text.assemble((heading, "bold"), ": " if parts else "", Text(", ").join(parts)))
    if tally.internal_errors:
        failure = f"The run failed: internal errors stopped {tally.internal_errors} of them."
        console.print(Text(failure, _STYLES["unreadable"]))
    if counts["drifted"]:
        console.print("Drifted episodes are sound: open loop leaves the log after a contact.")


def print_causes(report: Report, console: Console, convention: Path) -> None:
    drifts = [(_short_name(e), e.drift.message) for e in report.episodes if e.drift]
    if drifts:
        _print_facts(console, Text("Drift", "bold cyan"), drifts[:_MAX_ROWS])
    for rank, cause in enumerate(report.causes):
        previous = report.causes[rank - 1] if rank else None
        is_repeat = (
            previous and previous.proof == cause.proof and previous.episodes == cause.episodes
        )
        facts = [("", cause.message), ("what to do", cause.remedy)]
        if not is_repeat:
            facts += [("proof", cause.proof), ("runner-up", cause.runner_up)]
        _print_facts(console, Text(f"Cause: {cause.kind}", "bold red"), facts)
    if not report.causes:
        is_checked = any(episode.is_sound for episode in report.episodes)
        console.print("No fault was found." if is_checked else "Nothing could be checked.")
    console.print(_text(f"Convention: {convention}"), soft_wrap=True)
    if any(not cause.remedy for cause in report.causes):
        options = f"{shlex.quote(report.path)} --config {shlex.quote(str(convention))}"
        for command in (f"verify {options}", f"fix {options} --out NEW_PATH"):
            console.print(_text(f"  replay {command}"), soft_wrap=True)


def _print_facts(console: Console, title: Text, facts: Iterable[tuple[str, str | None]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", overflow="fold", max_width=34)
    grid.add_column(overflow="fold")
    for name, text in facts:
        if text:
            grid.add_row(_text(f"  {name}"), _text(text))
    console.print(title, grid, "")


def _text(text: str) -> Text:
    return Text(printable(text))


def _short_name(episode: EpisodeResult) -> str:
    name = printable(episode.id)
    return f"{episode.position}: {name if len(name) <= 28 else '…' + name[-27:]}"


def _millimetres(errors: ChannelErrors | None, statistic: str) -> str:
    if errors is None:
        return "-"
    value = getattr(errors, statistic)
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value < 1 else f"{value:.1f}"


def _table(episodes: list[EpisodeResult], total: int) -> Table:
    rest = f"and {total - len(episodes)} more in report.json" if total > len(episodes) else None
    table = Table(box=None, pad_edge=False, caption=rest, caption_justify="left")
    table.add_column("episode", overflow="fold")
    table.add_column("verdict", no_wrap=True)
    for heading in ("from\nstep", "tool\nmax mm", "object\nmax mm", "one step\nmedian mm"):
        table.add_column(heading, justify="right", no_wrap=True)
    for episode in episodes:
        table.add_row(
            Text(_short_name(episode)),
            Text(episode.verdict, _STYLES[episode.verdict]),
            "-" if episode.first_divergence is None else str(episode.first_divergence),
            _millimetres(episode.open_loop.get("eef_position_mm"), "max"),
            _millimetres(episode.open_loop.get("object_position_mm"), "max"),
            _millimetres(episode.one_step.get("eef_position_mm"), "median"),
        )
    table.add_row()
    return table


def _print_notes(console: Console, title: str, counts: Counter[str], total: int) -> None:
    if not counts:
        return
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for note, count in counts.most_common(_MAX_NOTES):
        grid.add_row("  -", _text(note if count == total else f"{note} ({count} of {total})"))
    if len(counts) > _MAX_NOTES:
        grid.add_row("  -", f"and {len(counts) - _MAX_NOTES} more in report.json")
    console.print(Text(title, "bold"), grid, "")


def _print_success(console: Console, solved: Counter[tuple[bool | None, bool]]) -> None:
    if solved:
        logged = sum(count for (in_log, _), count in solved.items() if in_log)
        replayed = sum(count for (_, in_replay), count in solved.items() if in_replay)
        differing = sum(count for (first, second), count in solved.items() if first != second)
        remark = f"; they differ in {differing}" if differing else ""
        console.print(
            f"Task solved in {logged} of {solved.total()} logs and in {replayed} replays{remark}."
        )
