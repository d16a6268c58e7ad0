"""Rendering single states at full quality, optionally with a second state as a ghost."""

import mujoco

from replay.backends.registry import make_visual_scene
from replay.core.arrays import Floats, Image
from replay.core.episode import Setup
from replay.video.canvas import Canvas, Window
from replay.video.pixels import overlay_ghost
from replay.video.style import LOG_RGB
from replay.video.view import Size, framing, points_of_interest_m

__all__ = ["SCENE_SIZE", "Renderer", "points_of_interest_m"]

SCENE_SIZE = (640, 480)


class Renderer:
    """Renders a setup's scene from a view that contains `in_view_m`. Close it after use."""

    def __init__(self, setup: Setup, in_view_m: Floats, size: Size = SCENE_SIZE) -> None:
        visuals = make_visual_scene(setup)
        self._model: mujoco.MjModel = visuals.model
        self._size, self._has_own_sky = size, visuals.has_own_sky
        self._canvas = Canvas(visuals, size, antialias=True)
        self._canvas.aim(framing(in_view_m, size, visuals.azimuth_deg))
        self.close = self._canvas.close

    def look_through(self, camera: str) -> None:
        """Use the model's camera of that name, without the backdrop that is added for videos."""
        self._canvas.look_through(camera)
        self._canvas.has_sky = self._has_own_sky

    def draw(self, qpos: Floats, ghost_qpos: Floats | None = None) -> Image:
        canvas = self._canvas
        canvas.pose(qpos)
        image = canvas.everything().rgb
        if ghost_qpos is not None:
            depth = canvas.moving_parts(Window(0, 0, self._size)).depth
            canvas.pose(ghost_qpos)
            overlay_ghost(image, depth, *canvas.ghost(), LOG_RGB)
        return image
