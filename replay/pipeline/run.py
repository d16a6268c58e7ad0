"""One run of `verify`, from its options to its output files."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from replay.backends.environments import check_can_save_environment
from replay.checks.verdict import NoReplay
from replay.core.errors import ReplayError
from replay.core.files import check_writable
from replay.core.text import printable
from replay.formats.dataset import Dataset, Entry
from replay.pipeline import sampling
from replay.pipeline.fingerprint import digest, model_files, software
from replay.pipeline.job import Job, Outcome, Videos, check_videos
from replay.pipeline.journal import Journal, Results, open_journal
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.pool import TaskResults, run_here, run_on_cores
from replay.pipeline.results import build_report, result_without_replay
from replay.pipeline.workers import EpisodeTask, WorkerLost, WorkerSetup, Workload
from replay.report.junit import is_junit, write_junit
from replay.report.model import Report
from replay.report.writing import KEEP_FILE, PAGE_FILE, REPORT_FILE, write_report

_TIMEOUT_S = 900.0
_FEW_EPISODES = 4  # for so few, starting workers takes longer than it saves


@dataclass(frozen=True, kw_only=True)
class VerifyOptions:
    """The options of `replay.verify`, except for the three that make a `Loader`."""

    episodes: str | None
    sample: int | None
    seed: int
    open_loop_only: bool
    videos: Videos
    video_dir: Path
    out: Path | None
    junit: Path | None
    save_env: Path | None
    resume: bool
    progress: bool
    jobs: int | None  # None for every core
    timeout_s: float | None
    scheduler: str | None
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


@contextmanager
def verified(path: AnyPath, loader: Loader, options: VerifyOptions) -> Iterator[Report]:
    """Verify a dataset, write the outputs, and yield the report.

    The report's episodes stay in the journal, and can be read only until the block ends.
    """
    _remove_earlier_outputs(options)
    dataset = Dataset(Path(path))
    entries = selected = dataset.select(options.episodes)
    if options.sample is not None:
        entries = sampling.draw(selected, options.sample, options.seed)
    _check_outputs(options, dataset)
    loader.resolve_datasets(entries)
    notes = [note for source in dataset.sources for note in source.notes]
    if options.save_env is not None:
        notes.append(_save_fitted_robot(loader, options.save_env))
    settings = None
    if options.out is not None:
        settings = digest(software(), model_files(loader, options.junit), options.open_loop_only)
    job = Job(
        loader, options.open_loop_only, options.videos, options.video_dir, settings, options.out
    )

    with open_journal(options.out, dataset.entries) as journal:
        notes += _run_episodes(journal, Workload(job, entries), Path(path), options)
        is_whole = len(entries) == len(dataset.entries)
        report = build_report(path, loader, Results(journal, entries), notes, is_whole)
        if options.sample is not None and entries:
            sound = sum(episode.is_sound for episode in report.episodes)
            report.sample = sampling.estimate(sound, len(entries), len(selected), options.seed)
            report.notes.append(sampling.describe(report.sample))
        _write(report, options, is_partial=len(entries) < len(selected))
        yield report


def _run_episodes(
    journal: Journal, workload: Workload, path: Path, options: VerifyOptions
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
                outcome = _lost_outcome(entry, result)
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
    task = progress.add_task("Replaying", total=total)
    with progress if is_wanted and console.is_terminal else nullcontext():
        yield lambda: progress.advance(task)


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


def _updated_for_this_run(kept: Outcome, job: Job, entry: Entry) -> Outcome:
    """Return a saved outcome with this run's position and video path, which need no replay."""
    result = kept.result.model_copy(update={"position": entry.position})
    video = job.video_file(result)
    result.video = None if video is None else str(video)
    return Outcome(result, fingerprint=kept.fingerprint)


def _lost_outcome(entry: Entry, lost: WorkerLost) -> Outcome:
    """Return `unreadable`, the verdict that blames no action and yet fails the run."""
    name = entry.full_id(f"#{entry.index}") if lost.episode_id is None else lost.episode_id
    reason = f"Its worker {lost.cause}, so it was not judged. The data may be sound."
    return Outcome(result_without_replay(name, entry.position, NoReplay(reason, True)))


def _start_tasks(
    workload: Workload, tasks: Iterable[EpisodeTask], path: Path, options: VerifyOptions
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


def _write(report: Report, options: VerifyOptions, is_partial: bool) -> None:
    if options.out is not None:
        if is_partial:
            report.notes.append(f"There is no {KEEP_FILE}: a sample cannot say what to keep.")
        write_report(report, options.out / REPORT_FILE, keep_list=not is_partial)
    if options.junit is not None:
        write_junit(report, options.junit)


def _remove_earlier_outputs(options: VerifyOptions) -> None:
    """Delete an earlier run's reports, which could be mistaken for this run's if it fails.

    The journal stays, so `--resume` can rebuild them.
    """
    files = [options.out / n for n in (REPORT_FILE, PAGE_FILE, KEEP_FILE)] if options.out else []
    files += [options.junit] if options.junit and is_junit(options.junit) else []
    for file in files:
        with suppress(OSError):  # `_check_outputs` gives a clearer message
            file.unlink()


def _check_outputs(options: VerifyOptions, dataset: Dataset) -> None:
    if options.out is not None:
        check_writable(options.out)
    if options.junit is not None:
        _check_junit(options.junit, dataset)
    if options.save_env is not None and not options.resume:
        check_can_save_environment(options.save_env)


def _check_junit(file: Path, dataset: Dataset) -> None:
    check_writable(file.parent)
    if file.is_dir():
        raise ReplayError(f"Cannot write JUnit XML to {file}: it is a folder. Name a file.")
    paths = (file, *file.absolute().parents, *file.resolve().parents) if file.exists() else ()
    if any(path.samefile(source.path) for path in paths for source in dataset.sources):
        raise ReplayError(f"Cannot write JUnit XML to {file}: it is the dataset, or a file of it.")


def _save_fitted_robot(loader: Loader, folder: Path) -> str:
    fits = [save for resolved in loader.by_dataset.values() if (save := resolved.save_environment)]
    if len(fits) != 1:
        return f"No environment was saved: that needs one fitted robot, and there are {len(fits)}."
    fits[0](folder)
    return f"The fitted robot is saved in {folder}. Use it with --env."
