"""Replays made of arrays alone, for the tests of `replay.checks`.

The scene has two arms and a cube. Each tool moves along a smooth curve, 3 to 5 mm a step.
"""

import numpy as np

from replay.checks.contacts import ContactGroups, Contacts
from replay.checks.replays import OneStep, OpenLoop, ReplayedEpisode
from replay.checks.suite import run_checks, unlogged_events
from replay.core.channels import Channel
from replay.core.check_inputs import CheckInputs, Noise
from replay.core.episode import FLOAT32_PRECISION
from replay.core.findings import Finding
from replay.core.tolerances import Tolerances

ROWS = 80
TOOL, TOOL_ROTATION = Channel("eef_position_mm", "left"), Channel("eef_rotation_deg", "left")
FINGERS, OTHER_FINGERS = Channel("gripper_mm", "left"), Channel("gripper_mm", "right")
CUBE, CUBE_ROTATION = Channel("object_position_mm", "cube"), Channel("object_rotation_deg", "cube")
NAMES = ["table", "left", "left's gripper", "right", "right's gripper", "cube"]
GROUPS = ContactGroups(NAMES, {"left": (1, 2), "right": (3, 4)}, {"cube": 5}, {}, {0: "elbow"})


def tool_path_m(rows=None):
    rows = np.arange(ROWS) if rows is None else rows
    return np.column_stack([0.003 * rows, 0.04 * np.sin(rows / 10), np.full(len(rows), 0.3)])


def turned_about_z(angles_rad):
    zeros = np.zeros(len(angles_rad))
    return np.column_stack([np.cos(angles_rad / 2), zeros, zeros, np.sin(angles_rad / 2)])


def log():
    return {
        TOOL: tool_path_m(),
        TOOL_ROTATION: turned_about_z(np.zeros(ROWS)),
        FINGERS: np.full((ROWS, 1), 0.02),
        OTHER_FINGERS: np.full((ROWS, 1), 0.02),
        CUBE: np.zeros((ROWS, 3)),
        CUBE_ROTATION: turned_about_z(np.zeros(ROWS)),
    }


def missing(*misses):
    """Return the log with each `(channel, rows, millimetres)` added to its last component."""
    values = log()
    for channel, rows, size_mm in misses:
        values[channel][rows, -1] += size_mm / 1000
    return values


def noise(**known):
    return Noise(**{"precision": FLOAT32_PRECISION} | known)


def replayed(
    predicted=None,
    open_loop=None,
    logged=None,
    touching=(),
    at_limit=slice(0),
    perturbed=None,
    with_negated=None,
    with_lag=None,
    with_one_step=True,
    unstable_step=None,
    **inputs,
):
    """Return an episode that agrees with its log, except for what is given.

    `touching` holds `(group, group, steps)`, and `inputs` are fields of `CheckInputs`.
    """
    logged = logged or log()
    predicted, open_loop = logged | (predicted or {}), logged | (open_loop or {})
    inputs, tolerances = CheckInputs(**{"noise": noise()} | inputs), Tolerances().by_channel_kind()
    touches = np.zeros((ROWS - 1, len(NAMES), len(NAMES)), bool)
    for first, second, steps in touching:
        one, other = NAMES.index(first), NAMES.index(second)
        touches[steps, one, other] = touches[steps, other, one] = True
    limits = np.zeros((ROWS - 1, 1), bool)
    limits[at_limit] = True
    unlogged = dict(unlogged_events(inputs, logged, open_loop, tolerances))
    contacts = Contacts(GROUPS, touches, limits, unlogged)
    one_step = OneStep(
        logged,
        predicted,
        contacts,
        inputs.noise,
        perturbed=lambda: [perturbed or predicted],
        with_negated=with_negated or (lambda index: predicted),
        with_lag=with_lag or (lambda lag_rows: predicted),
    )
    run = OpenLoop(logged, open_loop, contacts, tolerances)
    return ReplayedEpisode(inputs, run, one_step if with_one_step else None, unstable_step)


def checked(*arguments, **options):
    return run_checks(replayed(*arguments, **options))


def found(results):
    """Return the kind and the step of each finding, from a checked episode or a check's results."""
    results = getattr(results, "results", results)
    return [(result.kind.name, result.step) for result in results if isinstance(result, Finding)]


def allowed(episode):
    return {allowance.key: rows for allowance, rows in episode.rows_by_allowance().items()}
