"""Recognising LIBERO's published forms by their columns and their numbers."""

import re
from collections.abc import Sequence

import numpy as np

from replay.conventions.columns import as_table, is_numeric
from replay.core.arrays import Floats
from replay.formats.base import Record

PRESET_PREFIX, LEROBOT_PRESET = "libero", "lerobot-libero"
STATE_WIDTH, ACTION_WIDTH = 8, 7
_FINGER_TRAVEL_M, _FINGER_SLACK_M = 0.04, 0.006
_FILE_NAME = re.compile(r"(?:[A-Z_]+SCENE\d+_)?([\w,]+)_demo\.hdf5")
_JOINTS = slice(1, 8)  # in a stored state
_ORIGINAL_ATTRIBUTES = ("model_file", "env_args", "problem_info")


def are_panda_fingers(values: Floats) -> bool:
    """Return whether values are those of robosuite's Panda, whose second finger is negative."""
    if values.shape[1] != 2 or not np.isfinite(values).any():
        return False
    openings_m = values * [1, -1]
    from_middle_m = np.nanmedian(np.abs(openings_m - _FINGER_TRAVEL_M / 2), axis=0)
    is_within = (from_middle_m < _FINGER_TRAVEL_M / 2 + _FINGER_SLACK_M).all()
    return bool(is_within and (np.nanmax(openings_m, axis=0) > 1e-4).all())


def table_of_width(record: Record, column: str, width: int) -> Floats | None:
    """Return a column as a table, if it has rows of that many numbers."""
    if column not in record.columns or not is_numeric(record, column):
        return None
    table = as_table(record, column)
    return table if len(table) and table.shape[1] == width else None


def has_tool_state(record: Record, column: str) -> bool:
    """Return whether a column holds LIBERO's eight numbers, whatever their names say."""
    state = table_of_width(record, column, STATE_WIDTH)
    return state is not None and are_panda_fingers(state[:, -2:])


def libero_preset(record: Record) -> str | None:
    """Return the preset of an HDF5 or RLDS episode that is in one of LIBERO's forms."""
    if has_tool_state(record, "observation/state"):
        return "libero-rlds"
    is_libero = {"obs/ee_pos", "obs/ee_states"} & set(record.columns)
    if not (is_libero and "obs/gripper_states" in record.columns):
        return "libero-regenerated" if has_tool_state(record, "obs/state") else None
    is_original = any(name in record.attributes for name in _ORIGINAL_ATTRIBUTES)
    return "libero" if is_original and not _observes_own_row(record) else "libero-regenerated"


def _observes_own_row(record: Record) -> bool:
    """Return whether the observed joints are those of the same row's state."""
    joints_rad = table_of_width(record, "obs/joint_states", _JOINTS.stop - _JOINTS.start)
    if joints_rad is None or "states" not in record.columns or not is_numeric(record, "states"):
        return False
    stored_rad = as_table(record, "states")[:, _JOINTS]
    return stored_rad.shape == joints_rad.shape and np.allclose(
        stored_rad[1:], joints_rad[1:], atol=1e-5
    )


def task_in_file_name(record: Record) -> str | None:
    """Return the task of a regenerated file, which states it nowhere else."""
    match = _FILE_NAME.fullmatch(record.file.name)
    return match[1].replace("_", " ") if match and libero_preset(record) else None


def gripper_is_opening(sample: Sequence[Record], column: str) -> bool:
    """Return whether a gripper's action is 1 to open and 0 to close, as any4lerobot writes it.

    Nothing but ones could be either convention, and then that converter's modality.json decides.
    """
    tables = [table_of_width(record, column, ACTION_WIDTH) for record in sample]
    values = np.concatenate([[], *(table[:, -1] for table in tables if table is not None)])
    if not len(values) or values.min() < 0 or not 0.5 < values.max() <= 1:
        return False
    return bool(values.min() < 0.5 or sample[0].attributes.get("modality") is not None)
