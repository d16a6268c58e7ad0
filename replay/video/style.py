"""Colours and type. The colours are near Okabe and Ito's, which colour-blind viewers tell apart."""

import re
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from replay.core.arrays import Image
from replay.video.pixels import Rgb

LOG_RGB, REPLAY_RGB = (0, 160, 255), (255, 170, 0)
PAPER_RGB, PANEL_RGB, RULE_RGB = (22, 24, 28), (36, 39, 45), (96, 101, 110)
TEXT_RGB, QUIET_RGB, ALERT_RGB = (242, 242, 242), (176, 181, 190), (255, 112, 72)
_VERDICT_RGB = {"reproduced": (60, 205, 170), "drifted": (240, 228, 66), "mismatched": ALERT_RGB}
_LONGEST_TEXT = 600
_PIECES = re.compile(r"\d|\D+")
_NO_GLYPH = "\U0010ffff"


def verdict_rgb(verdict: str) -> Rgb:
    return _VERDICT_RGB.get(verdict, QUIET_RGB)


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
    """What the font lacks is spelled out, so that two names never look alike."""
    return "".join(c if _has_glyph(c) else c.encode("unicode_escape").decode() for c in text)


def text_width_px(text: str, size_px: int) -> int:
    return int(sum(round(_font(size_px).getlength(piece)) for piece in _PIECES.findall(text)))


def shortened(text: str, size_px: int, width_px: int, keep_end: bool = False) -> str:
    """Legible, and no wider than that."""
    text = legible(text[-_LONGEST_TEXT:] if keep_end else text[:_LONGEST_TEXT])
    shown = text
    while text and text_width_px(shown, size_px) > width_px:
        cut = 1 + (text_width_px(shown, size_px) - width_px) // (2 * size_px)
        text = text[cut:] if keep_end else text[:-cut]
        shown = f"...{text}" if keep_end else f"{text}..."
    return shown


def wrapped(text: str, size_px: int, width_px: int, most_lines: int) -> list[str]:
    lines = [""]
    for word in legible(" ".join(text[:_LONGEST_TEXT].split())).split():
        longer = f"{lines[-1]} {word}".lstrip()
        if lines[-1] and len(lines) < most_lines and text_width_px(longer, size_px) > width_px:
            lines.append(word)
        else:
            lines[-1] = longer
    return [shortened(line, size_px, width_px) for line in lines]


@lru_cache(maxsize=256)
def _piece_coverage(text: str, size_px: int) -> Any:
    mask = PillowImage.new("L", (text_width_px(text, size_px), round(1.3 * size_px)))
    ImageDraw.Draw(mask).text((0, mask.height / 2), text, 255, _font(size_px), anchor="lm")
    return np.asarray(mask, np.float32).reshape(mask.height, mask.width, 1) / 255


def _coverage(text: str, size_px: int) -> Any:
    """Setting type is slow, and from one frame to the next only digits change."""
    pieces = _PIECES.findall(text) or [" "]
    return np.concatenate([_piece_coverage(piece, size_px) for piece in pieces], axis=1)


def write(
    image: Image, text: str, x: float, y: float, size_px: int, rgb: Rgb, align: float = 0
) -> int:
    """Centred on `y`. `align` is 0 to start at `x`, and 1 to end there. Returns where it ends."""
    coverage = _coverage(text, size_px)
    height, width = coverage.shape[:2]
    left, top = max(round(x - align * width), 0), max(round(y - height / 2), 0)
    under = image[top : top + height, left : left + width]
    under[:] = under + coverage[: under.shape[0], : under.shape[1]] * (
        np.array(rgb, np.float32) - under
    )
    return left + width


def badge(
    image: Image,
    text: str,
    x: int,
    y: int,
    size_px: int,
    rgb: Rgb = TEXT_RGB,
    ground_rgb: Rgb = PAPER_RGB,
) -> int:
    """Text on a plain ground, which starts at `x`. Returns where it ends."""
    padding, half = size_px // 2, round(0.75 * size_px)
    end = x + text_width_px(text, size_px) + 2 * padding
    image[max(y - half, 0) : y + half, x:end] = ground_rgb
    write(image, text, x + padding, y, size_px, rgb)
    return end


def blank(width: int, height: int, rgb: Rgb = PAPER_RGB) -> Image:
    return np.tile(np.array(rgb, np.uint8), (height, width, 1))
