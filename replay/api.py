"""The public functions."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import track

from replay.environments.servo_schema import ServoEnvironment
from replay.episode import Episode
from replay.errors import ReplayError
from replay.files import check_writable
from replay.fitting.model import check_unused, save_environment
from replay.inputs import AnyPath, Reading
from replay.readers.dataset import Dataset
from replay.report.junit import write_junit
from replay.report.model import REPORT_FILE, Report, write_report
from replay.runner import Job, Videos, build_report, check_videos, run_all


def read_episodes(
    path: AnyPath,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
) -> Iterator[Episode]:
    """Yield the episodes under `path`, one at a time. The options are those of `verify`."""
    reading = Reading.of(config, env, assets)
    entries = Dataset(Path(path)).select(episodes)
    return (reading.episode(entry, entry.source.read(entry.index)) for entry in entries)


def verify(
    path: AnyPath,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
    out: AnyPath | None = None,
    videos: Videos = "none",
    jobs: int = 1,
    open_loop_only: bool = False,
    progress: bool = False,
    save_env: AnyPath | None = None,
    junit: AnyPath | None = None,
) -> Report:
    """Replay the episodes under `path` and judge each, as `replay verify` does.

    With `out`, `report.json`, `report.html`, `keep.txt` and `videos` go into that folder. Without
    it no report is written, and videos go to `videos`. `junit` names a file for JUnit XML. A
    damaged episode is reported, not raised; `ReplayError` is for wrong options and for a path
    that holds no dataset.
    """
    check_videos(videos)
    if jobs < 1:
        raise ReplayError("jobs must be 1 or more.")
    reading = Reading.of(config, env, assets)
    dataset = Dataset(Path(path))
    entries = dataset.select(episodes)
    if out is not None:
        check_writable(Path(out))
    if junit is not None:
        _check_junit(Path(junit), dataset)
    if save_env is not None:
        check_unused(Path(save_env))
    reading.prepare(entries)
    saved = [] if save_env is None else [_save_fit(reading, Path(save_env))]
    job = Job(reading, open_loop_only, videos, Path(out or ".") / "videos")

    outcomes = run_all(job, entries, jobs)
    console = Console(stderr=True)
    if progress and console.is_terminal:
        outcomes = iter(track(outcomes, "Replaying", len(entries), console=console, transient=True))
    done = list(outcomes)

    notes = [note for source in dataset.sources for note in source.notes] + saved
    notes += [outcome.note for outcome in done if outcome.note]
    report = build_report(path, reading, [outcome.result for outcome in done], notes)
    if out is not None:
        write_report(report, Path(out) / REPORT_FILE)
    if junit is not None:
        write_junit(report, Path(junit))
    return report


def _check_junit(file: Path, dataset: Dataset) -> None:
    check_writable(file.parent)
    if file.is_dir():
        raise ReplayError(f"Cannot write JUnit XML to {file}: it is a folder. Name a file.")
    if file.exists() and any(file.samefile(source.path) for source in dataset.sources):
        raise ReplayError(f"Cannot write JUnit XML to {file}: it is the dataset.")


def _save_fit(reading: Reading, folder: Path) -> str:
    fits = [resolved.environment for resolved in reading.by_dataset.values() if resolved.chains]
    if len(fits) != 1 or not isinstance(fits[0], ServoEnvironment):
        return f"No environment was saved: {len(fits) or 'no'} robots were fitted, and not one."
    save_environment(fits[0], folder)
    return f"The fitted robot is saved in {folder}. Use it with --env."
