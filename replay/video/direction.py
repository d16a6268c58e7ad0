"""Choosing where the camera stands, so that nothing hides the tools."""

from collections.abc import Sequence

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.video.canvas import Canvas
from replay.video.view import CameraView, Size, framing, points_of_interest_m, shots, tools_m

# Turns from the stage's own azimuth, and elevations, the most natural first.
_DIRECTIONS_DEG = [(turn, up) for up in (-30, -45) for turn in (0, -25, 25, -50, 50)]
_SAMPLED_ROWS = 10
_HAND_M = 0.05  # what is this near a tool's centre is the hand, or in it
_GOOD_ENOUGH = 0.9  # of the best share of sightings


def choose_views(
    canvas: Canvas, runs: Sequence[Kinematics], size: Size, azimuth_deg: float
) -> list[CameraView]:
    """One for each row of the first run. Most are one and the same."""
    views: list[CameraView] = []
    for rows in shots(runs[0]):
        points_m = points_of_interest_m(*runs, rows=rows)
        options = [framing(points_m, size, azimuth_deg + turn, up) for turn, up in _DIRECTIONS_DEG]
        seen = _sightings(canvas, runs[0], rows, options)
        views += [options[np.argmax(seen >= _GOOD_ENOUGH * seen.max())]] * (rows.stop - rows.start)
    return views


def _sightings(canvas: Canvas, states: Kinematics, rows: slice, views: list[CameraView]) -> Floats:
    """An arm counts by how far it moves."""
    paths_m, seen = tools_m(states), np.zeros(len(views))
    travels_m = np.linalg.norm(np.ptp(paths_m[rows], axis=0), axis=1)
    for row in np.linspace(rows.start, rows.stop - 1, _SAMPLED_ROWS).astype(int):
        canvas.pose(states.qpos[row])
        for point_m, travel_m in zip(paths_m[row], travels_m, strict=True):
            seen += [travel_m * canvas.is_in_sight(v.eye_m, point_m, _HAND_M) for v in views]
    return seen
