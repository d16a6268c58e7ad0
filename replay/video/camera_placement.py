"""Choosing the camera's direction, so that nothing hides the tools."""

from collections.abc import Sequence

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.video.canvas import Canvas
from replay.video.view import (
    CameraView,
    Size,
    arm_points_m,
    framing,
    points_of_interest_m,
    shots,
    tool_positions_m,
)

# Pairs of an offset from the scene's azimuth and an elevation, in order of preference.
_DIRECTIONS_DEG = [
    (offset, elevation) for elevation in (-30, -45) for offset in (0, -25, 25, -50, 50)
]
_SAMPLED_ROWS = 10
_HAND_RADIUS_M = 0.05  # anything this near a tool's centre is the hand or the object that it holds
_ACCEPTABLE_FRACTION = 0.9  # a view is acceptable at this fraction of the best visibility


def choose_views(
    canvas: Canvas,
    runs: Sequence[Kinematics],
    size: Size,
    azimuth_deg: float,
    with_arms: bool = False,
) -> list[CameraView]:
    """Return a view for each row of the first run. The rows of a shot share one view object."""
    views: list[CameraView] = []
    for rows in shots(runs[0]):
        points_m = points_of_interest_m(*runs, rows=rows)
        if with_arms:
            points_m = np.vstack([points_m, arm_points_m(runs[0], rows)])
        options = [
            framing(points_m, size, azimuth_deg + offset, elevation)
            for offset, elevation in _DIRECTIONS_DEG
        ]
        scores = _visibility(canvas, runs[0], rows, options)
        first_acceptable = options[np.argmax(scores >= _ACCEPTABLE_FRACTION * scores.max())]
        views += [first_acceptable] * (rows.stop - rows.start)
    return views


def _visibility(canvas: Canvas, states: Kinematics, rows: slice, views: list[CameraView]) -> Floats:
    """Score each view by how often it sees the tools, each weighted by how far it moves."""
    paths_m, scores = tool_positions_m(states), np.zeros(len(views))
    travels_m = np.linalg.norm(np.ptp(paths_m[rows], axis=0), axis=1)
    for row in np.linspace(rows.start, rows.stop - 1, _SAMPLED_ROWS).astype(int):
        canvas.pose(states.qpos[row])
        for point_m, travel_m in zip(paths_m[row], travels_m, strict=True):
            is_visible = [canvas.is_in_sight(view.eye_m, point_m, _HAND_RADIUS_M) for view in views]
            scores[is_visible] += travel_m
    return scores
