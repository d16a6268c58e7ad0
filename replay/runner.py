"""Verifying many episodes, so that one's failure costs only that one."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from replay.episode import Episode
from replay.errors import ReplayError, Unreadable, Unverifiable
from replay.inputs import Reading
from replay.readers.dataset import Entry
from replay.report.model import EpisodeResult
from replay.startup import import_mujoco_without_opengl

Videos = Literal["none", "failed", "all"]


class Outcome(NamedTuple):
    result: EpisodeResult
    note: str | None = None  # for the whole report


@dataclass(frozen=True)
class Job:
    reading: Reading
    open_loop_only: bool
    videos: Videos
    video_dir: Path

    def run(self, entry: Entry) -> Outcome:
        from replay.assessment import assess  # brings in MuJoCo

        episode = None
        try:
            episode = self.reading.episode(entry, entry.source.read(entry.index))
            assessment = assess(episode, self.open_loop_only, entry.position)
        except (Unreadable, Unverifiable) as error:
            return _failure(entry, episode, str(error), isinstance(error, Unreadable))
        except ReplayError:
            raise
        except Exception as error:
            reason = f"{entry.source.path} holds something unforeseen: {error!r}."
            return _failure(entry, episode, reason, is_damaged=True)

        result = assessment.result
        if self.videos == "all" or (self.videos == "failed" and result.verdict != "reproduced"):
            from replay.video.divergence import video_name, write_divergence_video

            file = self.video_dir / video_name(entry.position, result.id)
            try:
                write_divergence_video(assessment, file)
            except ReplayError as error:
                return Outcome(result, str(error))
            result.video = str(file)
        return Outcome(result)


def _failure(entry: Entry, episode: Episode | None, reason: str, is_damaged: bool) -> Outcome:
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
    return Outcome(result)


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
