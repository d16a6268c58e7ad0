"""Offscreen rendering of a MuJoCo scene, whole or in layers.

The "ghost" is a translucent copy of the moving parts, which shows the logged state.
"""

import atexit
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from replay.backends.base import VisualScene
from replay.core.arrays import Flags, Floats, Image
from replay.core.errors import Unverifiable, choices_hint
from replay.video.gl import as_no_opengl, make_context
from replay.video.view import FOVY_DEG, CameraView, Size

_WITH_GHOST, _WITHOUT_GHOST, _HIDDEN = 0, 1, 2  # geom groups
_NEAR_PLANE_M = 0.02
_MAX_SHADOW_MAP_PX = 6144
_FLAG, _CATEGORY = mujoco.mjtRndFlag, mujoco.mjtCatBit


class Layer(NamedTuple):
    rgb: Image
    depth: NDArray[np.float32]  # from 0 to 1; it is 1 where nothing was drawn


class Window(NamedTuple):
    """A rectangle of a view, in pixels of that view after it is enlarged `zoom` times."""

    left: int
    top: int
    size: Size
    zoom: int = 1


def opacities(model: mujoco.MjModel) -> Floats:
    """Return the alpha value with which each geom is drawn."""
    opacity = model.geom_rgba[:, 3].astype(np.float64)
    # MuJoCo uses the material's colour if the geom's rgba is left at the default.
    by_material = (model.geom_matid >= 0) & (model.geom_rgba == (0.5, 0.5, 0.5, 1)).all(axis=1)
    opacity[by_material] = model.mat_rgba[model.geom_matid[by_material], 3]
    return opacity


def shown_geoms(visuals: VisualScene) -> Flags:
    """Return which geoms are visible."""
    return np.isin(visuals.model.geom_group, visuals.geom_groups) & (opacities(visuals.model) > 0)


class Canvas:
    """A scene and a camera on an OpenGL context. Close it after use."""

    def __init__(
        self,
        visuals: VisualScene,
        size: Size,
        antialias: bool,
        has_shadows: bool = False,
        is_brightened: bool = True,
    ):
        """Take over the model, and change it. Antialiasing doubles the rendering time on a CPU."""
        model = self.model = visuals.model
        self._size, self._camera = size, mujoco.MjvCamera()
        _drop_hidden_assets(visuals)
        _set_quality(model, size, antialias, has_shadows)
        if is_brightened:
            model.vis.headlight.ambient = np.maximum(model.vis.headlight.ambient, 0.25)
        self.data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + model.nflex + model.nskin + 1)
        self._scene.flags[_FLAG.mjRND_SHADOW] = has_shadows
        self._scene.flags[_FLAG.mjRND_REFLECTION] = False
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = self._options.tendongroup[:] = 0
        self.has_sky = True
        self._gl = make_context(*size)
        with as_no_opengl():
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        self.close = weakref.finalize(self, _free, self._gl, self._context)
        atexit.register(self.close)  # runs before MuJoCo's handler closes the display
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def aim(self, view: CameraView) -> None:
        """Use a free camera with this view."""
        camera = self._camera
        camera.type, camera.lookat[:] = mujoco.mjtCamera.mjCAMERA_FREE, view.lookat_m
        camera.distance = view.distance_m
        camera.azimuth, camera.elevation = view.azimuth_deg, view.elevation_deg

    def look_through(self, camera: str) -> None:
        """Use the model's camera of that name."""
        names = [self.model.camera(index).name for index in range(self.model.ncam)]
        if camera not in names:
            hint = choices_hint(camera, filter(None, names)) if any(names) else "It has none."
            raise Unverifiable(f"The model has no camera '{camera}'. {hint}")
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = names.index(camera)

    def leave_out_of_ghost(self, bodies: Flags) -> None:
        groups = self.model.geom_group
        groups[bodies[self.model.geom_bodyid] & (groups == _WITH_GHOST)] = _WITHOUT_GHOST

    def pose(self, qpos: Floats) -> None:
        """Put the scene in this configuration."""
        self.data.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)

    def is_in_sight(self, eye_m: Floats, point_m: Floats, within_m: float) -> bool:
        """Return whether the point is visible. Obstacles within `within_m` of it are ignored."""
        distance_m = np.linalg.norm(point_m - eye_m)
        groups, hit = np.array(np.arange(6) < _HIDDEN, np.uint8), np.zeros(1, np.int32)
        ray = (point_m - eye_m) / distance_m
        hit_m = mujoco.mj_ray(self.model, self.data, eye_m, ray, groups, 1, -1, hit)
        return not 0 <= hit_m < distance_m - within_m

    def everything(self) -> Layer:
        """Render the whole scene."""
        return self._draw(_CATEGORY.mjCAT_ALL, None)

    def scenery(self, window: Window) -> Layer:
        """Render only the static geoms."""
        return self._draw(_CATEGORY.mjCAT_STATIC, window)

    def moving_parts(self, window: Window) -> Layer:
        """Render only the geoms that can move."""
        return self._draw(_CATEGORY.mjCAT_DYNAMIC, window)

    def ghost(self, window: Window | None = None) -> Layer:
        """Render the moving parts in plain white, lit from the camera."""
        with _in_white(self.model):
            return self._draw(_CATEGORY.mjCAT_DYNAMIC, window, is_ghost=True)

    def _draw(self, category: Any, window: Window | None, is_ghost: bool = False) -> Layer:
        scene, options = self._scene, self._options
        options.geomgroup[:] = np.arange(6) < (_WITHOUT_GHOST if is_ghost else _HIDDEN)
        mujoco.mjv_updateScene(self.model, self.data, options, None, self._camera, category, scene)
        scene.flags[_FLAG.mjRND_SKYBOX] = self.has_sky and category != _CATEGORY.mjCAT_DYNAMIC
        if is_ghost:
            scene.nlight = min(scene.nlight, 1)
        if window:
            self._crop(window)
        width, height = window.size if window else self._size
        viewport = mujoco.MjrRect(0, 0, width, height)
        self._gl.make_current()
        mujoco.mjr_render(viewport, scene, self._context)
        rgb, depth = np.empty((height, width, 3), np.uint8), np.empty((height, width), np.float32)
        mujoco.mjr_readPixels(rgb, depth, viewport, self._context)
        return Layer(rgb[::-1].copy(), depth[::-1].copy())

    def _crop(self, window: Window) -> None:
        """Narrow the camera's frustum to the window."""
        width, height = np.multiply(self._size, window.zoom)
        for eye in self._scene.camera:
            per_px = (eye.frustum_top - eye.frustum_bottom) / height
            eye.frustum_center = (window.left + (window.size[0] - width) / 2) * per_px
            eye.frustum_top -= window.top * per_px
            eye.frustum_bottom = eye.frustum_top - window.size[1] * per_px


