"""Verifying a copy of a recording in which faults were planted."""

from pathlib import Path

from tests.helpers import first
from tests.support.faults import (
    copy_hdf5,
    copy_rlds,
    first_rows,
)


def planted(source, *faults, **options):
    if source.is_dir():
        return first(copy_rlds(source, Path("faulty"), *faults), **options)
    return first(copy_hdf5(source, "faulty.hdf5", first_rows(200), *faults), **options)
