"""One episode from its file to its result, so that its failure costs only that one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from replay.core.episode import Episode
from replay.core.errors import ReplayError, choices_hint
from replay.formats.dataset import Entry
from replay.pipeline.fingerprint import actions_digest, digest
from replay.pipeline.load import Loader
from replay.pipeline.results import result_of_error
from replay.report.curves import Curves
from replay.report.model import EpisodeResult
from replay.report.task_text import task_text

if TYPE_CHECKING:
    from replay.report.assessment import Assessment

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
    traceback_dir: Path | None = None  # for internal errors; by default the user's cache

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
            record = entry.source.read(entry.index)
            task = task_text(record.attributes)
            return _Read(self.loader.episode(entry, record), task)
        except Exception as error:
            return _Read(error, task)

    def _assess(self, entry: Entry, read: _Read) -> tuple[EpisodeResult, "Assessment | None"]:
        from replay.pipeline.assess import assess  # brings in MuJoCo

        episode, assessment = read.episode, None
        if isinstance(episode, Exception):
            result = result_of_error(entry, None, episode, self.traceback_dir)
        else:
            try:
                assessment = assess(episode, self.open_loop_only, entry.position)
            except Exception as error:
                result = result_of_error(entry, episode, error, self.traceback_dir)
            else:
                result, steps = assessment.result, assessment.one_step
                result.curves = Curves.of(
                    assessment.open_loop.errors, steps.errors if steps else {}
                )
            result.actions_digest = actions_digest(episode.actions)
        result.task = read.task
        return result, assessment
