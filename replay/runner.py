"""Verifying many episodes, so that one's failure costs only that one."""

import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from replay import __version__
from replay.episode import Episode
from replay.errors import ReplayError, Unreadable, Unverifiable, choices_hint
from replay.inputs import AnyPath, Reading
from replay.readers.dataset import Entry
from replay.report.curves import Curves
from replay.report.model import EpisodeResult, Report
from replay.report.task_text import task_text
from replay.startup import import_mujoco_without_opengl

if TYPE_CHECKING:
    from replay.assessment import Assessment

Videos = Literal["none", "failed", "all"]


def check_videos(videos: str) -> None:
    if videos not in get_args(Videos):
        raise ReplayError(f"videos cannot be '{videos}'. {choices_hint(videos, get_args(Videos))}")


class Outcome(NamedTuple):
    result: EpisodeResult
    note: str | None = None  # for the whole report


@dataclass(frozen=True)
class Job:
    reading: Reading
    open_loop_only: bool = False
    videos: Videos = "none"
    video_dir: Path = Path("videos")

    def assess(self, entry: Entry) -> tuple[EpisodeResult, "Assessment | None"]:
        """There is no assessment of an episode that could not be replayed."""
        from replay.assessment import assess  # brings in MuJoCo

        episode = assessment = task = None
        try:
            record = entry.source.read(entry.index)
            task = task_text(record.attributes)
            episode = self.reading.episode(entry, record)
            assessment = assess(episode, self.open_loop_only, entry.position)
        except (Unreadable, Unverifiable) as error:
            result = _failure(entry, episode, str(error), isinstance(error, Unreadable))
        except ReplayError:
            raise
        except Exception as error:
            reason = f"{entry.source.path} holds something unforeseen: {error!r}."
            result = _failure(entry, episode, reason, is_damaged=True)
        else:
            result, steps = assessment.result, assessment.steps
            result.curves = Curves.of(assessment.run.errors, steps.errors if steps else {})
        result.task = task
        return result, assessment

    def run(self, entry: Entry) -> Outcome:
        result, assessment = self.assess(entry)
        if assessment is None:
            return Outcome(result)
        if self.videos == "all" or (self.videos == "failed" and result.verdict != "reproduced"):
            from replay.video.divergence import video_name, write_divergence_video

            file = self.video_dir / video_name(entry.position, result.id)
            try:
                write_divergence_video(assessment, file)
            except ReplayError as error:
                return Outcome(result, str(error))
            result.video = str(file)
        return Outcome(result)


def _failure(entry: Entry, episode: Episode | None, reason: str, is_damaged: bool) -> EpisodeResult:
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
    path: AnyPath, reading: Reading, results: list[EpisodeResult], notes: Iterable[str] = ()
) -> Report:
    used = [result.tolerances for result in results if result.tolerances]
    is_shared = used and all(own == used[0] for own in used)
    return Report(
        path=str(path),
        versions={
            "replay-harness": __version__,
            **{name: version(name) for name in ("mujoco", "robosuite")},
        },
        tolerances=used[0] if is_shared else reading.changes.tolerances.model_dump(),
        episodes=results,
        notes=list(dict.fromkeys(notes)) if results else [f"{path} holds no episodes."],
    )


def run_all(job: Job, entries: list[Entry], jobs: int) -> Iterator[Outcome]:
    """In the order of `entries`."""
    if min(jobs, len(entries)) <= 1:
        yield from map(job.run, entries)
        return
    pool = ProcessPoolExecutor(
        min(jobs, len(entries)),
        multiprocessing.get_context("spawn"),  # OpenGL and HDF5 do not survive a fork
        initializer=_start_worker,
        initargs=(job, entries),
    )
    try:
        yield from pool.map(_run_in_worker, range(len(entries)))
    except BrokenProcessPool as error:
        raise ReplayError("A worker process died. Run with --jobs 1 to see why.") from error
    finally:
        pool.shutdown(cancel_futures=True)


_worker: list[tuple[Job, list[Entry]]] = []


def _start_worker(job: Job, entries: list[Entry]) -> None:
    import_mujoco_without_opengl()
    _worker.append((job, entries))


def _run_in_worker(index: int) -> Outcome:
    job, entries = _worker[0]
    return job.run(entries[index])
