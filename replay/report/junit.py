"""Writing the report as JUnit XML for CI, with one test case per episode."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.sax.saxutils import quoteattr

from replay.core.files import atomic_path
from replay.core.text import printable
from replay.report.headline import headline
from replay.report.model import Cause, EpisodeResult, Report, describe_allowances, describe_evidence

_TAGS = {"mismatched": "failure", "unreadable": "error", "unverifiable": "skipped"}


def is_junit(file: Path) -> bool:
    if not os.access(file, os.R_OK) or not file.is_file():
        return False
    with file.open("rb") as opened:
        return b"<testsuite" in opened.read(100)


def write_junit(report: Report, file: Path) -> None:
    counts = Counter(_tag(report, episode) for episode in report.episodes)
    # CI shows a run of only skipped tests as green, so such a run gets an extra failing test.
    all_skipped = counts["skipped"] == len(report.episodes)
    extra_errors = 1 if all_skipped else 0
    totals = (
        f'tests="{len(report.episodes) + extra_errors}" failures="{counts["failure"]}" '
        f'errors="{counts["error"] + extra_errors}"'
    )
    name = quoteattr(f"replay verify {printable(report.path)}")
    with atomic_path(file) as partial, partial.open("w", encoding="utf-8") as opened:
        opened.write(f"<?xml version='1.0' encoding='utf-8'?>\n<testsuites {totals}>\n")
        opened.write(f'  <testsuite name={name} {totals} skipped="{counts["skipped"]}">\n')
        for element in _elements(report, all_skipped):  # one at a time: there may be very many
            indent(element, level=2)
            opened.write(f"    {tostring(element, encoding='unicode')}\n")
        opened.write("  </testsuite>\n</testsuites>\n")


def _tag(report: Report, episode: EpisodeResult) -> str | None:
    tag = "error" if episode.internal_error else _TAGS.get(episode.verdict)
    return "failure" if tag != "error" and report.fails_strictly(episode) else tag


def _elements(report: Report, all_skipped: bool) -> Iterator[Element]:
    dataset = printable(report.path)
    causes = [(cause, set(cause.episodes)) for cause in report.causes]
    for episode in report.episodes:
        case = Element("testcase", classname=dataset, name=printable(episode.id))
        episode_causes = [cause for cause, ids in causes if episode.id in ids or not ids]
        text = _joined(_episode_lines(episode, episode_causes))
        if tag := _tag(report, episode):
            message = printable(episode.warnings[0] if episode.is_sound else episode.reason)
            SubElement(case, tag, type=episode.verdict, message=message).text = text
        else:
            SubElement(case, "system-out").text = text
        yield case
    if all_skipped:
        case = Element("testcase", classname=dataset, name="any episode is verified")
        error = SubElement(case, "error", type="unverified", message="Nothing could be verified.")
        reasons = (episode.reason for episode in islice(report.episodes, 1))
        error.text = _joined([*reasons, *report.notes])
        yield case
    notes = Element("system-out")
    notes.text = _joined([headline(report), *report.notes])
    yield notes


def _joined(lines: Iterable[str]) -> str:
    """Join lines, spelling out control characters, most of which XML cannot hold even escaped."""
    return "\n".join(map(printable, lines))


def _episode_lines(episode: EpisodeResult, causes: list[Cause]) -> Iterator[str]:
    yield f"{episode.verdict}: {episode.reason}"
    for cause in causes:
        yield f"Cause ({cause.kind}): {cause.message}"
        details = {
            "Proof": cause.proof,
            "Fits as well": ", ".join(cause.tied_with),
            "Runner-up": cause.runner_up,
            "Remedy": cause.remedy,
        }
        yield from (f"  {label}: {text}" for label, text in details.items() if text)
        yield from (f"  {command}" for command in cause.commands)
    if episode.drift:
        yield f"Drift: {episode.drift.message}"
    yield from (f"Warning: {warning}" for warning in episode.warnings)
    yield from (f"Evidence: {line}" for line in [describe_evidence(episode)] if line)
    yield from (f"Allowed: {line}" for line in describe_allowances(episode))
    yield from (f"Assumed: {note}" for note in episode.assumed)
    yield from (f"Not checked: {note}" for note in episode.unchecked)
    if episode.video:
        yield f"Video: {episode.video}"
