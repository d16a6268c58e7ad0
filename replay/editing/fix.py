"""The public function `replay.fix`, and the checks on its arguments."""

from pathlib import Path

from replay.api import verify
from replay.conventions.schema import Controller
from replay.conventions.writing import write_pinned_convention
from replay.core.errors import ReplayError
from replay.core.files import atomic_path, remove_abandoned
from replay.editing.copier import Copier
from replay.editing.destination import check_paths, convention_path, stated_settings
from replay.formats.dataset import Dataset
from replay.formats.hub import whole_copy
from replay.pipeline.job import Job
from replay.pipeline.load import AnyPath, Loader
from replay.report.commands import command
from replay.report.model import Report

_TRIED_EPISODES = 3
_KEEP_ADVICE = "train on the episodes that replay verify lists in keep.txt"


def fix(
    path: AnyPath,
    *,
    config: AnyPath,
    out: AnyPath,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    jobs: int | None = 1,
    progress: bool = False,
) -> Report:
    """Write a corrected copy of the dataset to `out`, as `replay fix` does, and verify that copy.

    Settings that the format cannot store go into a convention file beside the copy. The report's
    `notes` give its path.
    """
    if jobs is not None and jobs < 1:
        raise ReplayError("jobs must be 1 or more.")
    source, target, loader = whole_copy(Path(path)), Path(out), Loader.of(config, env, assets)
    dataset = Dataset(source)
    check_paths(source, target, dataset)
    copier = Copier(loader, dataset, source)
    remaining = copier.remaining_convention()
    if not loader.changes.corrections and stated_settings(remaining) == stated_settings(
        loader.changes
    ):
        raise ReplayError(
            f"{config} holds nothing that a copy could store. If the dataset passes with it, keep "
            "passing it with --config. If replay diagnose found that information was lost, convert "
            f"the recordings again, or {_KEEP_ADVICE}."
        )
    _refuse_relabelling(loader, dataset, config)
    remove_abandoned(target)
    notes = copier.notes
    convention_file = convention_path(target) if stated_settings(remaining) else None
    with atomic_path(target) as partial:
        copier.write(partial)
    if convention_file is not None:
        comment = f"replay fix could not store these settings in {target.name}."
        first_table = next(iter(stated_settings(remaining)))
        write_pinned_convention(remaining, convention_file, {first_table: comment}, [])
        notes.append(
            "The copy cannot store all of the convention. "
            f"To verify it: {command('verify', str(target), {'config': str(convention_file)})}"
        )
    report = verify(target, config=convention_file, jobs=jobs, progress=progress)
    if report.counts["mismatched"]:
        notes.append(
            "Episodes that are still mismatched have lost information, or have another fault: run "
            f"replay diagnose on the copy. Convert those recordings again, or {_KEEP_ADVICE}."
        )
    report.notes += notes
    return report


def _refuse_relabelling(loader: Loader, dataset: Dataset, config: AnyPath) -> None:
    """Raise if the copy would only state another controller for actions that are sound."""
    changes = loader.changes
    if changes.corrections or "controller" not in stated_settings(changes):
        return
    plain = loader.with_changes(changes.model_copy(update={"controller": Controller()}))
    entries = dataset.entries[:: -(-len(dataset.entries) // _TRIED_EPISODES)]

    def are_sound(with_loader: Loader) -> bool:
        return all(Job(with_loader).assess(entry)[0].is_sound for entry in entries)

    if are_sound(plain) and not are_sound(loader):
        raise ReplayError(
            f"The dataset is sound as it is, and {config} would only relabel its controller. fix "
            "does not convert actions, so nothing was written. Use replay convert for that."
        )
