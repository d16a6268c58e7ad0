"""Building results for episodes without a replay, amending results, and building the report."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from replay import __version__
from replay.checks.verdict import NoReplay, judge
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unreadable, Unverifiable
from replay.core.findings import Finding, ValueWarning, WarningKind
from replay.core.internal_errors import name_of, report_internal_error
from replay.core.text import shortened
from replay.formats.dataset import Entry
from replay.formats.hub import as_typed
from replay.pipeline.duplicates import WithDuplicateWarnings
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.source.listing import pairing_notes
from replay.report.model import EpisodeResult, Report
from replay.report.success import success_by_task

# A sentence that asks for an option. Each such message has it in a sentence of its own.
_ADVICE = r"(?:Pass|Supply|Name|Or|If)\b[^.]*--{}\b[^.]*\."


def result_without_replay(
    episode_id: str, position: int, cause: NoReplay, certain: Sequence[Finding] = ()
) -> EpisodeResult:
    verdict, reason, step, _ = judge(certain, cause)
    return EpisodeResult(
        id=episode_id,
        position=position,
        verdict=verdict,
        reason=reason,
        first_divergence=step,
        evidence="none",
    )


def result_of_error(
    entry: Entry, episode: Episode | None, error: Exception, traceback_dir: Path | None
) -> EpisodeResult:
    """Return the result of an episode that raised `error`. Usage errors are re-raised."""
    if isinstance(error.__cause__, KeyboardInterrupt):  # compiled code wraps it in another error
        raise error.__cause__
    is_internal = not isinstance(error, ReplayError)
    if not is_internal and not isinstance(error, Unreadable | Unverifiable):
        raise error
    reason = report_internal_error(error, traceback_dir) if is_internal else str(error)
    cause = NoReplay(reason, is_unreadable=isinstance(error, Unreadable))
    episode_id = entry.full_id(entry.source.label(entry.index).id)
    certain = episode.consistency_errors if episode else ()
    result = result_without_replay(episode_id, entry.position, cause, certain)
    result.internal_error = name_of(error) if is_internal else None
    if episode is not None:
        result.steps, result.assumed = len(episode.actions), list(episode.assumed)
        result.unchecked, result.source = list(episode.unchecked), episode.source_id
        result.warnings = list(map(str, episode.warnings))
        result.environment, result.robot = episode.setup.environment_name, episode.setup.robot_name
        if result.verdict == "mismatched":
            result.unchecked.insert(0, f"the replay: {reason}")
    return result


def add_finding(result: EpisodeResult, finding: Finding) -> None:
    """Judge a result again with a finding of the diagnosis, unless it is mismatched already."""
    if result.verdict != "mismatched":
        judgement = judge([finding], NoReplay(result.reason))
        result.verdict, result.reason = judgement.verdict, judgement.reason


def add_metadata_results(result: EpisodeResult, found: Iterable[Finding | ValueWarning]) -> None:
    """Add what the format's own tables show. A fault becomes a warning beside a worse one."""
    for each in found:
        if isinstance(each, ValueWarning):
            result.warnings.append(str(each))
        elif result.verdict in ("mismatched", "unreadable"):
            result.warnings.append(str(ValueWarning(WarningKind.METADATA, each.reason.rstrip("."))))
        else:
            add_finding(result, each)
            result.first_divergence, result.contact = each.step, None
    result.warnings = list(dict.fromkeys(result.warnings))


def tidy_texts(result: EpisodeResult, options: Mapping[str, str]) -> None:
    """Keep the reason to a few lines, and drop advice to pass an option that was passed."""

    def without_advice(text: str) -> str:
        for flag in ("env", "assets", "source"):
            if flag in options:
                used = f"--{flag} {options[flag]} was used."
                text = re.sub(_ADVICE.format(flag), used.replace("\\", "\\\\"), text)
        return text

    result.assumed = list(map(without_advice, result.assumed))
    result.unchecked = list(map(without_advice, result.unchecked))
    result.reason = shortened(without_advice(result.reason))


def versions() -> dict[str, str]:
    others = {name: version(name) for name in ("mujoco", "robosuite")}
    return {"replay-harness": __version__, **others}


def build_report(
    path: AnyPath,
    loader: Loader,
    results: Sequence[EpisodeResult],
    notes: Iterable[str] = (),
    total_episodes: int | None = None,
    strict: bool = False,
) -> Report:
    """Return the report. `total_episodes` is the dataset's, of which `results` may be some."""
    is_whole = len(results) == total_episodes
    if loader.originals is not None:
        notes = [*notes, *pairing_notes(loader.originals.entries, results, is_whole)]
    tolerance_sets = {tuple(result.tolerances.items()) for result in results if result.tolerances}
    report = Report(
        path=as_typed(path),
        versions=versions(),
        tolerances=dict(*tolerance_sets)
        if len(tolerance_sets) == 1
        else loader.changes.tolerances.model_dump(),
        episodes=[],
        total_episodes=total_episodes,
        options=loader.options,
        strict=strict,
        success_by_task=success_by_task(
            (r.task or r.environment, r.success.replayed) for r in results
        ),
        notes=list(dict.fromkeys(notes)) if results else [f"{path} holds no episodes."],
    )
    checked = WithDuplicateWarnings(results)
    # `model_copy` skips validation, which would read every result from disk into memory.
    return report.model_copy(
        update={"episodes": list(checked) if isinstance(results, list) else checked}
    )
