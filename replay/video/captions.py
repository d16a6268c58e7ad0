"""The caption above a video."""

from replay.core.arrays import Image
from replay.report.model import EpisodeResult
from replay.video import style

_MARGIN_PX, _TITLE_PX, _TEXT_PX, _LINE_PX, _TITLE_Y = 12, 20, 16, 20, 21
_COUNTER_PX = 170
_MIN_LINES, _MAX_LINES = 2, 4


class Caption:
    """A line with the verdict, the title and a step counter, and a sentence below it."""

    def __init__(
        self,
        title: str,
        result: EpisodeResult | None,
        sentence: str,
        width: int,
        speed: float = 1,
    ) -> None:
        lines = style.wrapped(sentence, _TEXT_PX, width - 2 * _MARGIN_PX, _MAX_LINES)
        text_px = max(len(lines), _MIN_LINES) * _LINE_PX + 6 if sentence else 0
        image = self.static_image = style.blank(width, 2 * _TITLE_Y + text_px)
        self._speed_label = "" if speed == 1 else f"{speed:g}x speed,  "
        x = _MARGIN_PX
        if result:
            verdict, fill_rgb = result.verdict.upper(), style.verdict_rgb(result.verdict)
            x = style.draw_badge(image, verdict, x, _TITLE_Y, 18, style.BACKGROUND_RGB, fill_rgb)
            x += _MARGIN_PX
        room_px = width - x - _COUNTER_PX - style.text_width_px(self._speed_label, _TEXT_PX + 2)
        title = style.shortened(title, _TITLE_PX, room_px, keep_end=True)
        style.draw_text(image, title, x, _TITLE_Y, _TITLE_PX, style.TEXT_RGB)
        for index, line in enumerate(lines if sentence else []):
            y = 2 * _TITLE_Y + (index + 0.4) * _LINE_PX
            style.draw_text(image, line, _MARGIN_PX, y, _TEXT_PX, style.TEXT_RGB)

    def draw(self, row: int, last_row: int) -> Image:
        image = self.static_image.copy()
        counter, right = f"{self._speed_label}step {row} of {last_row}", image.shape[1] - _MARGIN_PX
        style.draw_text(image, counter, right, _TITLE_Y, _TEXT_PX + 2, style.MUTED_RGB, align=1)
        return image
