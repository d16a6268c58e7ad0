"""Drawing a state, with another laid over it as a ghost."""

import atexit
import weakref
from typing import Any

import mujoco
import numpy as np

from replay.arrays import Floats, Image
from replay.episode import Setup
from replay.sim.families import make_stage
from replay.sim.kinematics import Kinematics
from replay.video.gl import make_context

WIDTH, HEIGHT = 640, 480
GHOST_RGB = (0, 170, 255)  # a blue that no stock scene has, safe for colour-blind viewers
_GHOST_OPACITY = 0.4
_OUTLINE_PIXELS = 2
_SMALLEST_VIEW_RADIUS_M = 0.25


def points_of_interest_m(*runs: Kinematics) -> Floats:
    """Wherever a tool or an object within its reach has been."""
    layout = runs[0].layout
    tools_m = np.vstack([run.position_m(f"{arm.name}_eef") for run in runs for arm in layout.arms])
    bodies = [*layout.landmarks, *(item.body for item in layout.objects)]
    bodies += [layout.model.jnt_bodyid[joint] for joint in layout.articulations.values()]
    points_m = np.vstack([tools_m, *(runs[0].body_position_m(body) for body in bodies)])
    return points_m[np.linalg.norm(points_m - tools_m.mean(axis=0), axis=1) < 0.7 + np.ptp(tools_m)]


class Renderer:
    def __init__(
        self, setup: Setup, in_view_m: Floats, size: tuple[int, int] = (WIDTH, HEIGHT)
    ) -> None:
        self._size = size
        stage = make_stage(setup)
        model = self._model = stage.model
        model.vis.global_.offwidth, model.vis.global_.offheight = size
        model.vis.map.znear = 0.02 / model.stat.extent
        model.vis.headlight.ambient = 0.25
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 1)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._options = mujoco.MjvOption()
        self._options.geomgroup[:] = [group in stage.geom_groups for group in range(6)]
        self._options.sitegroup[:] = self._options.tendongroup[:] = 0
        self._gl = make_context(*size)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        self.close = weakref.finalize(self, _free, self._gl, self._context)
        atexit.register(self.close)  # before mujoco's own handler takes the display away
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

        low_m, high_m = in_view_m.min(axis=0), in_view_m.max(axis=0)
        radius_m = max(np.linalg.norm(high_m - low_m) / 2 + 0.08, _SMALLEST_VIEW_RADIUS_M)
        self._camera = mujoco.MjvCamera()
        self._camera.lookat[:] = (low_m + high_m) / 2 + (0, 0, 0.06)
        self._camera.distance = radius_m / np.sin(np.radians(model.vis.global_.fovy / 2))
        self._camera.azimuth, self._camera.elevation = stage.azimuth_deg, -28

    def look_through(self, camera: str) -> None:
        """One of the model's own."""
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = self._model.camera(camera).id

    def draw(self, qpos: Floats, ghost_qpos: Floats | None = None) -> Image:
        self._gl.make_current()
        image, _ = self._pass(qpos, is_ghost=False)
        if ghost_qpos is None:
            return image
        # Blended as an image: in the scene, a ghost that coincides with the robot would flicker.
        ghost, depth = self._pass(ghost_qpos, is_ghost=True)
        inside = depth < 1
        core = inside.copy()
        for axis in (0, 1):
            for shift in (-_OUTLINE_PIXELS, _OUTLINE_PIXELS):
                core &= np.roll(inside, shift, axis)
        image[inside] = (1 - _GHOST_OPACITY) * image[inside] + _GHOST_OPACITY * ghost[inside]
        image[inside & ~core] = GHOST_RGB
        return image

    def _pass(self, qpos: Floats, is_ghost: bool) -> tuple[Image, Floats]:
        model, data, scene = self._model, self._data, self._scene
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        category = mujoco.mjtCatBit.mjCAT_DYNAMIC if is_ghost else mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, category, scene)
        if is_ghost:
            for geom in scene.geoms[: scene.ngeom]:
                geom.matid = -1
                geom.rgba[:] = [*(np.array(GHOST_RGB) / 255), geom.rgba[3] > 0]
        scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = not is_ghost
        viewport = mujoco.MjrRect(0, 0, *self._size)
        mujoco.mjr_render(viewport, scene, self._context)
        image = np.empty((*self._size[::-1], 3), np.uint8)
        depth = np.zeros(self._size[::-1], np.float32)
        mujoco.mjr_readPixels(image, depth if is_ghost else None, viewport, self._context)
        return image[::-1].copy(), depth[::-1].astype(np.float64)


def _free(gl: Any, context: mujoco.MjrContext) -> None:
    gl.make_current()
    context.free()
    gl.free()
