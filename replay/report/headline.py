"""The one sentence that sums up a report, in the terminal, on the page and in JUnit."""

from collections import Counter
from typing import get_args

from replay.core.findings import Evidence
from replay.report.model import Report


def _are(count: int, what: str, verbs: tuple[str, str] = ("is", "are")) -> str:
    return f"{count:,} {verbs[count != 1]} {what}"


def headline(report: Report) -> str:
    """Return how many episodes were checked, on what evidence, and what became of every one."""
    counts, levels = Counter[str](), set()
    for episode in report.episodes:
        counts["corrected" if episode.is_sound and episode.corrected else episode.verdict] += 1
        counts["warned"] += bool(episode.warnings)
        counts["internal"] += episode.internal_error is not None
        if episode.is_sound or episode.verdict == "mismatched":
            levels.add(episode.evidence)
    selected = len(report.episodes)
    total = selected if report.total_episodes is None else report.total_episodes
    sound = counts["reproduced"] + counts["drifted"]
    checked = sound + counts["corrected"] + counts["mismatched"]
    evidence = ", ".join(level for level in get_args(Evidence) if level in levels)
    config = report.options.get("config")
    settings = f" with the settings in {config}" if config else ""
    parts = [
        (counts["mismatched"], "mismatched"),
        (counts["unreadable"], "unreadable"),
        (counts["unverifiable"], "unverifiable"),
        (counts["corrected"], f"sound only with the corrections in {config}"),
        (sound, "sound" + ("" if counts["corrected"] else settings)),
    ]
    text = f"{checked:,} of the {total:,} episodes {'was' if checked == 1 else 'were'} checked"
    if total == 1:
        text = f"The only episode was {'' if checked else 'not '}checked"
    text += f" (evidence: {evidence})" if evidence else ""
    text += (
        f": {listed}." if (listed := ", ".join(_are(*part) for part in parts if part[0])) else "."
    )
    remarks = [
        (counts["warned"], "warnings", ("has", "have")),
        (counts["internal"], "stopped by an internal error", ("was", "were")),
        (total - selected, "not looked at", ("was", "were")),
    ]
    return " ".join([text, *(f"{_are(*remark)}." for remark in remarks if remark[0])])
