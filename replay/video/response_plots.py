"""Plots of single axes over time: the command, the logged state and the fitted servo's replay."""

from typing import Any

import numpy as np

from replay.core.arrays import Floats, Image
from replay.core.response import Response
from replay.video import style
from replay.video.pixels import stroke
from replay.video.style import draw_text
from replay.video.view import Size

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 12, 26, 18  # margins, in pixels
_TEXT_PX, _SMALL_PX, _LEGEND_PX = 15, 13, 26
_COMMAND_RGB = (150, 154, 162)


class AxisPlot:
    """A plot that is drawn once. Each frame only adds the cursor."""

    def __init__(self, response: Response, index: int, divergence: int | None, size: Size) -> None:
        axis, self._size = response.axes[index], size
        tables = response.targets, response.logged, response.open_loop
        targets, self._logged, self._replayed = paths = [table[:, index] for table in tables]
        low, high = np.min(paths), np.max(paths)
        margin = max(2 * axis.least_motion - (high - low), 0) / 2
        self._low, self._high = low - margin, high + margin
        image = self._background = style.blank(*size)
        image[_TOP:-_BOTTOM, _LEFT:-_RIGHT] = style.PANEL_RGB
        if divergence is not None:
            x = int(self._x(min(divergence, len(targets) - 1)))
            image[_TOP:-_BOTTOM, x : x + 2] = style.ALERT_RGB
        title = axis.name.strip("'") + (f", {axis.unit.name}" if axis.unit.name else "")
        title = style.shortened(title, _TEXT_PX, size[0] - _LEFT - _RIGHT, keep_end=True)
        draw_text(image, title, _LEFT, _TOP / 2, _TEXT_PX, style.TEXT_RGB)
        for level in (self._low, self._high):
            label = axis.unit.number(level if abs(level) > axis.least_motion / 10 else 0)
            draw_text(image, label, _LEFT - 4, self._y(level), _SMALL_PX, style.MUTED_RGB, 1)
        for label, x, align in (("step 0", _LEFT, 0), (str(len(targets) - 1), size[0] - _RIGHT, 1)):
            draw_text(image, label, x, size[1] - _BOTTOM / 2, _SMALL_PX, style.MUTED_RGB, align)
        self._draw_path(targets, _COMMAND_RGB, 1.4)
        # The log's line is wider, so that both lines are visible where they coincide.
        self._draw_path(self._logged, style.LOG_RGB, 3.6)
        self._draw_path(self._replayed, style.REPLAY_RGB, 1.6)

    def _x(self, row: Any) -> Any:
        return _LEFT + (self._size[0] - _LEFT - _RIGHT - 2) * np.divide(row, len(self._logged) - 1)

    def _y(self, value: Any) -> Any:
        share = (value - self._low) / (self._high - self._low)
        return self._size[1] - _BOTTOM - 5 - (self._size[1] - _BOTTOM - _TOP - 10) * share

    def _draw_path(self, values: Floats, rgb: tuple[int, int, int], width_px: float) -> None:
        points_px = np.column_stack([self._x(np.arange(len(values))), self._y(values)])
        stroke(self._background, points_px, rgb, width_px)

    def draw(self, row: int) -> Image:
        image, x = self._background.copy(), float(self._x(row))
        image[_TOP:-_BOTTOM, int(x)] = style.MUTED_RGB
        for values, rgb, size_px in (
            (self._logged, style.LOG_RGB, 10.0),
            (self._replayed, style.REPLAY_RGB, 6.0),
        ):
            stroke(image, np.array([[x, self._y(values[row])]] * 2), rgb, size_px)
        return image


class ResponsePlots:
    """A grid of the first axes in `order`, under a legend."""

    def __init__(
        self,
        response: Response,
        order: list[int],
        divergence: int | None,
        size: Size,
        grid: tuple[int, int],
    ) -> None:
        self._size, (self._columns, rows) = size, grid
        indices = order[: self._columns * rows]
        rows = -(-len(indices) // self._columns)
        self._tile = size[0] // self._columns, (size[1] - _LEGEND_PX) // rows
        self._plots = [AxisPlot(response, index, divergence, self._tile) for index in indices]
        self._background, x = style.blank(*size), _LEFT
        keys = {"command": _COMMAND_RGB, "log": style.LOG_RGB, "fitted servo": style.REPLAY_RGB}
        keys |= {} if divergence is None else {"first divergence": style.ALERT_RGB}
        for label, rgb in keys.items():
            x = draw_text(self._background, label, x, _LEGEND_PX / 2, _TEXT_PX, rgb) + 18

    def draw(self, row: int) -> Image:
        image, (width, height) = self._background.copy(), self._tile
        for number, plot in enumerate(self._plots):
            top, left = (
                _LEGEND_PX + number // self._columns * height,
                number % self._columns * width,
            )
            image[top : top + height, left : left + width] = plot.draw(row)
        return image


def most_telling(response: Response) -> list[int]:
    """Order the axes: those out of tolerance or at a stop first, and then by their motion."""
    low, high = np.array([axis.stops for axis in response.axes]).T
    past_stops = np.maximum(low - response.targets, response.targets - high).max(axis=0)
    worst = np.maximum(np.abs(response.logged - response.open_loop).max(axis=0), past_stops)
    misses = worst / [axis.tolerance for axis in response.axes]
    is_dead = (np.ptp(response.logged, axis=0) == 0) & (response.travels > 1)
    misses = np.maximum(misses, is_dead * response.travels)
    weights = np.array([0.2 if axis.is_gripper else 1 for axis in response.axes])
    keys = zip(-np.where(misses > 1, weights * misses, 0), -weights * response.travels, strict=True)
    return [index for _, index in sorted(zip(keys, range(len(misses)), strict=True))]
