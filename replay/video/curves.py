"""Plots of the errors over time, with their tolerances, the first divergence and a cursor."""

from typing import Any, NamedTuple

import numpy as np

from replay.checks.replays import OpenLoop
from replay.core.arrays import Floats, Image
from replay.video import style
from replay.video.pixels import Rgb, stroke
from replay.video.style import draw_text
from replay.video.view import Size

_WHITE, _YELLOW, _PINK = style.TEXT_RGB, (240, 228, 66), (214, 122, 200)
# The kinds of channel that each unit's plot always shows, with their labels and colours.
_ALWAYS_SHOWN = {
    "mm": {"eef_position_mm": ("tool", _WHITE), "object_position_mm": ("object", _YELLOW)},
    "deg": {"eef_rotation_deg": ("tool", _WHITE), "object_rotation_deg": ("object", _YELLOW)},
}
# The kinds that it shows only if they exceed their tolerance.
_SHOWN_IF_EXCEEDED = {
    "mm": {
        "gripper_mm": "gripper",
        "lift_mm": "lift",
        "object_joint_mm": "slide",
        "camera_position_mm": "wrist",
    },
    "deg": {"object_joint_deg": "hinge", "camera_rotation_deg": "wrist"},
}
_TITLES = {"mm": "position error, mm", "deg": "rotation error, deg"}
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 14, 28, 22  # margins, in pixels
_SQRT_SCALE_RATIO = 20  # of the axis limit to a tolerance
_TEXT_PX, _SMALL_PX, _VALUE_PX = 15, 13, 42


class Curve(NamedTuple):
    label: str
    rgb: Rgb
    errors: Floats  # of the worst arm or object on each row
    tolerance: float


def error_curves(run: OpenLoop, unit: str) -> list[Curve]:
    """Return the tool and object errors in that unit, and the first other to exceed tolerance."""

    def curve(kind: str, label: str, rgb: Rgb) -> list[Curve]:
        parts = [errors for channel, errors in run.errors.items() if channel.kind == kind]
        return [Curve(label, rgb, np.fmax.reduce(parts), run.tolerances[kind])] if parts else []

    curves = []
    for kind, (label, rgb) in _ALWAYS_SHOWN[unit].items():
        curves += curve(kind, label, rgb)
    labels = _SHOWN_IF_EXCEEDED[unit]
    exceeded = [channel.kind for _, channel in run.departures() if channel.kind in labels]
    if exceeded:
        curves += curve(exceeded[0], labels[exceeded[0]], _PINK)
    return curves


def axis_limit(curves: list[Curve]) -> float:
    """Return a round limit for the y axis, above every error and tolerance."""
    peaks = [np.nanmax(np.r_[c.errors[np.isfinite(c.errors)], 1.2 * c.tolerance]) for c in curves]
    highest = max(peaks, default=1)
    round_numbers = 10 ** np.floor(np.log10(highest)) * np.array([1, 1.5, 2, 3, 4, 6, 8, 10, 15])
    return float(round_numbers[round_numbers >= highest][0])


