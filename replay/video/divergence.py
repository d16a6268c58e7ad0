"""The divergence videos: one replay against its log, or two conventions side by side."""

import math
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from replay.core.arrays import Image
from replay.core.errors import Unverifiable, choices_hint
from replay.report.assessment import Assessment
from replay.video import style
from replay.video.camera_panel import CameraPanel, overview_camera
from replay.video.captions import Caption
from replay.video.curves import Plot, curves_of, top_of
from replay.video.renderer import SCENE_SIZE
from replay.video.scene_panel import ScenePanel
from replay.video.view import Size
from replay.video.writer import rows_per_frame, write_video

_UNITS = ("mm", "deg")
_PLOT_HEIGHT, _STACKED_PLOT_HEIGHT, _GAP = 152, 116, 4
_PREVIEW_SIZE, _PREVIEW_FPS, _PREVIEW_COLOURS = (512, 264), 10, 72


def video_name(position: int, episode_id: str, suffix: str = ".mp4") -> str:
    return f"{position:04d}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', episode_id)[-80:]}{suffix}"


def write_divergence_video(
    assessment: Assessment,
    file: Path,
    cause: str | None = None,
    *,
    camera: str | None = None,
    size: Size = SCENE_SIZE,
    speed: float = 1,
) -> None:
    """`cause` takes the place of the verdict's reason. `camera` is a logged one."""
    episode = assessment.replayer.episode
    if camera is not None and camera not in episode.cameras:
        hint = choices_hint(camera, episode.cameras) if episode.cameras else "It has none."
        raise Unverifiable(f"{episode.id} has no logged camera '{camera}'. {hint}")
    rows_per_s = speed * episode.setup.rate_hz
    stride = rows_per_frame(file, rows_per_s)
    result, width = assessment.result, size[0] + _side(size)
    caption = Caption(result.id, result, cause or result.reason, width, speed)
    with closing(ScenePanel(assessment, size)) as scene:
        camera = camera or overview_camera(episode)
        frames = _frames(assessment, scene, size, caption, camera, stride)
        write_video(frames, file, rows_per_s / stride, "quick")


def _side(size: Size) -> int:
    """The width of the column beside the scene."""
    return size[0] // 4 * 2


def _plot(assessment: Assessment, unit: str, size: Size, *on_same_scale: Assessment) -> Plot:
    curves = curves_of(assessment.open_loop, unit)
    top = top_of(
        [*curves, *(c for other in on_same_scale for c in curves_of(other.open_loop, unit))]
    )
    return Plot(curves, unit, top, assessment.result.first_divergence, size)


def _frames(
    assessment: Assessment,
    scene: ScenePanel,
    size: Size,
    caption: Caption,
    camera: str | None,
    stride: int,
) -> Iterator[Image]:
    (width, height), side, views = size, _side(size), scene.views()
    plots = [_plot(assessment, unit, ((width + side) // 2, _PLOT_HEIGHT)) for unit in _UNITS]
    tile = (side, height // 2 if camera else height)
    logged = camera and CameraPanel(assessment.replayer.episode, camera, scene.tracks, tile)
    for row in range(0, len(views), stride):
        whole, beside = scene.draw(row, views[row], tile)
        if logged:
            beside[:2] = style.PAPER_RGB
            beside = np.vstack([logged.draw(scene.trail(row)), beside])
        whole[:, -_GAP:] = style.PAPER_RGB
        curves = np.hstack([plot.draw(row) for plot in plots])
        yield np.vstack([caption.draw(row, len(views) - 1), np.hstack([whole, beside]), curves])


def write_comparison_video(
    declared: Assessment, corrected: Assessment, file: Path, cause: str, first_row: int = 0
) -> None:
    """Row 0 of `corrected` is row `first_row` of `declared`. Without a row it holds its nearest."""
    rate_hz = corrected.replayer.episode.setup.rate_hz  # the declared one may be the fault
    stride = rows_per_frame(file, rate_hz)
    with (
        closing(ScenePanel(declared, SCENE_SIZE)) as left,
        closing(ScenePanel(corrected, SCENE_SIZE)) as right,
    ):
        frames = _compared_frames((declared, corrected), (left, right), cause, first_row, stride)
        write_video(frames, file, rate_hz / stride, "quick")


def _compared_frames(
    both: tuple[Assessment, Assessment],
    scenes: tuple[ScenePanel, ScenePanel],
    cause: str,
    first_row: int,
    stride: int,
) -> Iterator[Image]:
    width, last_rows = SCENE_SIZE[0], [assessment.replayer.log.rows - 1 for assessment in both]
    heading = Caption(both[0].result.id, None, cause, 2 * width)
    titles = [
        Caption(title, assessment.result, "", width)
        for title, assessment in zip(("as declared", "as corrected"), both, strict=True)
    ]
    plots = [
        [_plot(a, unit, (width, _STACKED_PLOT_HEIGHT), *both) for unit in _UNITS] for a in both
    ]
    views = scenes[1].views(scenes[0].replayed)  # one camera, led by the log that is read right
    for row in range(0, last_rows[0] + 1, stride):
        rows, halves = (row, int(np.clip(row - first_row, 0, last_rows[1]))), []
        for own, scene, title, curves in zip(rows, scenes, titles, plots, strict=True):
            (whole,) = scene.draw(own, views[rows[1]])
            halves.append(np.vstack([title.still, whole, *(plot.draw(own) for plot in curves)]))
        halves[0][:, -_GAP:] = style.PAPER_RGB
        yield np.vstack([heading.draw(row, last_rows[0]), np.hstack(halves)])


def write_preview_gif(assessment: Assessment, file: Path, cause: str | None = None) -> None:
    """Small enough for a README or a bug report: the scene and the position error, no more."""
    result, rate_hz = assessment.result, assessment.replayer.episode.setup.rate_hz
    width, stride = _PREVIEW_SIZE[0], math.ceil(rate_hz / _PREVIEW_FPS)
    caption = Caption(result.id, result, cause or result.reason, width)
    plot = _plot(assessment, "mm", (width, _STACKED_PLOT_HEIGHT))
    with closing(ScenePanel(assessment, _PREVIEW_SIZE)) as scene:
        views = scene.views()
        frames = (
            np.vstack([caption.draw(row, len(views) - 1), *scene.draw(row, view), plot.draw(row)])
            for row, view in list(enumerate(views))[::stride]
        )
        write_video(frames, file, rate_hz / stride, "quick", _PREVIEW_COLOURS)
