"""The public function `replay.fix`, and the checks on its arguments."""

import os
from pathlib import Path
from typing import Any

from replay.api import verify
from replay.conventions.schema import Convention
from replay.conventions.writing import write_pinned_convention
from replay.core.errors import ReplayError
from replay.core.files import atomic_path, check_writable
from replay.editing.copier import Copier
from replay.formats.dataset import Dataset
from replay.formats.writers import check_rewritable
from replay.pipeline.load import AnyPath, Loader
from replay.report.model import Report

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
    source, target, loader = Path(path), Path(out), Loader.of(config, env, assets)
    dataset = Dataset(source)
    _check_paths(source, target, dataset)
    copier = Copier(loader, dataset, source)
    remaining = copier.remaining_convention()
    if not loader.changes.corrections and _stated_settings(remaining) == _stated_settings(
        loader.changes
    ):
        raise ReplayError(
            f"{config} holds nothing that a copy could store. If the dataset passes with it, keep "
            "passing it with --config. If replay diagnose found that information was lost, convert "
            f"the recordings again, or {_KEEP_ADVICE}."
        )
    notes = copier.notes
    convention_file = _convention_path(target) if _stated_settings(remaining) else None
    with atomic_path(target) as partial:
        copier.write(partial)
    if convention_file is not None:
        comment = f"replay fix could not store these settings in {target.name}."
        first_table = next(iter(_stated_settings(remaining)))
        write_pinned_convention(remaining, convention_file, {first_table: comment}, [])
        notes.append(
            "The copy cannot store all of the convention. "
            f"Verify it with --config {convention_file}"
        )
    report = verify(target, config=convention_file, jobs=jobs, progress=progress)
    if report.counts["mismatched"]:
        notes.append(
            "Episodes that are still mismatched have lost information, or have another fault: run "
            f"replay diagnose on the copy. Convert those recordings again, or {_KEEP_ADVICE}."
        )
    report.notes += notes
    return report


def _stated_settings(convention: Convention) -> dict[str, Any]:
    """Return the settings that a convention states, by table.

    A stated value counts even if it equals the schema's default, since it may override a preset.
    """
    stated = convention.model_dump(
        exclude_unset=True, exclude_none=True, exclude={"version", "corrections"}
    )
    return {name: table for name, table in stated.items() if table}


def _convention_path(target: Path) -> Path:
    return target.parent / f"{target.name}.convention.toml"


def _check_paths(source: Path, target: Path, dataset: Dataset) -> None:
    """Raise unless the dataset can be rewritten and `target` is a new path outside it."""
    for part in dataset.sources:
        check_rewritable(part)
    if not dataset.entries:
        raise ReplayError(f"{source} holds no episodes.")
    for output in (target, _convention_path(target)):
        if output.exists() or output.is_symlink():
            raise ReplayError(f"{output} exists, and fix replaces nothing. Name a new path.")
    # Check the path as written too, since a folder in the dataset may be a link that leads out.
    ancestors = (
        *target.resolve().parents,
        *(parent.resolve() for parent in _unresolved_parents(target)),
    )
    dataset_paths = {source.resolve(), *(part.path.resolve() for part in dataset.sources)}
    if any(ancestor in dataset_paths for ancestor in ancestors):
        raise ReplayError(
            f"{target} is inside the dataset, which is never changed. Name a path beside it."
        )
    check_writable(target.parent)


def _unresolved_parents(path: Path) -> list[Path]:
    """Return the parents of a path as it is written, without resolving links."""
    return list(Path(os.path.normpath(path.absolute())).parents)