def _drop_hidden_assets(visuals: VisualScene) -> None:
    """Sort the geoms into this module's groups, and empty the unused meshes and textures."""
    model, is_shown = visuals.model, shown_geoms(visuals)
    model.geom_group = np.where(is_shown, _WITH_GHOST, _HIDDEN)
    # Every mesh and texture is uploaded, drawn or not, and on a CPU that takes most of a second.
    model.mesh_facenum[~np.isin(np.arange(model.nmesh), model.geom_dataid[is_shown])] = 0
    materials = model.geom_matid[is_shown & (model.geom_matid >= 0)]
    is_unused = ~np.isin(np.arange(model.ntex), model.mat_texid[materials])
    is_unused &= model.tex_type != int(mujoco.mjtTexture.mjTEXTURE_SKYBOX)
    model.tex_width[is_unused] = model.tex_height[is_unused] = 1


def _set_quality(model: mujoco.MjModel, size: Size, antialias: bool, has_shadows: bool) -> None:
    visual = model.vis
    visual.global_.offwidth, visual.global_.offheight = size
    visual.global_.fovy = FOVY_DEG
    visual.map.znear = _NEAR_PLANE_M / model.stat.extent
    visual.quality.offsamples = 4 if antialias else 0
    visual.quality.shadowsize = min(12 * size[1], _MAX_SHADOW_MAP_PX) if has_shadows else 0
    visual.quality.numslices, visual.quality.numstacks = (28, 16) if antialias else (16, 8)


@contextmanager
def _in_white(model: mujoco.MjModel) -> Iterator[None]:
    materials, colours = model.geom_matid.copy(), model.geom_rgba.copy()
    model.geom_matid, model.geom_rgba = -1, 1
    try:
        yield
    finally:
        model.geom_matid, model.geom_rgba = materials, colours


def _free(gl: Any, context: mujoco.MjrContext) -> None:
    gl.make_current()
    context.free()
    gl.free()
