"""The report on the terminal, worst episodes first."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from replay.report.model import ChannelErrors, EpisodeResult, Report, worst_first
from replay.report.text import printable

_MOST_ROWS = 12
_MOST_NOTES = 10
_STYLES = {
    "reproduced": "green",
    "drifted": "cyan",
    "mismatched": "bold red",
    "unverifiable": "yellow",
    "unreadable": "bold magenta",
}


def print_summary(report: Report, console: Console, with_notes: bool = True) -> None:
    episodes = worst_first(report.episodes)
    shown = episodes[:_MOST_ROWS]
    if shown:
        console.print(_table(shown, len(episodes)))
    reasons = Table.grid(padding=(0, 2))
    reasons.add_column(overflow="fold", max_width=34)
    reasons.add_column(overflow="fold")
    for episode in shown:
        if episode.verdict != "reproduced":
            reasons.add_row(Text(_short(episode), _STYLES[episode.verdict]), _text(episode.reason))
    if reasons.row_count:
        console.print(reasons, "")
    if with_notes:
        _print_notes(console, "Assumed", [episode.assumed for episode in episodes])
        _print_notes(console, "Not checked", [episode.unchecked for episode in episodes])
    for note in report.notes:
        console.print(Text(printable(note), "yellow"))
    _print_success(console, episodes)

    counts = [Text(f"{n} {verdict}", _STYLES[verdict]) for verdict, n in report.counts.items() if n]
    total = f"{len(episodes)} episode{'s' * (len(episodes) != 1)}"
    console.print(Text.assemble((total, "bold"), ": " if counts else "", Text(", ").join(counts)))
    if report.counts["drifted"]:
        console.print("Drifted episodes are sound: contact amplifies rounding in open loop.")


def _text(text: str) -> Text:
    return Text(printable(text))


def _short(episode: EpisodeResult) -> str:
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
            Text(_short(episode)),
            Text(episode.verdict, _STYLES[episode.verdict]),
            "-" if episode.first_divergence is None else str(episode.first_divergence),
            _millimetres(episode.open_loop.get("eef_position_mm"), "max"),
            _millimetres(episode.open_loop.get("object_position_mm"), "max"),
            _millimetres(episode.one_step.get("eef_position_mm"), "median"),
        )
    table.add_row()
    return table


def _print_notes(console: Console, title: str, by_episode: Iterable[list[str]]) -> None:
    lists = list(by_episode)
    counts = Counter(note for notes in lists for note in dict.fromkeys(notes))
    if not counts:
        return
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for note, count in counts.most_common(_MOST_NOTES):
        grid.add_row(
            "  -", _text(note if count == len(lists) else f"{note} ({count} of {len(lists)})")
        )
    if len(counts) > _MOST_NOTES:
        grid.add_row("  -", f"and {len(counts) - _MOST_NOTES} more in report.json")
    console.print(Text(title, "bold"), grid, "")


def _print_success(console: Console, episodes: list[EpisodeResult]) -> None:
    pairs = [
        (e.success.logged, e.success.replayed) for e in episodes if e.success.replayed is not None
    ]
    if pairs:
        logged, replayed = (sum(map(bool, column)) for column in zip(*pairs, strict=True))
        differing = sum(first != second for first, second in pairs)
        remark = f"; they differ in {differing}" if differing else ""
        console.print(
            f"Task solved in {logged} of {len(pairs)} logs and in {replayed} replays{remark}."
        )
