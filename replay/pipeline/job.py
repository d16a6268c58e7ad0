"""One episode from its file to its result, so that its failure costs only that one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from replay import __version__
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unreadable, Unverifiable, choices_hint
from replay.formats.base import Record
from replay.formats.dataset import Entry
from replay.pipeline.fingerprint import actions_digest, digest
from replay.pipeline.load import AnyPath, Loader
from replay.report.curves import Curves
from replay.report.model import EpisodeResult, Report
from replay.report.task_text import task_text

if TYPE_CHECKING:
    from replay.pipeline.assess import Assessment

Videos = Literal["none", "failed", "all"]


def check_videos(videos: str) -> None:
    if videos not in get_args(Videos):
        raise ReplayError(f"videos cannot be '{videos}'. {choices_hint(videos, get_args(Videos))}")


class Outcome(NamedTuple):
    result: EpisodeResult
    note: str | None = None  # for the whole report
    fingerprint: str | None = None  # of all that it depends on, if it is worth keeping


class _Read(NamedTuple):
    episode: Episode | Exception
    task: str | None


@dataclass(frozen=True)
class Job:
    loader: Loader
    open_loop_only: bool = False
    videos: Videos = "none"
    video_dir: Path = Path("videos")
    settings: str | None = None  # a digest of what results depend on besides their episodes

    def assess(self, entry: Entry) -> tuple[EpisodeResult, "Assessment | None"]:
        """There is no assessment of an episode that could not be replayed."""
        return self._assess(entry, self._read(entry))

    def run(self, entry: Entry, kept: str | None = None) -> Outcome | None:
        """Nothing is replayed if the episode still has the fingerprint `kept`."""
        read = self._read(entry)
        episode, task = read
        content = replace(episode, file=None) if isinstance(episode, Episode) else episode
        fingerprint = self.settings and digest(self.settings, content, task)
        if kept is not None and kept == fingerprint:
            return None
        result, assessment = self._assess(entry, read)
        if assessment is None:  # what it lacked may be there the next time
            return Outcome(result)
        if file := self.video_file(result):
            from replay.video.divergence import write_divergence_video

            try:
                write_divergence_video(assessment, file)
            except ReplayError as error:
                return Outcome(result, str(error), fingerprint)
            result.video = str(file)
        return Outcome(result, None, fingerprint)

    def video_file(self, result: EpisodeResult) -> Path | None:
        if self.videos == "none" or (self.videos == "failed" and result.verdict == "reproduced"):
            return None
        from replay.video.divergence import video_name

        return self.video_dir / video_name(result.position, result.id)

    def _read(self, entry: Entry) -> _Read:
        task = None
        try:
            record = _in_name_order(entry.source.read(entry.index))
            task = task_text(record.attributes)
            return _Read(self.loader.episode(entry, record), task)
        except Exception as error:
            return _Read(error, task)

    def _assess(self, entry: Entry, read: _Read) -> tuple[EpisodeResult, "Assessment | None"]:
        from replay.pipeline.assess import assess  # brings in MuJoCo

        episode, assessment = read.episode, None
        if isinstance(episode, Exception):
            result = _failure(entry, None, episode)
        else:
            try:
                assessment = assess(episode, self.open_loop_only, entry.position)
            except Exception as error:
                result = _failure(entry, episode, error)
            else:
                result, steps = assessment.result, assessment.steps
                result.curves = Curves.of(assessment.run.errors, steps.errors if steps else {})
            result.actions_digest = actions_digest(episode.actions)
        result.task = read.task
        return result, assessment


def _in_name_order(record: Record) -> Record:
    """Protocol buffers list their keys in another order in each process, and notes would too."""
    if not isinstance(record.columns, dict):  # lazy, and in the order of its file
        return record
    columns, loaders = sorted(record.columns.items()), sorted(record.image_loaders.items())
    return replace(record, columns=dict(columns), image_loaders=dict(loaders))


def _failure(entry: Entry, episode: Episode | None, error: Exception) -> EpisodeResult:
    reason, is_damaged = str(error), not isinstance(error, Unverifiable)
    if isinstance(error.__cause__, KeyboardInterrupt):  # as compiled code passes it on
        raise error.__cause__
    if not isinstance(error, ReplayError):
        reason = f"{entry.source.path} holds something unforeseen: {error!r}."
    elif not isinstance(error, Unreadable | Unverifiable):
        raise error
    result = EpisodeResult(
        id=entry.full_id(entry.source.label(entry.index).id),
        position=entry.position,
        verdict="unreadable" if is_damaged else "unverifiable",
        reason=reason,
    )
    if episode is not None:
        result.steps, result.assumed = len(episode.actions), list(episode.assumed)
        result.unchecked = list(episode.unchecked)
        if episode.flaws and not is_damaged:  # they need no replay
            result.first_divergence, result.reason = min(episode.flaws)
            result.verdict = "mismatched"
            result.unchecked.insert(0, f"the replay: {reason}")
    return result


def build_report(
    path: AnyPath, loader: Loader, results: Sequence[EpisodeResult], notes: Iterable[str] = ()
) -> Report:
    used = {tuple(result.tolerances.items()) for result in results if result.tolerances}
    report = Report(
        path=str(path),
        versions={
            "replay-harness": __version__,
            **{name: version(name) for name in ("mujoco", "robosuite")},
        },
        tolerances=dict(*used) if len(used) == 1 else loader.changes.tolerances.model_dump(),
        episodes=[],
        notes=list(dict.fromkeys(notes)) if results else [f"{path} holds no episodes."],
    )
    return report.model_copy(update={"episodes": results})  # they may be on disk, and stay there
