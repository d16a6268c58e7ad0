"""Fast rendering of an episode: the static scenery once, and on each row only what moves."""

from itertools import product

import mujoco
import numpy as np
from PIL import Image as PillowImage

from replay.backends.base import VisualScene
from replay.core.arrays import Flags, Floats, Image, Ints
from replay.video.canvas import Canvas, Layer, Window, opacities, shown_geoms
from replay.video.decimate import decimate_meshes
from replay.video.pixels import composite_scenery, overlay_ghost, soften_edges
from replay.video.style import LOG_RGB
from replay.video.view import CameraView, Size

_MESH_ERROR_M = 0.004  # summed over all the faces that a vertex stands in for


class LayeredRenderer:
    def __init__(self, visuals: VisualScene, size: Size, unlogged_bodies: Flags) -> None:
        _make_opaque(visuals.model)
        decimate_meshes(visuals.model, _untextured_moving_meshes(visuals), _MESH_ERROR_M)
        self.canvas = Canvas(visuals, size, antialias=False)
        self.canvas.leave_out_of_ghost(unlogged_bodies)
        self.close = self.canvas.close
        self.whole = Window(0, 0, size)
        self._view: CameraView | None = None
        self._scenery: dict[int, Layer] = {}  # by zoom

    def aim(self, view: CameraView, zoom: int, qpos: Floats) -> None:
        """Set the view and render its scenery, unless the view is unchanged.

        `zoom` is that of the close-ups. The whole view's scenery is downscaled from it, which
        antialiases it.
        """
        if view is self._view:
            return
        self._view = view
        self.canvas.aim(view)
        self.canvas.pose(qpos)
        large, middle = self._large_scenery(zoom), slice(zoom // 2, None, zoom)
        small = np.array(PillowImage.fromarray(large.rgb).reduce(zoom))
        self._scenery = {zoom: large, 1: Layer(small, large.depth[middle, middle].copy())}

    def _large_scenery(self, zoom: int) -> Layer:
        """Render the scenery at `zoom` times the canvas's size, tile by tile."""
        width, height = size = self.whole.size
        shape = (zoom * height, zoom * width)
        large = Layer(np.empty((*shape, 3), np.uint8), np.empty(shape, np.float32))
        for across, down in product(range(zoom), repeat=2):
            window = Window(across * width, down * height, size, zoom)
            large.rgb[_area(window)], large.depth[_area(window)] = self.canvas.scenery(window)
        return large

    def draw(self, qpos: Floats, ghost_qpos: Floats, windows: list[Window]) -> list[Image]:
        """Return an image of each window, with the ghost laid over the scene."""
        self.canvas.pose(qpos)
        solids = [self.canvas.moving_parts(window) for window in windows]
        self.canvas.pose(ghost_qpos)
        for window, (image, depth) in zip(windows, solids, strict=True):
            ghost, area = self.canvas.ghost(window), _area(window)
            scenery = (np.ascontiguousarray(part[area]) for part in self._scenery[window.zoom])
            composite_scenery(image, depth, *scenery)
            overlay_ghost(image, depth, *ghost, LOG_RGB)
            soften_edges(image, depth, ghost.depth)
        return [solid.rgb for solid in solids]


def _area(window: Window) -> tuple[slice, slice]:
    width, height = window.size
    return slice(window.top, window.top + height), slice(window.left, window.left + width)


def _make_opaque(model: mujoco.MjModel) -> None:
    """Make every geom opaque or invisible, because layers are combined by depth.

    Faint scenery is hidden: it marks goals, and could be mistaken for the ghost.
    """
    moves = model.body_weldid[model.geom_bodyid] != 0
    is_kept = opacities(model) > np.where(moves, 0, 0.5)
    model.geom_rgba[:, 3], model.mat_rgba[:, 3] = np.where(is_kept, 1, 0), 1


def _untextured_moving_meshes(visuals: VisualScene) -> Ints:
    """Return the moving meshes without a texture. Simplifying a mesh would distort its texture."""
    model = visuals.model
    is_mesh = shown_geoms(visuals) & (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))
    is_textured = np.isin(model.geom_matid, np.flatnonzero((model.mat_texid >= 0).any(axis=1)))
    moves = model.body_weldid[model.geom_bodyid] != 0
    return np.setdiff1d(
        model.geom_dataid[is_mesh & moves], model.geom_dataid[is_mesh & is_textured]
    )
