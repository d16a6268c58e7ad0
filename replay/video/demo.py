"""Presentation videos, which show only the scene at the best quality, and grids of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import zip_longest
from pathlib import Path

import imageio.v2 as imageio
import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.registry import make_visual_scene
from replay.core.arrays import Floats, Image
from replay.core.episode import Setup
from replay.video import style
from replay.video.camera_placement import choose_views
from replay.video.canvas import Canvas
from replay.video.view import Size, arm_points_m, points_of_interest_m
from replay.video.writer import Quality, rows_per_frame, write_video

AUTOMATIC_CAMERA = "auto"
_BRIGHTEST, _DIMMING, _MOST_DIMMINGS = 235, 0.88, 6  # the first for all but a few pixels
_SHADOW_MARGIN_M, _SUN_DISTANCE_M = 0.35, 3.0
_SUN_DIRECTION = (-0.28, 0, -0.96)
_MAX_SUN_DIFFUSE = 0.42  # a directional light as strong as the spotlight would glare


def demo_fps(file: Path, rate_hz: float, speed: float) -> float:
    """Return a frame rate that puts every frame on a row, or in slow motion every row on one."""
    rows_per_s = speed * rate_hz
    fps = rows_per_s * math.ceil(1 / speed - 1e-9)
    return fps / rows_per_frame(file, fps)


def write_demo_video(
    setup: Setup,
    states: Kinematics,
    file: Path,
    cameras: Sequence[str],
    size: Size,
    speed: float,
    fps: float,
    quality: Quality = "best",
    beside: Callable[[int], Image] | None = None,
    remark: str = "",
) -> None:
    """Write a video of the states. The cameras are shown side by side, each at `size`.

    `beside` draws a further panel for a row, and `remark` is written on the frames.
    """
    visuals = make_visual_scene(setup)
    _add_sun(visuals.model, np.vstack([points_of_interest_m(states), arm_points_m(states)]))
    with closing(Canvas(visuals, size, antialias=True, has_shadows=True)) as canvas:
        views = choose_views(canvas, [states], size, visuals.azimuth_deg, with_arms=True)

        def draw(row: float, camera: str) -> Image:
            if camera == AUTOMATIC_CAMERA:
                canvas.aim(views[int(row)])
            else:
                canvas.look_through(camera)
            canvas.pose(_interpolated_qpos(states, row))
            return canvas.everything().rgb

        def draw_all(row: float) -> Image:
            frame = np.hstack([draw(row, camera) for camera in cameras])
            if remark:
                text_px = max(size[1] // 32, 11)
                text = style.shortened(remark, text_px, frame.shape[1] - text_px)
                style.draw_badge(frame, text, 0, size[1] - text_px, text_px)
            return np.hstack([frame, beside(int(row))]) if beside else frame

        _expose(canvas.model, lambda: draw(0, cameras[0]))
        rows = np.arange(0, len(views) - 1 + 1e-6, speed * setup.rate_hz / fps)
        write_video(map(draw_all, rows), file, fps, quality)


def _expose(model: mujoco.MjModel, draw: Callable[[], Image]) -> None:
    """Dim the lights until a white table keeps its texture."""
    headlight = model.vis.headlight
    for _ in range(_MOST_DIMMINGS):
        if np.quantile(draw().min(axis=2), 0.97) <= _BRIGHTEST:
            return
        for light in (
            model.light_diffuse,
            model.light_specular,
            headlight.diffuse,
            headlight.specular,
        ):
            light *= _DIMMING


def _add_sun(model: mujoco.MjModel, points_m: Floats) -> None:
    """Make one light cast shadows, and only around the given points, which keeps them sharp."""
    fixed_lights = np.flatnonzero((model.light_bodyid == 0) & (model.light_mode == 0))
    model.light_castshadow = False
    if len(fixed_lights):
        light = fixed_lights[0]
        low_m, high_m = points_m.min(axis=0), points_m.max(axis=0)
        model.light_castshadow[light] = True
        model.light_type[light] = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
        # A light that is slanted along both axes of MuJoCo's shadow map speckles the floor.
        model.light_dir[light] = _SUN_DIRECTION
        model.light_diffuse[light] = np.minimum(model.light_diffuse[light], _MAX_SUN_DIFFUSE)
        model.light_pos[light] = (low_m + high_m) / 2 - _SUN_DISTANCE_M * model.light_dir[light]
        reach_m = np.linalg.norm(high_m - low_m) / 2 + _SHADOW_MARGIN_M
        model.vis.map.shadowclip = reach_m / model.stat.extent


def _interpolated_qpos(states: Kinematics, row: float) -> Floats:
    """Return `qpos` at a fractional row, by interpolation."""
    model, before = states.layout.model, min(int(row), len(states.qpos) - 2)
    qpos, change = states.qpos[before].copy(), np.empty(model.nv)
    mujoco.mj_differentiatePos(model, change, 1, qpos, states.qpos[before + 1])
    mujoco.mj_integratePos(model, qpos, change, row - before)
    return qpos


def write_grid(tiles: Sequence[Path], file: Path, fps: float) -> None:
    """Tile videos of equal size and rate into one. A video that ends holds its last frame."""
    write_video(_grid_frames(tiles), file, fps, "best")


def _grid_frames(tiles: Sequence[Path]) -> Iterator[Image]:
    columns = math.ceil(math.sqrt(len(tiles)))
    with ExitStack() as stack:
        readers = [stack.enter_context(imageio.get_reader(tile.absolute())) for tile in tiles]
        width, height = readers[0].get_meta_data()["size"]
        grid = style.blank(columns * width, math.ceil(len(tiles) / columns) * height)
        for frames in zip_longest(*(reader.iter_data() for reader in readers)):
            for index, frame in enumerate(frames):
                top, left = height * (index // columns), width * (index % columns)
                if frame is not None:
                    grid[top : top + height, left : left + width] = frame
            yield grid
