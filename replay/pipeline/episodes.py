"""Running a job on many episodes: here or on workers, with progress, and resuming."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from replay.core.errors import ReplayError
from replay.core.text import printable
from replay.formats.dataset import Entry
from replay.pipeline.job import AnyJob, Outcome, Videos, check_videos
from replay.pipeline.journal import Journal
from replay.pipeline.pool import TaskResults, run_here, run_on_cores
from replay.pipeline.workers import EpisodeTask, WorkerLost, WorkerSetup, Workload

_TIMEOUT_S = 900.0
_FEW_EPISODES = 4  # for so few, starting workers takes longer than it saves


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Which episodes are run, how, and where the results go."""

    episodes: str | None = None
    sample: int | None = None
    seed: int = 0
    videos: Videos = "none"
    video_dir: Path = Path("videos")
    out: Path | None = None
    resume: bool = False
    progress: bool = False
    jobs: int | None = 1  # None for every core
    timeout_s: float | None = None
    scheduler: str | None = None
    stays_in_process: bool = False  # unless a timeout or a scheduler rules that out

    def __post_init__(self) -> None:
        check_videos(self.videos)
        for name, count in (("jobs", self.jobs), ("sample", self.sample)):
            if count is not None and count < 1:
                raise ReplayError(f"{name} must be 1 or more.")
        if self.timeout_s is not None and not 0 < self.timeout_s < math.inf:
            raise ReplayError("The timeout must be a number of seconds above 0.")
        if self.resume and self.out is None:
            raise ReplayError("resume needs out, the folder of the run to continue.")

    def say(self, text: str) -> None:
        """Print a remark that concerns only this run, and so does not belong in the report."""
        if self.progress:
            print(printable(text), file=sys.stderr)


def run_episodes(
    journal: Journal, workload: Workload, path: Path, options: RunOptions
) -> list[str]:
    """Give every entry an up-to-date result in the journal, and return the results' notes."""
    results = _start_tasks(workload, _tasks(journal, workload, options.resume), path, options)
    notes, kept_count, lost_count = {}, 0, 0
    with closing(results), _progress(len(workload.entries), options.progress) as advance:
        for task, result in results:
            advance()
            entry = workload.entries[task.number]
            if result is None:
                kept_count += 1
                kept = journal[entry]
                if (outcome := _updated_for_this_run(kept, workload.job, entry)) == kept:
                    continue
            elif isinstance(result, WorkerLost):
                lost_count += 1
                name = result.episode_id or entry.full_id(f"#{entry.index}")
                outcome = Outcome(workload.job.lost(name, entry.position, result.cause))
            else:
                outcome = result
            journal.add(entry, outcome)
            if outcome.note:
                notes[task.number] = outcome.note
    if options.resume:
        options.say(f"Resumed: {kept_count} of {len(workload.entries)} results were kept.")
    lost = (
        f"Episodes that were lost with their worker, and count as unreadable: {lost_count}. "
        "--resume tries them again, and --timeout allows more time."
    )
    return [notes[number] for number in sorted(notes)] + ([lost] if lost_count else [])


@contextmanager
def _progress(total: int, is_wanted: bool) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=console, transient=True)
    task = progress.add_task("Starting. A first run also compiles the simulator", total=total)
    with progress if is_wanted and console.is_terminal else nullcontext():
        yield lambda: progress.update(task, advance=1, description="Replaying")


def _tasks(journal: Journal, workload: Workload, resume: bool) -> Iterator[EpisodeTask]:
    """Yield the episodes without a result first, so that even a short run makes progress."""
    done = []
    for number, entry in enumerate(workload.entries):
        if resume and entry in journal:
            done.append(number)
        else:
            yield EpisodeTask(number)
    for number in done:
        kept = journal[entry := workload.entries[number]]
        video = _updated_for_this_run(kept, workload.job, entry).result.video
        has_video = video is None or (video == kept.result.video and Path(video).is_file())
        yield EpisodeTask(number, kept.fingerprint if has_video else None)


def _updated_for_this_run(kept: Outcome, job: AnyJob, entry: Entry) -> Outcome:
    """Return a saved outcome with this run's position and video path, which need no replay."""
    result = kept.result.model_copy(update={"position": entry.position})
    video = job.video_file(result)
    result.video = None if video is None else str(video)
    return Outcome(result, fingerprint=kept.fingerprint)


def _start_tasks(
    workload: Workload, tasks: Iterable[EpisodeTask], path: Path, options: RunOptions
) -> TaskResults:
    few = _FEW_EPISODES if options.jobs in (None, 1) else 1
    needs_workers = options.timeout_s is not None or options.scheduler is not None
    if not needs_workers and (options.stays_in_process or len(workload.entries) <= few):
        return run_here(workload, tasks)
    setup = WorkerSetup.of(workload, path, options.timeout_s or _TIMEOUT_S)
    if options.scheduler is not None:
        from replay.pipeline.cluster import run_on_cluster

        return run_on_cluster(setup, tasks, options.scheduler, options.say)
    from joblib import cpu_count  # it knows of affinity and of a container's quota

    return run_on_cores(setup, tasks, options.jobs or cpu_count())