class Plot:
    """A plot that is drawn once. Each frame only adds the cursor and the current values."""

    def __init__(
        self, curves: list[Curve], unit: str, y_max: float, first_divergence: int | None, size: Size
    ) -> None:
        self._curves, self._y_max = curves, y_max
        self._width, self._bottom_px = size[0], size[1] - _BOTTOM
        self._last_row = max((len(curve.errors) - 1 for curve in curves), default=1)
        image = self._background = style.blank(*size)
        image[_TOP : self._bottom_px, _LEFT:-_RIGHT] = style.PANEL_RGB
        draw_text(image, _TITLES[unit], 10, _TOP / 2, _TEXT_PX, style.MUTED_RGB)
        # If the errors are far above a tolerance, a square-root scale keeps it apart from zero.
        needs_sqrt_scale = any(y_max > _SQRT_SCALE_RATIO * curve.tolerance for curve in curves)
        self._power = 0.5 if needs_sqrt_scale else 1.0
        for level in (0, y_max * 0.5 ** (1 / self._power), y_max):
            draw_text(image, f"{level:g}", _LEFT - 4, self._y(level), _SMALL_PX, style.MUTED_RGB, 1)
        self._mark_steps(first_divergence)
        self._mark_tolerances()
        for curve in reversed(curves):
            points_px = np.column_stack(
                [self._x(np.arange(len(curve.errors))), self._y(curve.errors)]
            )
            stroke(image, points_px, curve.rgb, 1.8)
        self._value_xs = self._write_legend()

    def _x(self, row: Any) -> Any:
        return _LEFT + (self._width - _LEFT - _RIGHT) * np.divide(row, self._last_row)

    def _y(self, error: Any) -> Any:
        fraction = np.divide(error, self._y_max) ** self._power
        return self._bottom_px - 1 - (self._bottom_px - _TOP - 2) * fraction

    def _mark_steps(self, first: int | None) -> None:
        """Label the x axis and shade the steps from the first divergence on."""
        image, y, right = self._background, self._bottom_px + _BOTTOM / 2, self._width - _RIGHT
        occupied = (-np.inf, -np.inf)
        if first is not None:
            x = int(self._x(min(first, self._last_row)))
            image[_TOP : self._bottom_px, x:right] = (58, 43, 42)
            image[_TOP : self._bottom_px + 3, x - 1 : x + 1] = style.ALERT_RGB
            label = f"first divergence: step {first}"
            width = style.text_width_px(label, _SMALL_PX + 1)
            start = np.clip(x - width / 2, _LEFT - 8, right - width)
            occupied = (start, draw_text(image, label, start, y, _SMALL_PX + 1, style.ALERT_RGB))
        for label, x, align in (("step 0", _LEFT, 0), (str(self._last_row), right, 1)):
            if not occupied[0] - 50 < x < occupied[1] + 50:
                draw_text(image, label, x, y, _SMALL_PX, style.MUTED_RGB, align)

    def _mark_tolerances(self) -> None:
        """Draw the tolerances as dashed lines in their curves' colours, or grey if all equal."""
        levels = {curve.tolerance: curve.rgb for curve in reversed(self._curves)}
        xs = np.arange(_LEFT, self._width - _RIGHT)
        for level, rgb in levels.items():
            colour = rgb if len(levels) > 1 else style.MUTED_RGB
            self._background[int(self._y(level)), xs[xs % 9 < 5]] = colour
        if levels:  # at the top left, since errors start at zero
            label = f"dashed: tolerance {' and '.join(f'{level:g}' for level in sorted(levels))}"
            label += "; square-root scale" if self._power < 1 else ""
            y = _TOP + 9 if self._y(max(levels)) > _TOP + 16 else self._y(max(levels)) + 10
            draw_text(self._background, label, _LEFT + 8, y, _SMALL_PX, style.MUTED_RGB)

    def _write_legend(self) -> list[int]:
        """Draw the legend, and return the x at which each curve's current value goes."""
        x, xs = self._width - _RIGHT, []
        for curve in reversed(self._curves):
            xs.append(x := x - _VALUE_PX)
            draw_text(self._background, curve.label, x - 3, _TOP / 2, _TEXT_PX, curve.rgb, 1)
            x -= style.text_width_px(curve.label, _TEXT_PX) + 10
        return xs[::-1]

    def draw(self, row: int) -> Image:
        image, x = self._background.copy(), float(self._x(row))
        image[_TOP : self._bottom_px, int(x)] = style.MUTED_RGB
        for curve, value_x in zip(self._curves, self._value_xs, strict=True):
            if np.isfinite(error := curve.errors[row]):
                stroke(image, np.array([[x, self._y(error)]] * 2), curve.rgb, 7.0)
                value = f"{error:.1f}" if error < 100 else f"{error:.0f}"
                draw_text(image, value, value_x, _TOP / 2, _TEXT_PX, curve.rgb)
        return image
