"""The entry point of a diagnosis, `replay.diagnose`."""

from pathlib import Path

from replay.conventions.writing import CONVENTION_FILE, write_pinned_convention
from replay.core.files import check_writable
from replay.diagnosis.causes import describe_faults
from replay.diagnosis.image_checks import draw_videos, image_causes
from replay.diagnosis.run import Diagnosis, diagnose_entries
from replay.formats.dataset import Dataset
from replay.pipeline.job import Videos, check_videos
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.results import build_report
from replay.report.model import Report
from replay.report.writing import REPORT_FILE, write_report


def diagnose(
    path: AnyPath,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
    out: AnyPath | None = None,
    videos: Videos = "none",
    source: AnyPath | None = None,
) -> Report:
    """Name what is wrong with the dataset under `path`, as `replay diagnose` does.

    The report has the sampled episodes as declared, and `causes`, best first. With `out` it is
    written there, beside `convention.toml`.
    """
    folder, loader = None if out is None else Path(out), Loader.of(config, env, assets, source)
    return diagnose_into(path, loader, episodes, folder, videos, Path(out or ".") / "videos")


def diagnose_into(
    path: AnyPath,
    loader: Loader,
    episodes: str | None,
    out: Path | None,
    videos: Videos,
    video_dir: Path,
) -> Report:
    """Diagnose a dataset, and write the report and the convention into `out` if it is given."""
    check_videos(videos)
    dataset = Dataset(Path(path))
    entries = dataset.select(episodes)
    if out is not None:
        check_writable(out)
    diagnosis = diagnose_entries(loader, entries, is_whole=episodes is None)
    diagnosis.causes += image_causes(diagnosis, loader)
    if videos != "none":
        diagnosis.notes += draw_videos(diagnosis, videos, video_dir)
    notes = [note for source in dataset.sources for note in source.notes] + diagnosis.notes
    report = build_report(path, loader, [trial.result for trial in diagnosis.trials], notes)
    report.causes = diagnosis.causes
    if out is not None:
        _write_convention(loader, diagnosis, out / CONVENTION_FILE)
        write_report(report, out / REPORT_FILE, keep_list=False)
    return report


def _write_convention(loader: Loader, diagnosis: Diagnosis, file: Path) -> None:
    """Write the convention that undoes the faults, with a comment that describes each."""
    explanation, comments = diagnosis.explanation, dict[int | str, str]()
    index = len(loader.changes.corrections)
    for fault in explanation.faults:
        keys: list[int | str] = [index, *fault.settings] if fault.corrections else [*fault.settings]
        for key in keys:
            comments[key] = f"{comments.get(key, '')} {describe_faults([fault])}".strip()
        index += len(fault.corrections)
    uncorrectable = [cause.message for cause in diagnosis.causes if cause.remedy]
    convention = explanation.applied_to(loader.changes)
    write_pinned_convention(convention, file, comments, uncorrectable)
