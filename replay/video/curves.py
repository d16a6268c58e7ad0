"""Error curves, with their tolerances, the first divergence and a cursor."""

from typing import Any, NamedTuple

import numpy as np

from replay.checks.replays import OpenLoop
from replay.core.arrays import Floats, Image
from replay.video import style
from replay.video.pixels import Rgb, stroke
from replay.video.style import write
from replay.video.view import Size

_WHITE, _YELLOW, _PINK = style.TEXT_RGB, (240, 228, 66), (214, 122, 200)
# By unit: the kinds of channel that are always drawn, and those that are if they leave tolerance.
_ALWAYS = {
    "mm": {"eef_position_mm": ("tool", _WHITE), "object_position_mm": ("object", _YELLOW)},
    "deg": {"eef_rotation_deg": ("tool", _WHITE), "object_rotation_deg": ("object", _YELLOW)},
}
_IF_OUT = {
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
_DWARFING = 20
_TEXT_PX, _SMALL_PX, _VALUE_PX = 15, 13, 42


class Curve(NamedTuple):
    label: str
    rgb: Rgb
    errors: Floats  # of the worst arm or object on each row
    tolerance: float


def curves_of(run: OpenLoop, unit: str) -> list[Curve]:
    def curve(kind: str, label: str, rgb: Rgb) -> list[Curve]:
        parts = [errors for channel, errors in run.errors.items() if channel.kind == kind]
        return [Curve(label, rgb, np.fmax.reduce(parts), run.tolerances[kind])] if parts else []

    curves = [own for kind, look in _ALWAYS[unit].items() for own in curve(kind, *look)]
    out = [channel.kind for _, channel in run.departures() if channel.kind in _IF_OUT[unit]]
    return curves + (curve(out[0], _IF_OUT[unit][out[0]], _PINK) if out else [])


def top_of(curves: list[Curve]) -> float:
    """A round number above every error and tolerance."""
    peaks = [np.nanmax(np.r_[c.errors[np.isfinite(c.errors)], 1.2 * c.tolerance]) for c in curves]
    highest = max(peaks, default=1)
    rounds = 10 ** np.floor(np.log10(highest)) * np.array([1, 1.5, 2, 3, 4, 6, 8, 10, 15])
    return float(rounds[rounds >= highest][0])


class Plot:
    def __init__(
        self, curves: list[Curve], unit: str, top: float, first_divergence: int | None, size: Size
    ) -> None:
        self._curves, self._top = curves, top
        self._width, self._floor = size[0], size[1] - _BOTTOM
        self._last_row = max((len(curve.errors) - 1 for curve in curves), default=1)
        image = self._still = style.blank(*size)
        image[_TOP : self._floor, _LEFT:-_RIGHT] = style.PANEL_RGB
        write(image, _TITLES[unit], 10, _TOP / 2, _TEXT_PX, style.QUIET_RGB)
        # A square-root scale keeps the tolerance apart from zero, under errors that dwarf it.
        is_dwarfed = any(top > _DWARFING * curve.tolerance for curve in curves)
        self._power = 0.5 if is_dwarfed else 1.0
        for level in (0, top * 0.5 ** (1 / self._power), top):
            write(image, f"{level:g}", _LEFT - 4, self._y(level), _SMALL_PX, style.QUIET_RGB, 1)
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
        return (
            self._floor - 1 - (self._floor - _TOP - 2) * np.divide(error, self._top) ** self._power
        )

    def _mark_steps(self, first: int | None) -> None:
        image, y, right = self._still, self._floor + _BOTTOM / 2, self._width - _RIGHT
        taken = (-np.inf, -np.inf)
        if first is not None:
            x = int(self._x(min(first, self._last_row)))
            image[_TOP : self._floor, x:right] = (58, 43, 42)
            image[_TOP : self._floor + 3, x - 1 : x + 1] = style.ALERT_RGB
            label = f"first divergence: step {first}"
            width = style.text_width_px(label, _SMALL_PX + 1)
            start = np.clip(x - width / 2, _LEFT - 8, right - width)
            taken = (start, write(image, label, start, y, _SMALL_PX + 1, style.ALERT_RGB))
        for label, x, align in (("step 0", _LEFT, 0), (str(self._last_row), right, 1)):
            if not taken[0] - 50 < x < taken[1] + 50:
                write(image, label, x, y, _SMALL_PX, style.QUIET_RGB, align)

    def _mark_tolerances(self) -> None:
        """In a curve's own colour, unless they all share one."""
        levels = {curve.tolerance: curve.rgb for curve in reversed(self._curves)}
        xs = np.arange(_LEFT, self._width - _RIGHT)
        for level, rgb in levels.items():
            colour = rgb if len(levels) > 1 else style.QUIET_RGB
            self._still[int(self._y(level)), xs[xs % 9 < 5]] = colour
        if levels:  # at the top left, since errors start from nothing
            label = f"dashed: tolerance {' and '.join(f'{level:g}' for level in sorted(levels))}"
            y = _TOP + 9 if self._y(max(levels)) > _TOP + 16 else self._y(max(levels)) + 10
            write(self._still, label, _LEFT + 8, y, _SMALL_PX, style.QUIET_RGB)

    def _write_legend(self) -> list[int]:
        """Returns where each curve's present value goes."""
        x, xs = self._width - _RIGHT, []
        for curve in reversed(self._curves):
            xs.append(x := x - _VALUE_PX)
            write(self._still, curve.label, x - 3, _TOP / 2, _TEXT_PX, curve.rgb, 1)
            x -= style.text_width_px(curve.label, _TEXT_PX) + 10
        return xs[::-1]

    def draw(self, row: int) -> Image:
        image, x = self._still.copy(), float(self._x(row))
        image[_TOP : self._floor, int(x)] = style.QUIET_RGB
        for curve, value_x in zip(self._curves, self._value_xs, strict=True):
            if np.isfinite(error := curve.errors[row]):
                stroke(image, np.array([[x, self._y(error)]] * 2), curve.rgb, 7.0)
                value = f"{error:.1f}" if error < 100 else f"{error:.0f}"
                write(image, value, value_x, _TOP / 2, _TEXT_PX, curve.rgb)
        return image
