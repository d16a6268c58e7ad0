"""Taking one episode from its file to its result, so that a failure affects only that episode."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from replay.conventions.libero import task_in_file_name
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
    """An episode's result, as a worker returns it and the journal stores it."""

    result: EpisodeResult
    note: str | None = None  # for the whole report
    fingerprint: str | None = None  # of the result's inputs, or None if it must not be reused


class _LoadedEpisode(NamedTuple):
    """A loaded episode, or the error that loading raised, with the text of its task."""

    episode: Episode | Exception
    task: str | None


@dataclass(frozen=True)
class Job:
    """The settings with which each episode of a run is loaded, assessed and drawn."""

    loader: Loader
    open_loop_only: bool = False
    videos: Videos = "none"
    video_dir: Path = Path("videos")
    settings: str | None = None  # a digest of the software, model files and options
    traceback_dir: Path | None = None  # for internal errors; by default the user's cache

    def assess(self, entry: Entry) -> tuple[EpisodeResult, "Assessment | None"]:
        """Return an episode's result, and its assessment unless it could not be replayed."""
        return self._assess(entry, self._load(entry))

    def run(self, entry: Entry, saved_fingerprint: str | None = None) -> Outcome | None:
        """Return an episode's outcome, or None if its fingerprint equals the saved one."""
        loaded = self._load(entry)
        episode, task = loaded
        content = replace(episode, file=None) if isinstance(episode, Episode) else episode
        fingerprint = self.settings and digest(self.settings, content, task)
        if saved_fingerprint is not None and saved_fingerprint == fingerprint:
            return None
        result, assessment = self._assess(entry, loaded)
        if assessment is None:  # no fingerprint, so that a resumed run tries it again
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
        """Return where the episode's video goes, or None if it gets none."""
        if self.videos == "none" or (self.videos == "failed" and result.verdict == "reproduced"):
            return None
        from replay.video.divergence import video_name

        return self.video_dir / video_name(result.position, result.id)

    def _load(self, entry: Entry) -> _LoadedEpisode:
        task = None
        try:
            record = entry.source.read(entry.index)
            task = task_text(record.attributes) or task_in_file_name(record)
            return _LoadedEpisode(self.loader.episode(entry, record), task)
        except Exception as error:
            return _LoadedEpisode(error, task)

    def _assess(
        self, entry: Entry, loaded: _LoadedEpisode
    ) -> tuple[EpisodeResult, "Assessment | None"]:
        from replay.pipeline.assess import assess  # imports MuJoCo

        episode, assessment = loaded.episode, None
        if isinstance(episode, Exception):
            result = result_of_error(entry, None, episode, self.traceback_dir)
        else:
            try:
                assessment = assess(episode, self.open_loop_only, entry.position)
            except Exception as error:
                result = result_of_error(entry, episode, error, self.traceback_dir)
            else:
                result, one_step = assessment.result, assessment.one_step
                result.curves = Curves.of(
                    assessment.open_loop.errors, one_step.errors if one_step else {}
                )
            result.actions_digest = actions_digest(episode.actions)
        result.task = loaded.task
        return result, assessment
