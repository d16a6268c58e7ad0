"""The words above a video."""

from replay.core.arrays import Image
from replay.report.model import EpisodeResult
from replay.video import style

_MARGIN, _TITLE_PX, _TEXT_PX, _LINE_PX, _TITLE_Y = 12, 20, 16, 20, 21
_COUNTER_PX = 170
_FEWEST_LINES, _MOST_LINES = 2, 4


class Caption:
    """A title with a verdict and the step, and under them a sentence."""

    def __init__(
        self,
        title: str,
        result: EpisodeResult | None,
        sentence: str,
        width: int,
        speed: float = 1,
    ) -> None:
        lines = style.wrapped(sentence, _TEXT_PX, width - 2 * _MARGIN, _MOST_LINES)
        text_px = max(len(lines), _FEWEST_LINES) * _LINE_PX + 6 if sentence else 0
        image = self.still = style.blank(width, 2 * _TITLE_Y + text_px)
        self._pace = "" if speed == 1 else f"{speed:g}x speed,  "
        x = _MARGIN
        if result:
            verdict, ground_rgb = result.verdict.upper(), style.verdict_rgb(result.verdict)
            x = style.badge(image, verdict, x, _TITLE_Y, 18, style.PAPER_RGB, ground_rgb) + _MARGIN
        room_px = width - x - _COUNTER_PX - style.text_width_px(self._pace, _TEXT_PX + 2)
        title = style.shortened(title, _TITLE_PX, room_px, keep_end=True)
        style.write(image, title, x, _TITLE_Y, _TITLE_PX, style.TEXT_RGB)
        for index, line in enumerate(lines if sentence else []):
            y = 2 * _TITLE_Y + (index + 0.4) * _LINE_PX
            style.write(image, line, _MARGIN, y, _TEXT_PX, style.TEXT_RGB)

    def draw(self, row: int, last_row: int) -> Image:
        image = self.still.copy()
        counter, right = f"{self._pace}step {row} of {last_row}", image.shape[1] - _MARGIN
        style.write(image, counter, right, _TITLE_Y, _TEXT_PX + 2, style.QUIET_RGB, align=1)
        return image
