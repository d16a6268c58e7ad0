"""One run of `verify`, from its options to its output files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from replay.backends.environments import check_can_save_environment
from replay.core.errors import ReplayError
from replay.core.files import check_writable
from replay.formats.dataset import Dataset
from replay.pipeline import sampling
from replay.pipeline.episodes import RunOptions, run_episodes
from replay.pipeline.fingerprint import digest, model_files, software
from replay.pipeline.job import Job
from replay.pipeline.journal import Results, open_journal
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.results import build_report
from replay.pipeline.workers import Workload
from replay.report.junit import is_junit, write_junit
from replay.report.model import Report
from replay.report.writing import KEEP_FILE, PAGE_FILE, REPORT_FILE, write_report


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(RunOptions):
    """The options of `replay.verify`, except for those that make a `Loader`."""

    open_loop_only: bool
    junit: Path | None
    save_env: Path | None
    strict: bool = False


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
    dataset.fetch(entries)
    loader.resolve_datasets(entries, in_every_format=options.save_env is not None)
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
        notes += run_episodes(journal, Workload(job, entries), dataset.path, options)
        results = Results(journal, entries)
        report = build_report(path, loader, results, notes, len(dataset.entries), options.strict)
        if options.sample is not None and entries:
            sound = sum(episode.is_sound for episode in report.episodes)
            report.sample = sampling.estimate(sound, len(entries), len(selected), options.seed)
            report.notes.append(sampling.describe(report.sample))
        _write(report, options, is_partial=len(entries) < len(selected))
        yield report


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
    resolved = filter(None, loader.by_dataset.values())
    fits = [save for each in resolved if (save := each.save_environment)]
    if len(fits) != 1:
        return f"No environment was saved: that needs one fitted robot, and there are {len(fits)}."
    fits[0](folder)
    return f"The fitted robot is saved in {folder}. Use it with --env."
