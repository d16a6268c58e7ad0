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
from replay.video.curves import Plot, axis_limit, error_curves
from replay.video.renderer import SCENE_SIZE
from replay.video.scene_panel import ScenePanel
from replay.video.view import Size
from replay.video.writer import rows_per_frame, write_video

_UNITS = ("mm", "deg")
_PLOT_HEIGHT, _STACKED_PLOT_HEIGHT, _GAP_PX = 152, 116, 4
_PREVIEW_SIZE, _PREVIEW_FPS, _PREVIEW_COLOURS = (512, 264), 10, 72


def video_name(position: int, episode_id: str, suffix: str = ".mp4") -> str:
    """Return a safe file name for the video of the episode at that position in its dataset."""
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
    """Write a video of the replay against its log, with error plots.

    `cause` replaces the verdict's reason in the caption. `camera` names the logged camera to show.
    """
    episode = assessment.replayer.episode
    if camera is not None and camera not in episode.cameras:
        hint = choices_hint(camera, episode.cameras) if episode.cameras else "It has none."
        raise Unverifiable(f"{episode.id} has no logged camera '{camera}'. {hint}")
    rows_per_s = speed * episode.setup.rate_hz
    stride = rows_per_frame(file, rows_per_s)
    result, width = assessment.result, size[0] + _side_width_px(size)
    caption = Caption(result.id, result, cause or result.reason, width, speed)
    with closing(ScenePanel(assessment, size)) as scene:
        camera = camera or overview_camera(episode)
        frames = _frames(assessment, scene, size, caption, camera, stride)
        write_video(frames, file, rows_per_s / stride, "quick")


def _side_width_px(size: Size) -> int:
    """Return the width of the column beside the scene."""
    return size[0] // 4 * 2


def _plot(assessment: Assessment, unit: str, size: Size, *on_same_scale: Assessment) -> Plot:
    curves = error_curves(assessment.open_loop, unit)
    y_max = axis_limit(
        [*curves, *(c for other in on_same_scale for c in error_curves(other.open_loop, unit))]
    )
    return Plot(curves, unit, y_max, assessment.result.first_divergence, size)


def _frames(
    assessment: Assessment,
    scene: ScenePanel,
    size: Size,
    caption: Caption,
    camera: str | None,
    stride: int,
) -> Iterator[Image]:
    (width, height), side_px, views = size, _side_width_px(size), scene.views()
    plots = [_plot(assessment, unit, ((width + side_px) // 2, _PLOT_HEIGHT)) for unit in _UNITS]
    tile = (side_px, height // 2 if camera else height)
    camera_panel = camera and CameraPanel(assessment.replayer.episode, camera, scene.tracks, tile)
    for row in range(0, len(views), stride):
        whole, beside = scene.draw(row, views[row], tile)
        if camera_panel:
            beside[:2] = style.BACKGROUND_RGB
            beside = np.vstack([camera_panel.draw(scene.trail(row)), beside])
        whole[:, -_GAP_PX:] = style.BACKGROUND_RGB
        curves = np.hstack([plot.draw(row) for plot in plots])
        yield np.vstack([caption.draw(row, len(views) - 1), np.hstack([whole, beside]), curves])


def write_comparison_video(
    declared: Assessment, corrected: Assessment, file: Path, cause: str, first_row: int = 0
) -> None:
    """Write a video of the replay as declared beside the replay as corrected.

    Row 0 of `corrected` is row `first_row` of `declared`. Before its first row and after its last,
    the corrected side stands still.
    """
    rate_hz = corrected.replayer.episode.setup.rate_hz  # the declared rate may be wrong
    stride = rows_per_frame(file, rate_hz)
    with (
        closing(ScenePanel(declared, SCENE_SIZE)) as left,
        closing(ScenePanel(corrected, SCENE_SIZE)) as right,
    ):
        frames = _compared_frames((declared, corrected), (left, right), cause, first_row, stride)
        write_video(frames, file, rate_hz / stride, "quick")


def _compared_frames(
    assessments: tuple[Assessment, Assessment],
    scenes: tuple[ScenePanel, ScenePanel],
    cause: str,
    first_row: int,
    stride: int,
) -> Iterator[Image]:
    width = SCENE_SIZE[0]
    last_rows = [assessment.replayer.log.rows - 1 for assessment in assessments]
    heading = Caption(assessments[0].result.id, None, cause, 2 * width)
    titles = [
        Caption(title, assessment.result, "", width)
        for title, assessment in zip(("as declared", "as corrected"), assessments, strict=True)
    ]
    plots = [
        [_plot(a, unit, (width, _STACKED_PLOT_HEIGHT), *assessments) for unit in _UNITS]
        for a in assessments
    ]
    # Both sides share one camera, which follows the corrected episode.
    views = scenes[1].views(scenes[0].replayed)
    for row in range(0, last_rows[0] + 1, stride):
        rows, halves = (row, int(np.clip(row - first_row, 0, last_rows[1]))), []
        for shown_row, scene, title, curves in zip(rows, scenes, titles, plots, strict=True):
            (whole,) = scene.draw(shown_row, views[rows[1]])
            halves.append(
                np.vstack([title.static_image, whole, *(plot.draw(shown_row) for plot in curves)])
            )
        halves[0][:, -_GAP_PX:] = style.BACKGROUND_RGB
        yield np.vstack([heading.draw(row, last_rows[0]), np.hstack(halves)])


def write_preview_gif(assessment: Assessment, file: Path, cause: str | None = None) -> None:
    """Write a GIF of the scene and the position error, small enough for a bug report."""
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
