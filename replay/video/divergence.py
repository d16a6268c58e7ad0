"""The divergence video: the replay, with the logged state as a ghost."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import imageio.v2 as imageio
import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from replay.arrays import Floats, Image
from replay.assessment import Assessment
from replay.files import atomic_path
from replay.report.text import printable
from replay.sim.kinematics import Kinematics
from replay.video.renderer import GHOST_RGB, HEIGHT, WIDTH, Renderer, points_of_interest_m

CAPTION_HEIGHT = 80
_MARGIN = 12
_BACKGROUND, _TEXT, _TRACK, _ALERT = (24, 26, 30), (240, 240, 240), (90, 94, 102), (255, 176, 0)


def video_name(position: int, episode_id: str) -> str:
    return f"{position:04d}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', episode_id)[-80:]}.mp4"


def write_divergence_video(assessment: Assessment, file: Path) -> None:
    replayer, trajectory = assessment.replayer, assessment.trajectory
    setup, logged = replayer.episode.setup, replayer.log.states
    replayed = Kinematics(logged.layout, trajectory.qpos, trajectory.qvel)
    caption = _Caption(assessment)
    with (
        closing(Renderer(setup, points_of_interest_m(logged, replayed))) as renderer,
        atomic_path(file) as partial,
        # An absolute path, or imageio and ffmpeg would read a name like `a:b` as a protocol.
        imageio.get_writer(partial.absolute(), fps=setup.rate_hz, codec="libx264") as writer,
    ):
        for row, logged_qpos in enumerate(logged.qpos):
            scene = renderer.draw(trajectory.qpos[row], logged_qpos)
            cast(Any, writer).append_data(caption.under(scene, row))


class _Caption:
    def __init__(self, assessment: Assessment) -> None:
        self._result = assessment.result
        self._last_row = assessment.replayer.log.rows - 1
        self._font = ImageFont.load_default(17)
        self._errors_mm: dict[str, Floats] = {}
        for label, kind in (("tool", "eef_position_mm"), ("object", "object_position_mm")):
            if parts := [e for channel, e in assessment.run.errors.items() if channel.kind == kind]:
                self._errors_mm[label] = np.fmax.reduce(parts)

    def under(self, scene: Image, row: int) -> Image:
        frame = PillowImage.new("RGB", (WIDTH, HEIGHT + CAPTION_HEIGHT), _BACKGROUND)
        frame.paste(PillowImage.fromarray(scene))
        draw = ImageDraw.Draw(frame)
        draw.font = self._font
        result, left, right = self._result, _MARGIN, WIDTH - _MARGIN
        first = result.first_divergence

        name = printable(result.id)
        draw.text((left, HEIGHT + 8), name if len(name) <= 30 else f"...{name[-27:]}", _TEXT)
        verdict = result.verdict if first is None else f"{result.verdict} from step {first}"
        draw.text((right, HEIGHT + 8), verdict, _TEXT if first is None else _ALERT, anchor="ra")
        errors = "    ".join(
            f"{label} {mm[row]:.1f} mm off"
            for label, mm in self._errors_mm.items()
            if np.isfinite(mm[row])
        )
        draw.text((left, HEIGHT + 33), f"step {row} of {self._last_row}", _TEXT)
        draw.text((right, HEIGHT + 33), errors, _TEXT, anchor="ra")

        def x_of(step: int) -> float:
            return left + (right - left) * step / self._last_row

        y = HEIGHT + 66
        draw.line([(left, y), (right, y)], _TRACK, width=6)
        if first is not None:
            draw.line([(x_of(first), y), (right, y)], _ALERT, width=6)
        draw.ellipse([x_of(row) - 7, y - 7, x_of(row) + 7, y + 7], _TEXT)

        draw.rounded_rectangle([8, 8, 132, 60], 6, _BACKGROUND)
        draw.text((16, 13), "solid: replay", _TEXT)
        draw.text((16, 35), "blue: log", GHOST_RGB)
        return np.asarray(frame)
