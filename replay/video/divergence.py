"""The divergence videos: one replay against its log, or two conventions side by side."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from replay.core.arrays import Image
from replay.core.errors import Unverifiable, choices_hint
from replay.report.assessment import Assessment
from replay.report.model import EpisodeResult
from replay.video import style
from replay.video.camera_panel import CameraPanel, overview_camera
from replay.video.captions import Caption
from replay.video.curves import Plot, axis_limit, error_curves
from replay.video.renderer import SCENE_SIZE
from replay.video.response_plots import ResponsePlots, most_telling
from replay.video.scene_panel import ScenePanel
from replay.video.view import Size
from replay.video.writer import rows_per_frame, write_video

_UNITS, _SIDES = ("mm", "deg"), ("as declared", "as corrected")
_PLOT_HEIGHT, _STACKED_PLOT_HEIGHT, _GAP_PX = 152, 116, 4
_RESPONSE_HEIGHT = 190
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
    caption = Caption(result.id, result, _miss(result) + (cause or result.reason), width, speed)
    camera = camera or overview_camera(episode)
    if not _has_model(assessment):
        frames = _frames_without_model(assessment, size, caption, camera, stride)
        write_video(frames, file, rows_per_s / stride, "quick")
        return
    with closing(ScenePanel(assessment, size)) as scene:
        frames = _frames(assessment, scene, size, caption, camera, stride)
        write_video(frames, file, rows_per_s / stride, "quick")


def _miss(result: EpisodeResult) -> str:
    """Return how far apart the video shows the tools. A reason's one-step error is much smaller."""
    errors = result.open_loop.get("eef_position_mm")
    if errors is None or result.verdict != "mismatched":
        return ""
    return f"In open loop the tool misses the log by up to {errors.max:.1f} mm. "


def _has_model(assessment: Assessment) -> bool:
    return bool(assessment.replayer.log.states.layout.arms)


def _response_plots(
    assessment: Assessment, size: Size, grid: tuple[int, int], like: Assessment | None = None
) -> ResponsePlots:
    """Return plots of the axes that tell most, in this assessment or in the one that it is like."""
    response, other = (
        each.checked.episode.inputs.response for each in (assessment, like or assessment)
    )
    assert response is not None and other is not None
    order = most_telling(other if len(other.axes) == len(response.axes) else response)
    return ResponsePlots(response, order, assessment.result.first_divergence, size, grid)


def _frames_without_model(
    assessment: Assessment, size: Size, caption: Caption, camera: str | None, stride: int
) -> Iterator[Image]:
    """Yield the curves of the fitted servos, beside the logged camera if there is one."""
    width, height = size[0] + _side_width_px(size), size[1] + _PLOT_HEIGHT
    half, rows = width // 4 * 2, assessment.replayer.log.rows
    beside = camera and CameraPanel(assessment.replayer.episode, camera, [], (half, height))
    plot_size, grid = ((width - half, height), (1, 4)) if camera else ((width, height), (2, 3))
    plots = _response_plots(assessment, plot_size, grid)
    for row in range(0, rows, stride):
        panels = [beside.draw(slice(row, row + 1))] if beside else []
        yield np.vstack([caption.draw(row, rows - 1), np.hstack([*panels, plots.draw(row)])])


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
    plots: Sequence[Plot | ResponsePlots]
    if assessment.result.evidence == "response":
        plots = [_response_plots(assessment, (width + side_px, _RESPONSE_HEIGHT), (3, 1))]
    else:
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
    if all(each.checked.episode.inputs.response for each in (declared, corrected)) and (
        corrected.result.evidence == "response" or not _has_model(declared)
    ):
        frames = _compared_responses((declared, corrected), cause, first_row, stride)
        write_video(frames, file, rate_hz / stride, "quick")
        return
    with (
        closing(ScenePanel(declared, SCENE_SIZE)) as left,
        closing(ScenePanel(corrected, SCENE_SIZE)) as right,
    ):
        frames = _compared_frames((declared, corrected), (left, right), cause, first_row, stride)
        write_video(frames, file, rate_hz / stride, "quick")


def _compared_responses(
    assessments: tuple[Assessment, Assessment], cause: str, first_row: int, stride: int
) -> Iterator[Image]:
    width, last_rows = SCENE_SIZE[0], [each.replayer.log.rows - 1 for each in assessments]
    heading = Caption(assessments[0].result.id, None, cause, 2 * width)
    titles = [Caption(t, a.result, "", width) for t, a in zip(_SIDES, assessments, strict=True)]
    plots = [_response_plots(each, SCENE_SIZE, (1, 3), assessments[0]) for each in assessments]
    for row in range(0, last_rows[0] + 1, stride):
        rows = row, int(np.clip(row - first_row, 0, last_rows[1]))
        sides = zip(titles, plots, rows, strict=True)
        halves = [np.vstack([title.static_image, plot.draw(own)]) for title, plot, own in sides]
        yield np.vstack([heading.draw(row, last_rows[0]), np.hstack(halves)])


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
        for title, assessment in zip(_SIDES, assessments, strict=True)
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
