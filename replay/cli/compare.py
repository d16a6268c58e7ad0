"""The terminal output and the exit code of `replay compare`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from replay.core.text import printable
from replay.report.compare import REGRESSIONS, Kind, ReportComparison, StoredReport, load_report


def print_comparison(first: Path, second: Path, is_strict: bool) -> int:
    """Print a line for each change, and return the exit code.

    The most serious changes come last, so that they are nearest to the prompt.
    """
    before, after = load_report(first), load_report(second)
    comparison, kinds = ReportComparison.of(before, after), get_args(Kind)
    changes = sorted(comparison.changes(), key=lambda change: -kinds.index(change.kind))
    for kind, name, description in changes:
        print(printable(f"{kind}: {name}: {description}"))
    if changes:
        print()
    for remark in _remarks(before, after, comparison):
        print(printable(remark))

    counts = Counter(change.kind for change in changes)
    totals = [f"{len(comparison.pairs)} paired", *(f"{counts[k]} {k}" for k in kinds if counts[k])]
    print(f"Episodes: {len(before.episodes)} in A, {len(after.episodes)} in B; {'; '.join(totals)}")
    if any(counts[kind] for kind in REGRESSIONS) or (is_strict and counts["weaker"]):
        print("B is a regression.")
        return 1
    if not any(episode.is_sound or episode.verdict == "mismatched" for episode in after.episodes):
        print("B could verify no episode, so nothing was compared.")
        return 3
    if counts["weaker"]:
        print("No regression. Weaker episodes are still sound, and count with --strict.")
    else:
        print("No regression.")
    return 0


def _remarks(
    before: StoredReport, after: StoredReport, comparison: ReportComparison
) -> Iterator[str]:
    """Yield notes on how the two reports differ, and on how their episodes were paired."""
    for name, old in before.versions.items():
        if (new := after.versions.get(name, old)) != old:
            yield f"{name}: {old} in A, {new} in B"
    for label, report in (("A", before), ("B", after)):
        if sample := report.sample:
            yield f"{label} is a sample of {sample.size} of {sample.population} episodes."
        if report.episodes and not any(episode.actions_digest for episode in report.episodes):
            yield f"{label} has no digests of actions, so episodes are paired by id alone."
    pairs = comparison.pairs
    counts = {
        "Paired by their actions, under another id": sum(pair.is_renamed for pair in pairs),
        "Paired by id, with other actions": sum(pair.has_other_actions for pair in pairs),
        "Sound in neither": sum(not (old.is_sound or new.is_sound) for old, new in pairs),
    }
    yield from (f"{label}: {count}" for label, count in counts.items() if count)
