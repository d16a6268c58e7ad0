"""Compiled per-pixel drawing routines. Each draws into its first argument."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from replay.core.arrays import Floats, Image

Rgb = tuple[int, int, int]
Depth = NDArray[np.float32]

_GHOST_OPACITY, _TINT_OPACITY, _OUTLINE_OPACITY = 0.55, 0.2, 0.9
_OUTLINE_PX = 2
_EDGE_CONTRAST = 24


@njit(cache=True, nogil=True, inline="always")
def _blend(image: Image, y: int, x: int, rgb: Rgb, opacity: float, shade: float) -> None:
    for channel in range(3):
        image[y, x, channel] = (1 - opacity) * image[y, x, channel] + opacity * shade * rgb[channel]


@njit(cache=True, nogil=True)
def composite_scenery(image: Image, depth: Depth, scenery: Image, scenery_depth: Depth) -> None:
    """Draw the scenery wherever it is nearer than the moving parts, and set `depth` to 1 there."""
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            if scenery_depth[y, x] <= depth[y, x]:
                depth[y, x] = 1
                for channel in range(3):
                    image[y, x, channel] = scenery[y, x, channel]


@njit(cache=True, nogil=True)
def overlay_ghost(image: Image, depth: Depth, ghost: Image, ghost_depth: Depth, rgb: Rgb) -> None:
    """Overlay the ghost: faintly on the moving parts, more strongly elsewhere, with an outline.

    It is blended as an image, because in the scene it would z-fight with a robot in the same pose.
    """
    bottom, right = depth.shape[0] - 1, depth.shape[1] - 1
    for y in range(bottom + 1):
        above, below = max(y - _OUTLINE_PX, 0), min(y + _OUTLINE_PX, bottom)
        for x in range(right + 1):
            if ghost_depth[y, x] >= 1:
                continue
            left_x, right_x = max(x - _OUTLINE_PX, 0), min(x + _OUTLINE_PX, right)
            vertical = max(ghost_depth[above, x], ghost_depth[below, x])
            if max(vertical, ghost_depth[y, left_x], ghost_depth[y, right_x]) >= 1:
                _blend(image, y, x, rgb, _OUTLINE_OPACITY, 1.0)
            else:
                opacity = _TINT_OPACITY if depth[y, x] < 1 else _GHOST_OPACITY
                _blend(image, y, x, rgb, opacity, min(0.35 + ghost[y, x, 1] / 255, 1.0))


@njit(cache=True, nogil=True)
def soften_edges(image: Image, depth: Depth, ghost_depth: Depth) -> None:
    """Antialias the moving parts and the ghost. Multisampling would be slow on a CPU."""
    sharp = image.copy()
    for y in range(1, depth.shape[0] - 1):
        for x in range(1, depth.shape[1] - 1):
            nearest = min(
                depth[y, x], depth[y - 1, x], depth[y + 1, x], depth[y, x - 1], depth[y, x + 1]
            )
            if min(nearest, ghost_depth[y, x]) >= 1:
                continue
            for channel in range(3):
                centre = np.int64(sharp[y, x, channel])
                around = np.int64(sharp[y - 1, x, channel]) + np.int64(sharp[y + 1, x, channel])
                around += np.int64(sharp[y, x - 1, channel]) + np.int64(sharp[y, x + 1, channel])
                if abs(around - 4 * centre) > _EDGE_CONTRAST:
                    image[y, x, channel] = (around + 4 * centre) // 8


@njit(cache=True, nogil=True)
def stroke(image: Image, points_px: Floats, rgb: Rgb, width_px: float) -> None:
    """Draw an antialiased line through the points, with gaps at NaN. Pillow's lines are jagged."""
    height, width, reach = image.shape[0], image.shape[1], width_px / 2 + 0.5
    for index in range(len(points_px) - 1):
        x0, y0 = points_px[index, 0], points_px[index, 1]
        dx, dy = points_px[index + 1, 0] - x0, points_px[index + 1, 1] - y0
        if not np.isfinite(dx + dy):
            continue
        for y in range(*_span(y0, dy, reach, height)):
            for x in range(*_span(x0, dx, reach, width)):
                px, py = x + 0.5 - x0, y + 0.5 - y0
                along = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
                cover = reach - np.sqrt((px - along * dx) ** 2 + (py - along * dy) ** 2)
                if cover > 0:
                    _blend(image, y, x, rgb, min(cover, 1.0), 1.0)


@njit(cache=True, nogil=True, inline="always")
def _span(start: float, length: float, reach: float, end: int) -> tuple[int, int]:
    """Return the range of pixels that a segment can touch along one axis of the image."""
    low, high = min(start, start + length) - reach, max(start, start + length) + reach + 1
    return int(min(max(low, 0.0), end)), int(min(max(high, 0.0), end))
