"""`replay.fix`."""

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

_KEEP = "train on the episodes that replay verify lists in keep.txt"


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

    What the format has no place for stays in a convention file beside it, which `notes` names.
    """
    if jobs is not None and jobs < 1:
        raise ReplayError("jobs must be 1 or more.")
    source, target, loader = Path(path), Path(out), Loader.of(config, env, assets)
    dataset = Dataset(source)
    _check(source, target, dataset)
    copier = Copier(loader, dataset, source)
    left = copier.left_over()
    if not loader.changes.corrections and _settings(left) == _settings(loader.changes):
        raise ReplayError(
            f"{config} holds nothing that a copy could store. If the dataset passes with it, keep "
            "passing it with --config. If replay diagnose found that information was lost, convert "
            f"the recordings again, or {_KEEP}."
        )
    notes, left_file = copier.notes, _beside(target) if _settings(left) else None
    with atomic_path(target) as partial:
        copier.write(partial)
    if left_file is not None:
        said = f"This is what remains for {target.name}, which replay fix could not store in it."
        write_pinned_convention(left, left_file, dict.fromkeys([*_settings(left)][:1], said), [])
        notes.append(
            f"The copy cannot store all of the convention. Verify it with --config {left_file}"
        )
    report = verify(target, config=left_file, jobs=jobs, progress=progress)
    if report.counts["mismatched"]:
        notes.append(
            "What is still mismatched lost information, or has another fault: run replay diagnose "
            f"on the copy. Convert those recordings again, or {_KEEP}."
        )
    report.notes += notes
    return report


def _settings(convention: Convention) -> dict[str, Any]:
    """A value that is the schema's default counts too: it may overrule the preset's."""
    stated = convention.model_dump(
        exclude_unset=True, exclude_none=True, exclude={"version", "corrections"}
    )
    return {name: own for name, own in stated.items() if own}


def _beside(target: Path) -> Path:
    return target.parent / f"{target.name}.convention.toml"


def _check(source: Path, target: Path, dataset: Dataset) -> None:
    for own in dataset.sources:
        check_rewritable(own)
    if not dataset.entries:
        raise ReplayError(f"{source} holds no episodes.")
    for taken in (target, _beside(target)):
        if taken.exists() or taken.is_symlink():
            raise ReplayError(f"{taken} exists, and fix replaces nothing. Name a new path.")
    # By its name too, as a folder in the dataset may be a link to another place.
    above = (*target.resolve().parents, *(own.resolve() for own in _named_parents(target)))
    if {source.resolve(), *(own.path.resolve() for own in dataset.sources)} & {*above}:
        raise ReplayError(
            f"{target} is inside the dataset, which is never changed. Name a path beside it."
        )
    check_writable(target.parent)


def _named_parents(path: Path) -> list[Path]:
    return list(Path(os.path.normpath(path.absolute())).parents)
