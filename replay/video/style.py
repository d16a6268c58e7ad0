"""The videos' colours, and text drawing.

The colours are close to the Okabe-Ito palette, which colour-blind viewers can tell apart.
"""

import re
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from replay.core.arrays import Image
from replay.video.pixels import Rgb

LOG_RGB, REPLAY_RGB = (0, 160, 255), (255, 170, 0)
BACKGROUND_RGB, PANEL_RGB, BORDER_RGB = (22, 24, 28), (36, 39, 45), (96, 101, 110)
TEXT_RGB, MUTED_RGB, ALERT_RGB = (242, 242, 242), (176, 181, 190), (255, 112, 72)
_VERDICT_RGB = {"reproduced": (60, 205, 170), "drifted": (240, 228, 66), "mismatched": ALERT_RGB}
_MAX_CHARACTERS = 600
_PIECES = re.compile(r"\d|\D+")
_NO_GLYPH = "\U0010ffff"


def verdict_rgb(verdict: str) -> Rgb:
    return _VERDICT_RGB.get(verdict, MUTED_RGB)


@cache
def _font(size_px: int) -> Any:
    return ImageFont.load_default(size_px)


@lru_cache(maxsize=1024)
def _has_glyph(character: str) -> bool:
    def shape(text: str) -> bytes:
        return bytes(_font(16).getmask(text))

    is_plain = character.isascii() or shape(character) != shape(_NO_GLYPH)
    return character.isprintable() and is_plain


def legible(text: str) -> str:
    """Escape the characters that the font lacks, so that two names never look alike."""
    return "".join(c if _has_glyph(c) else c.encode("unicode_escape").decode() for c in text)


def text_width_px(text: str, size_px: int) -> int:
    return int(sum(round(_font(size_px).getlength(piece)) for piece in _PIECES.findall(text)))


def shortened(text: str, size_px: int, width_px: int, keep_end: bool = False) -> str:
    """Return the text, made legible and cut with an ellipsis to fit the width."""
    text = legible(text[-_MAX_CHARACTERS:] if keep_end else text[:_MAX_CHARACTERS])
    shown = text
    while text and text_width_px(shown, size_px) > width_px:
        cut = 1 + (text_width_px(shown, size_px) - width_px) // (2 * size_px)
        text = text[cut:] if keep_end else text[:-cut]
        shown = f"...{text}" if keep_end else f"{text}..."
    return shown


def wrapped(text: str, size_px: int, width_px: int, max_lines: int) -> list[str]:
    """Break the text into lines that fit the width. What is left over is cut off."""
    lines = [""]
    for word in legible(" ".join(text[:_MAX_CHARACTERS].split())).split():
        longer = f"{lines[-1]} {word}".lstrip()
        if lines[-1] and len(lines) < max_lines and text_width_px(longer, size_px) > width_px:
            lines.append(word)
        else:
            lines[-1] = longer
    return [shortened(line, size_px, width_px) for line in lines]


@lru_cache(maxsize=256)
def _piece_mask(text: str, size_px: int) -> Any:
    mask = PillowImage.new("L", (text_width_px(text, size_px), round(1.3 * size_px)))
    ImageDraw.Draw(mask).text((0, mask.height / 2), text, 255, _font(size_px), anchor="lm")
    return np.asarray(mask, np.float32).reshape(mask.height, mask.width, 1) / 255


def _text_mask(text: str, size_px: int) -> Any:
    """Return the text's alpha mask.

    Rasterising is slow and only digits change between frames, so it is joined from cached pieces.
    """
    pieces = _PIECES.findall(text) or [" "]
    return np.concatenate([_piece_mask(piece, size_px) for piece in pieces], axis=1)


def draw_text(
    image: Image, text: str, x: float, y: float, size_px: int, rgb: Rgb, align: float = 0
) -> int:
    """Draw text that is centred vertically on `y`, and return the x of its right edge.

    `align` is 0 for text that starts at `x`, 0.5 to centre it, and 1 for text that ends there.
    """
    alpha = _text_mask(text, size_px)
    height, width = alpha.shape[:2]
    left, top = max(round(x - align * width), 0), max(round(y - height / 2), 0)
    under = image[top : top + height, left : left + width]
    under[:] = under + alpha[: under.shape[0], : under.shape[1]] * (
        np.array(rgb, np.float32) - under
    )
    return left + width


def draw_badge(
    image: Image,
    text: str,
    x: int,
    y: int,
    size_px: int,
    rgb: Rgb = TEXT_RGB,
    fill_rgb: Rgb = BACKGROUND_RGB,
) -> int:
    """Draw text on a filled box that starts at `x`, and return the x of the box's right edge."""
    padding, half = size_px // 2, round(0.75 * size_px)
    end = x + text_width_px(text, size_px) + 2 * padding
    image[max(y - half, 0) : y + half, x:end] = fill_rgb
    draw_text(image, text, x + padding, y, size_px, rgb)
    return end


def blank(width: int, height: int, rgb: Rgb = BACKGROUND_RGB) -> Image:
    return np.tile(np.array(rgb, np.uint8), (height, width, 1))
