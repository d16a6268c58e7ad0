"""The entry point of a diagnosis, `replay.diagnose`."""

from contextlib import suppress
from pathlib import Path

from replay.conventions.writing import CONVENTION_FILE, write_pinned_convention
from replay.core.errors import Unreadable
from replay.core.files import check_writable
from replay.core.findings import Finding
from replay.diagnosis.causes import describe_faults
from replay.diagnosis.image_checks import draw_videos, image_causes
from replay.diagnosis.run import Diagnosis, diagnose_entries
from replay.formats.dataset import Dataset
from replay.formats.writers import is_rewritable
from replay.pipeline.job import Videos, check_videos
from replay.pipeline.journal import mismatched_before
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.results import add_metadata_results, build_report
from replay.report.commands import command, correcting_commands
from replay.report.model import Cause, Report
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
    suspects = mismatched_before(out, entries)
    diagnosis = diagnose_entries(loader, entries, dataset.entries, suspects)
    diagnosis.causes += image_causes(diagnosis, loader) + _metadata_causes(diagnosis)
    if videos != "none":
        diagnosis.notes += draw_videos(diagnosis, videos, video_dir)
    notes = [note for source in dataset.sources for note in source.notes] + diagnosis.notes
    results = [trial.result for trial in diagnosis.trials]
    report = build_report(path, loader, results, notes, len(dataset.entries))
    report.causes = diagnosis.causes
    if len(results) < len(entries):
        everything = command("verify", report.path, report.options)
        report.notes.append(f"Only a sample was looked at. To check every episode: {everything}")
    if out is not None:
        faults = diagnosis.explanation.flat()
        can_fix = all(map(is_rewritable, dataset.sources)) and any(
            fault.corrections or fault.settings.keys() - {"columns"} for fault in faults
        )
        for cause in (cause for cause in report.causes if not cause.remedy):
            cause.commands = list(correcting_commands(report, out / CONVENTION_FILE, can_fix))
        _write_convention(loader, diagnosis, out / CONVENTION_FILE)
        write_report(report, out / REPORT_FILE, keep_list=False)
    return report


def _metadata_causes(diagnosis: Diagnosis) -> list[Cause]:
    """Add what the format's own tables show to each result, and return a cause for any fault."""
    faults: dict[str, str] = {}
    for trial in diagnosis.trials:
        with suppress(Unreadable):
            found = tuple(trial.entry.source.read(trial.entry.index).check_metadata())
            add_metadata_results(trial.result, found)
            for fault in (each for each in found if isinstance(each, Finding)):
                faults.setdefault(trial.result.id, fault.reason)
    remedy = "No convention corrects that. Write the tables and videos again, with the converter."
    messages = list(faults.values())[:1]
    return [Cause(kind="metadata", message=m, episodes=[*faults], remedy=remedy) for m in messages]


def _write_convention(loader: Loader, diagnosis: Diagnosis, file: Path) -> None:
    """Write the convention that undoes the faults, with a comment that describes each."""
    explanation, comments = diagnosis.explanation, dict[int | str, str]()
    index = len(loader.changes.corrections)
    for fault in explanation.flat():
        keys: list[int | str] = [index, *fault.settings] if fault.corrections else [*fault.settings]
        for key in keys:
            comments[key] = f"{comments.get(key, '')} {describe_faults([fault])}".strip()
        index += len(fault.corrections)
    uncorrectable = [cause.message for cause in diagnosis.causes if cause.remedy]
    convention = explanation.applied_to(loader.changes)
    write_pinned_convention(convention, file, comments, uncorrectable)
