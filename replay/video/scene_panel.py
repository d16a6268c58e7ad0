"""The replay with the log as a ghost, both trails, and a close-up of where they part."""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from replay.backends.physics.kinematics import Kinematics
from replay.backends.registry import make_visual_scene
from replay.core.arrays import Floats, Image
from replay.report.assessment import Assessment
from replay.video import style
from replay.video.canvas import Window
from replay.video.direction import choose_views
from replay.video.gl import require_opengl
from replay.video.layered import LayeredRenderer
from replay.video.pixels import stroke
from replay.video.tracks import draw_dot, draw_ring, draw_tracks, tracks_of, unlogged_bodies
from replay.video.view import CameraView, Size

_TRAIL_S = 2.5
_CLOSE_UP_M = 0.2  # across, about
_FULL_MARKS_PX_PER_M = 600  # from further away they shrink, or they would hide what is held
_ZOOMS = (2, 4)
_STEADY_S = 0.25  # over which the close-up's path is smoothed


def replayed_states(assessment: Assessment) -> Kinematics:
    """On the rows that the log has."""
    log, trajectory = assessment.replayer.log, assessment.trajectory
    return Kinematics(log.states.layout, trajectory.qpos[: log.rows], trajectory.qvel[: log.rows])


class ScenePanel:
    def __init__(self, assessment: Assessment, size: Size) -> None:
        require_opengl()
        log, setup = assessment.replayer.log, assessment.replayer.episode.setup
        self.logged, self.replayed = log.states, replayed_states(assessment)
        self.tracks = tracks_of(log, self.replayed)
        self._rate_hz, self._size = setup.rate_hz, size
        self._focus, self._focus_m = self._worst_part(assessment)
        stage = make_visual_scene(setup)
        self._azimuth_deg = stage.azimuth_deg
        self._renderer = LayeredRenderer(stage, size, unlogged_bodies(log))
        self.close = self._renderer.close

    def _worst_part(self, assessment: Assessment) -> tuple[str, Floats]:
        """The first arm to leave tolerance, else such an object, else the busiest arm."""
        tools_m = {track.arm: track.replayed.position_m for track in self.tracks}
        objects = {item.name for item in self.replayed.layout.objects}
        departed = [channel.part for _, channel in assessment.open_loop.departures()]
        busiest = max(tools_m, key=lambda arm: np.ptp(tools_m[arm], axis=0).sum())
        name = next((n for own in (tools_m, objects) for n in departed if n in own), busiest)
        path_m = tools_m[name] if name in tools_m else self.replayed.position_m(name)
        return name, gaussian_filter1d(path_m, _STEADY_S * self._rate_hz, axis=0, mode="nearest")

    def views(self, *others: Kinematics) -> list[CameraView]:
        """For each row, one that keeps these other runs in the picture too."""
        runs = [self.logged, self.replayed, *others]
        return choose_views(self._renderer.canvas, runs, self._size, self._azimuth_deg)

    def trail(self, row: int) -> slice:
        return slice(max(row - round(_TRAIL_S * self._rate_hz), 0), row + 1)

    def draw(self, row: int, view: CameraView, close_up: Size | None = None) -> list[Image]:
        """The whole view, and then the close-up if one is asked for."""
        windows = [self._renderer.whole]
        if close_up:
            windows.append(self._window(row, view, close_up))
        qpos = self.replayed.qpos[row]
        self._renderer.aim(view, max(windows[-1].zoom, _ZOOMS[0]), qpos)
        images = self._renderer.draw(qpos, self.logged.qpos[row], windows)
        for image, window in zip(images, windows, strict=True):
            px_per_m = window.zoom * view.focal_px / view.distance_m
            scale = float(np.clip(px_per_m / _FULL_MARKS_PX_PER_M, 0.65, 1))
            project = partial(_project_px, view, window)
            draw_tracks(image, self.tracks, self.trail(row), project, scale)
        if close_up:
            _outline(images[0], windows[1])
            name = style.shortened(self._focus, 14, 150)
            style.badge(images[1], f"close-up: {name}", 0, 10, 14)
        _draw_legend(images[0])
        return images

    def _window(self, row: int, view: CameraView, size: Size) -> Window:
        across_px = _CLOSE_UP_M * view.focal_px / view.distance_m
        zoom = int(np.clip(round(min(size) / across_px), *_ZOOMS))
        centre_px = zoom * np.nan_to_num(view.pinhole.project_px(self._focus_m[row, None])[0])
        corner_px = centre_px - np.multiply(size, (0.5, 0.58))  # a hand is mostly above its tool
        left, top = np.clip(corner_px, 0, np.multiply(self._size, zoom) - size).round().astype(int)
        return Window(left, top, size, zoom)


def _project_px(view: CameraView, window: Window, points_m: Floats) -> Floats:
    return window.zoom * view.pinhole.project_px(points_m) - (window.left, window.top)


def _outline(image: Image, window: Window) -> None:
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * window.size
    stroke(image, (corners + np.array(window[:2])) / window.zoom, style.RULE_RGB, 1.0)


def _draw_legend(image: Image) -> None:
    """In the top right corner, which the action seldom reaches."""
    corner = style.blank(128, 48)
    draw_dot(corner, np.array([15.0, 13]))
    style.write(corner, "replay: solid", 30, 13, 15, style.REPLAY_RGB)
    draw_ring(corner, np.array([15.0, 34]))
    style.write(corner, "log: ghost", 30, 34, 15, style.LOG_RGB)
    image[:48, -128:] = corner
