"""Printing the report on the terminal, worst episodes first."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import shorten

from rich.console import Console
from rich.table import Table
from rich.text import Text

from replay.core.channels import Channel
from replay.core.text import plural, printable, shortened
from replay.report.evaluation import Evaluation, Rollout
from replay.report.headline import headline
from replay.report.model import (
    ChannelErrors,
    EpisodeResult,
    Report,
    describe_evidence,
    each_worst_first,
)
from replay.report.success import TaskSuccess

_MAX_ROWS = 12
_MAX_NOTES = 10
_MAX_NOTE_CHARACTERS, _CUT = 1500, " ... The rest is in report.json."
# A number that is no part of a column's name, such as robot0_eef_pos or state[7:14].
_FIGURE = re.compile(r"(?<![\w\[:.])-?\d+(\.\d+)?(e[+-]?\d+)?\b")
_FITTED_KINDS = {
    "joint_rad": "joints",
    "joint_deg": "joints",
    "joint_units": "joints",
    "tool_axis_units": "tool axes",
}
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
    warnings: Counter[str] = field(default_factory=Counter)  # by their text without figures
    first_warnings: dict[str, str] = field(default_factory=dict)
    varying_warnings: set[str] = field(default_factory=set)
    allowances: Counter[str] = field(default_factory=Counter)
    evidence: Counter[str] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)  # of the worst episodes
    # The keys say whether the task was solved (in the log, in the replay).
    solved: Counter[tuple[bool | None, bool]] = field(default_factory=Counter)

    def add(self, episode: EpisodeResult) -> None:
        if len(self.worst) < _MAX_ROWS:
            self.worst.append(episode)
        self.assumed.update(dict.fromkeys(episode.assumed, 1))
        self.unchecked.update(dict.fromkeys(episode.unchecked, 1))
        words = [_FIGURE.sub("", warning) for warning in episode.warnings]
        self.warnings.update(dict.fromkeys(words, 1))
        for key, warning in zip(words, episode.warnings, strict=True):
            if self.first_warnings.setdefault(key, warning) != warning:
                self.varying_warnings.add(key)
        self.allowances.update(f"{name}: {a.reason}" for name, a in episode.allowances.items())
        self.evidence.update(filter(None, [describe_evidence(episode)]))
        self.tasks.update(filter(None, [episode.task]))
        if (reason := _shared_reason(episode)) in self.reasons or episode is self.worst[-1]:
            self.reasons[reason] += 1
        if episode.success.replayed is not None:
            self.solved[episode.success.logged, episode.success.replayed] += 1

    def merged_warnings(self) -> Counter[str]:
        """Return one of the warnings that differ only in figures, so that a rare one has room."""
        remarks = dict.fromkeys(self.varying_warnings, "; the figures vary")
        return Counter(
            {self.first_warnings[key] + remarks.get(key, ""): n for key, n in self.warnings.items()}
        )


def print_summary(report: Report, console: Console, with_notes: bool = True) -> None:
    tally, total = _Tally(), len(report.episodes)
    for episode in each_worst_first(report.episodes):
        tally.add(episode)
    if tally.worst:
        console.print(_table(tally.worst, total))
    reasons = Table.grid(padding=(0, 2))
    reasons.add_column(overflow="fold", max_width=34)
    reasons.add_column(overflow="fold")
    for episodes in _by_reason(tally.worst).values():
        first, others = episodes[0], tally.reasons[_shared_reason(episodes[0])] - 1
        name = _short_name(first) + (f"\nand {others} more" if others else "")
        reasons.add_row(Text(name, _STYLES[first.verdict]), _text(first.reason))
    if reasons.row_count:
        console.print(reasons, "")
    if with_notes:
        _print_notes(console, "Task", tally.tasks, total)
        _print_notes(console, "Evidence", tally.evidence, total)
        _print_notes(console, "Assumed", tally.assumed, total)
        _print_notes(console, "Some steps passed only with an allowance", tally.allowances, total)
        _print_notes(console, "Not checked", tally.unchecked, total)
    _print_notes(console, "Warnings", tally.merged_warnings(), total)
    for note in report.notes:
        text = printable(shorten(note, _MAX_NOTE_CHARACTERS, placeholder=_CUT))
        console.print(Text(text, "yellow"), soft_wrap=True)  # it may end in a command to paste
    _print_success(console, tally.solved)
    print_success_by_task(console, report.success_by_task)

    counts = report.counts
    parts = [Text(f"{n} {verdict}", _STYLES[verdict]) for verdict, n in counts.items() if n]
    heading = plural(total, "episode")
    console.print(Text.assemble((heading, "bold"), ": " if parts else "", Text(", ").join(parts)))
    if counts["drifted"]:
        console.print("Drifted episodes are sound: a contact, a stop or a load moves them off.")
    console.print(Text(printable(headline(report)), "bold"), soft_wrap=True)


def _shared_reason(episode: EpisodeResult) -> str:
    """Return the verdict and the reason, without the name of the episode and of its file."""
    own = re.escape(episode.id.rpartition("/")[2])
    return episode.verdict + re.sub(rf"\S*\b{own}\b\S*", "", episode.reason)


def _by_reason(episodes: list[EpisodeResult]) -> dict[str, list[EpisodeResult]]:
    groups: dict[str, list[EpisodeResult]] = {}
    for episode in episodes:
        if episode.verdict != "reproduced":
            groups.setdefault(_shared_reason(episode), []).append(episode)
    return groups


def print_evaluation(report: Evaluation, console: Console) -> None:
    """Print the episodes that went worst, the success by task, and the headline."""
    worst = sorted(
        report.episodes, key=lambda each: (each.solved is True, each.ending == "horizon")
    )
    rest = f"and {len(worst) - _MAX_ROWS} more in report.json" if len(worst) > _MAX_ROWS else None
    table = Table(box=None, pad_edge=False, caption=rest, caption_justify="left")
    table.add_column("episode", overflow="fold")
    table.add_column("ending", no_wrap=True)
    for heading in ("steps", "demo's\nsteps", "from the\ndemo, mm"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in worst[:_MAX_ROWS]:
        distance = "-" if each.distance_mm is None else f"{each.distance_mm:.1f}"
        ending = Text(each.ending, "green" if each.solved else "yellow")
        figures = str(each.steps), str(each.demonstration_steps), distance
        table.add_row(Text(_short_name(each)), ending, *figures)
    console.print(table, "")
    failures = Counter(each.reason for each in worst if each.ending not in ("solved", "horizon"))
    _print_notes(console, "Errors", failures, len(worst))
    for note in report.notes[:_MAX_NOTES]:
        console.print(Text(printable(shortened(note)), "yellow"))
    print_success_by_task(console, report.success_by_task)
    console.print(Text(report.headline, "bold"), soft_wrap=True)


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
        checked = sum(episode.is_sound for episode in report.episodes)
        where = "" if checked == report.total_episodes else f" in the {checked} that were checked"
        console.print(f"No fault was found{where}." if checked else "Nothing could be checked.")
    console.print(_text(f"Convention: {convention}"), soft_wrap=True)
    for command in dict.fromkeys(command for cause in report.causes for command in cause.commands):
        console.print(_text(f"  {command}"), soft_wrap=True)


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


def _short_name(episode: EpisodeResult | Rollout) -> str:
    name = printable(episode.id)
    return f"{episode.position}: {name if len(name) <= 28 else '…' + name[-27:]}"


def _figure(errors: ChannelErrors | None, statistic: str) -> str:
    if errors is None:
        return "-"
    value = getattr(errors, statistic)
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value < 1 else f"{value:.1f}"


def _figures(episodes: list[EpisodeResult]) -> dict[str, tuple[str, str, str]]:
    """Return the measure, the kind of channel and the statistic under each heading."""
    figures = {
        "tool\nmax mm": ("open_loop", "eef_position_mm", "max"),
        "object\nmax mm": ("open_loop", "object_position_mm", "max"),
        "one step\nmedian mm": ("one_step", "eef_position_mm", "median"),
    }
    kinds = {kind for episode in episodes for kind in episode.one_step}
    fitted = next((kind for kind in _FITTED_KINDS if kind in kinds), None)
    if fitted is None or "eef_position_mm" in kinds:
        return figures
    unit, has_tool = (
        Channel(fitted, "").unit,
        any("eef_position_mm" in e.open_loop for e in episodes),
    )
    return dict(list(figures.items())[:1] if has_tool else ()) | {
        f"{_FITTED_KINDS[fitted]}\nmax {unit}": ("open_loop", fitted, "max"),
        f"one step\nmedian {unit}": ("one_step", fitted, "median"),
    }


def _table(episodes: list[EpisodeResult], total: int) -> Table:
    rest = f"and {total - len(episodes)} more in report.json" if total > len(episodes) else None
    table = Table(box=None, pad_edge=False, caption=rest, caption_justify="left")
    table.add_column("episode", overflow="fold")
    table.add_column("verdict", no_wrap=True)
    figures = _figures(episodes)
    for heading in ("from\nstep", *figures):
        table.add_column(heading, justify="right", no_wrap=True)
    for episode in episodes:
        table.add_row(
            Text(_short_name(episode)),
            Text(episode.verdict, _STYLES[episode.verdict]),
            "-" if episode.first_divergence is None else str(episode.first_divergence),
            *(
                _figure(getattr(episode, measure).get(kind), statistic)
                for measure, kind, statistic in figures.values()
            ),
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
        share = "" if count == total else f" ({count} of {total})"
        grid.add_row("  -", _text(shortened(note) + share))
    if len(counts) > _MAX_NOTES:
        grid.add_row("  -", f"and {len(counts) - _MAX_NOTES} more in report.json")
    console.print(Text(title, "bold"), grid, "")


def print_success_by_task(console: Console, tasks: list[TaskSuccess]) -> None:
    for each in tasks[:_MAX_NOTES]:
        console.print(_text(f"  {shorten(each.task, 60)}: {each.figures}"), soft_wrap=True)
    if len(tasks) > _MAX_NOTES:
        console.print(f"  and {len(tasks) - _MAX_NOTES} more tasks in report.json")


def _print_success(console: Console, solved: Counter[tuple[bool | None, bool]]) -> None:
    unknown = solved[None, True] + solved[None, False]
    if known := solved.total() - unknown:
        logged = solved[True, True] + solved[True, False]
        replays = plural(solved[True, True] + solved[False, True], "replay")
        differing = solved[True, False] + solved[False, True]
        remark = f"; they differ in {differing}" if differing else ""
        logs = f"{logged} of {plural(known, 'log')}"
        console.print(f"Task solved in {logs} and in {replays}{remark}.")
    if unknown:
        share = f"{solved[None, True]} of {plural(unknown, 'replay')}"
        console.print(f"Task solved in {share} for which the log does not say.")
