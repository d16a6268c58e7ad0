"""Taking one episode from its file to its result, so that a failure affects only that episode."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, get_args

from replay.checks.verdict import NoReplay
from replay.conventions.libero import task_in_file_name
from replay.core.episode import Episode
from replay.core.errors import ReplayError, choices_hint
from replay.core.findings import Finding, ValueWarning
from replay.formats.dataset import Entry
from replay.pipeline.fingerprint import actions_digest, digest
from replay.pipeline.load import Loader
from replay.pipeline.results import (
    add_metadata_results,
    result_of_error,
    result_without_replay,
    tidy_texts,
)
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

    result: Any  # each job has its own model
    note: str | None = None  # for the whole report
    fingerprint: str | None = None  # of the result's inputs, or None if it must not be reused


class AnyJob(Protocol):
    """Work on each episode. Its results are models with an `id`, a `position` and a `video`."""

    @property
    def video_dir(self) -> Path: ...

    def run(self, entry: Entry, saved_fingerprint: str | None = None) -> Outcome | None: ...

    def video_file(self, result: Any) -> Path | None: ...

    def lost(self, episode_id: str, position: int, cause: str) -> Any:
        """Return the result of an episode whose worker crashed or hung."""


class _LoadedEpisode(NamedTuple):
    """A loaded episode, or the error that loading raised, with the text of its task."""

    episode: Episode | Exception
    task: str | None
    of_metadata: tuple[Finding | ValueWarning, ...] = ()


@dataclass(frozen=True)
class Job:
    """The settings with which each episode of a run is loaded, assessed and drawn."""

    loader: Loader
    open_loop_only: bool = False
    videos: Videos = "none"
    video_dir: Path = Path("videos")
    settings: str | None = None  # a digest of the software, model files and options
    traceback_dir: Path | None = None  # for internal errors; by default the user's cache
    checks_metadata: bool = True  # no correction changes it, so a diagnosis leaves it to the end

    def assess(self, entry: Entry) -> tuple[EpisodeResult, "Assessment | None"]:
        """Return an episode's result, and its assessment unless it could not be replayed."""
        return self._assess(entry, self._load(entry))

    def run(self, entry: Entry, saved_fingerprint: str | None = None) -> Outcome | None:
        """Return an episode's outcome, or None if its fingerprint equals the saved one."""
        loaded = self._load(entry)
        episode, *rest = loaded
        content = replace(episode, file=None) if isinstance(episode, Episode) else episode
        fingerprint = self.settings and digest(self.settings, content, rest)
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

    def lost(self, episode_id: str, position: int, cause: str) -> EpisodeResult:
        """Return `unreadable`, the verdict that blames no action and yet fails the run."""
        reason = f"Its worker {cause}, so it was not judged. The data may be sound."
        return result_without_replay(episode_id, position, NoReplay(reason, True))

    def _load(self, entry: Entry) -> _LoadedEpisode:
        task, of_metadata = None, tuple[Finding | ValueWarning, ...]()
        try:
            record = entry.source.read(entry.index)
            task = task_text(record.attributes) or task_in_file_name(record)
            of_metadata = tuple(record.check_metadata()) if self.checks_metadata else ()
            return _LoadedEpisode(self.loader.episode(entry, record), task, of_metadata)
        except Exception as error:
            return _LoadedEpisode(error, task, of_metadata)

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
            result.corrected = episode.is_corrected
        result.task = loaded.task
        add_metadata_results(result, loaded.of_metadata)
        tidy_texts(result, self.loader.options)
        return result, assessment
