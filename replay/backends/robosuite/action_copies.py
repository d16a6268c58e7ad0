"""The other forms of its actions that robomimic stores: `action_dict` and `actions_abs`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from replay.backends.robosuite.controllers import arm_configs
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions import rotations
from replay.conventions.columns import as_table, is_numeric
from replay.conventions.precision import type_precision
from replay.core.arrays import Floats, rounding_step
from replay.core.check_inputs import RedundantColumn
from replay.formats.base import Record

DELTAS, ABSOLUTE = "actions", "actions_abs"
POSE_ACTION_WIDTH = 7


def action_dict(deltas: Floats | None, absolute: Floats | None) -> dict[str, tuple[str, Floats]]:
    """Return what each column of `action_dict` should hold, and the column that says so."""
    parts: dict[str, tuple[str, Floats]] = {}
    for prefix, name, actions in (("abs", ABSOLUTE, absolute), ("rel", DELTAS, deltas)):
        if actions is None or actions.shape[1] != POSE_ACTION_WIDTH:
            continue
        wxyz = rotations.decode(np.nan_to_num(actions[:, 3:6]), "axis_angle")
        parts |= {
            f"action_dict/{prefix}_pos": (name, actions[:, :3]),
            f"action_dict/{prefix}_rot_axis_angle": (name, actions[:, 3:6]),
            f"action_dict/{prefix}_rot_6d": (name, rotations.encode(wxyz, "rotation_6d_rows")),
            "action_dict/gripper": (name, actions[:, 6:]),
        }
    return parts


def table_or_none(record: Record, name: str) -> Floats | None:
    return as_table(record, name) if name in record.columns and is_numeric(record, name) else None


def stored_action_dict(record: Record) -> Iterator[RedundantColumn]:
    """Yield each column of `action_dict` that the record has, beside what it should hold."""
    if not any(name.startswith("action_dict/") for name in record.columns):
        return
    sources = (table_or_none(record, name) for name in (DELTAS, ABSOLUTE))
    for name, (source, implied) in action_dict(*sources).items():
        stored = table_or_none(record, name)
        if stored is not None and stored.shape == implied.shape:
            precision = max(
                *(type_precision(record.columns[each]) for each in (name, source)),
                *map(rounding_step, (stored, implied)),
            )
            logged = np.nan_to_num(stored, nan=np.inf)  # the checks skip a NaN
            by = f"the values of '{source}'"
            yield RedundantColumn(name, "values", logged, implied, precision, implied_by=by)


def delta_controllers(setup: RobosuiteSetup, width: int) -> list[dict[str, Any]]:
    """Return each robot's OSC settings if all take pose deltas and a gripper, and else none."""
    configs = [next(iter(arm_configs(each).values()), {}) for each in setup.controllers]
    is_delta = all(
        c.get("type") == "OSC_POSE" and c.get("input_type") != "absolute" for c in configs
    )
    return configs if is_delta and width == POSE_ACTION_WIDTH * len(configs) else []
