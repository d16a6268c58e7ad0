"""The report as JUnit XML, for CI: a test case an episode."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from replay.files import atomic_path
from replay.report.model import Cause, EpisodeResult, Report
from replay.report.text import printable

_TAGS = {"mismatched": "failure", "unreadable": "error", "unverifiable": "skipped"}
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(report: Report, file: Path) -> None:
    dataset = printable(report.path)
    suite = Element("testsuite", name=f"replay verify {dataset}")
    causes = [(cause, set(cause.episodes)) for cause in report.causes]
    for episode in report.episodes:
        case = SubElement(suite, "testcase", classname=dataset, name=printable(episode.id))
        own = [cause for cause, ids in causes if episode.id in ids or not ids]
        text = _joined(_episode_lines(episode, own))
        if tag := _TAGS.get(episode.verdict):
            message = printable(episode.reason)
            SubElement(case, tag, type=episode.verdict, message=message).text = text
        else:
            SubElement(case, "system-out").text = text
    if report.exit_code == 3:  # CI shows a suite of skips as green
        case = SubElement(suite, "testcase", classname=dataset, name="any episode is verified")
        error = SubElement(case, "error", type="unverified", message="Nothing could be verified.")
        error.text = _joined([*(episode.reason for episode in report.episodes[:1]), *report.notes])

    totals = {"tests": str(len(suite))}
    totals |= {total: str(len(suite.findall(f"testcase/{tag}"))) for total, tag in _TOTALS.items()}
    suite.attrib |= totals
    if report.notes:
        SubElement(suite, "system-out").text = _joined(report.notes)
    root = Element("testsuites", totals)
    root.append(suite)
    indent(root)
    with atomic_path(file) as partial:
        ElementTree(root).write(partial, encoding="utf-8", xml_declaration=True)


def _joined(lines: Iterable[str]) -> str:
    """XML has no way to hold most control characters, not even escaped."""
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
    if episode.drift:
        yield f"Drift: {episode.drift.message}"
    yield from (f"Warning: {warning}" for warning in episode.warnings)
    yield from (f"Assumed: {note}" for note in episode.assumed)
    yield from (f"Not checked: {note}" for note in episode.unchecked)
    if episode.video:
        yield f"Video: {episode.video}"
