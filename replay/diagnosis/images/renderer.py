"""Rendering logged states at low resolution, as a logged camera would have seen them."""

import copy

import mujoco
import numpy as np
from PIL import Image as PillowImage

from replay.backends.registry import make_visual_scene
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.episode import Setup
from replay.diagnosis.images.frames import LONGEST_SIDE_PX, downscale
from replay.diagnosis.images.viewpoints import Viewpoint
from replay.video.gl import make_context

_OVERSAMPLING = 2  # so that a motion of less than a pixel shows
_TEXTURE_PX = 256
_NEAR_M, _FAR_M = 0.01, 50.0
_FIXED_TOLERANCE = 1e-4  # for the position in metres, and for the entries of the rotation matrix


class CameraRenderer:
    """Renders rows of `qpos`. Creating it can raise `NoOpenGL`. Close it after use."""

    def __init__(self, setup: Setup, qpos: Floats) -> None:
        side_px = _OVERSAMPLING * LONGEST_SIDE_PX
        self._gl = make_context(side_px, side_px)
        try:
            visuals = make_visual_scene(setup)
            model = self.model = copy.copy(visuals.model)
            model.vis.global_.offwidth = model.vis.global_.offheight = side_px
            model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
            _shrink_textures(model)
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except Exception:
            self._gl.free()
            raise
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._qpos, self._data = qpos, mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 1)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        # A backdrop that was added for videos is not in the recording.
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = visuals.has_own_sky
        self._options = mujoco.MjvOption()
        self._options.geomgroup[:] = [group in visuals.geom_groups for group in range(6)]
        self._options.sitegroup[:] = self._options.tendongroup[:] = 0
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_USER

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()

    def render(self, viewpoint: Viewpoint, row: int, size: tuple[int, int]) -> Floats:
        position_m, axes = self._pose_camera(viewpoint, row)
        (focal_x, _, centre_x), (_, focal_y, centre_y) = self._intrinsics(viewpoint, size)[:2]
        for eye in self._scene.camera:
            eye.pos[:], eye.forward[:], eye.up[:] = position_m, -axes[:, 2], axes[:, 1]
            eye.frustum_near, eye.frustum_far = _NEAR_M, _FAR_M
            eye.frustum_top = _NEAR_M * centre_y / focal_y
            eye.frustum_bottom = _NEAR_M * (centre_y - 1) / focal_y
            eye.frustum_center = _NEAR_M * (0.5 - centre_x) / focal_x
            eye.frustum_width = _NEAR_M * 0.5 / focal_x
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self._data, self._options, None, self._camera, everything, self._scene
        )
        width, height = (_OVERSAMPLING * side for side in size)
        viewport, image = (
            mujoco.MjrRect(0, 0, width, height),
            np.empty((height, width, 3), np.uint8),
        )
        self._gl.make_current()
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(image, None, viewport, self._context)
        return downscale(image, size)[::-1]

    def is_fixed(self, viewpoint: Viewpoint, rows: list[int]) -> bool:
        """Return whether the camera has the same pose on all of these rows."""
        poses = [np.vstack(self._pose_camera(viewpoint, row)) for row in rows]
        return bool(np.ptp(poses, axis=0).max() < _FIXED_TOLERANCE)

    def _pose_camera(self, viewpoint: Viewpoint, row: int) -> tuple[Floats, Floats]:
        """Put the scene in that row's state, and return the camera's position and axes."""
        model, data = self.model, self._data
        data.qpos[:] = self._qpos[row]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        if viewpoint.poses is None:
            camera = data.camera(viewpoint.model_camera)
            return camera.xpos.copy(), camera.xmat.reshape(3, 3).copy()
        position_m, wxyz = (values[min(row, len(values) - 1)] for values in viewpoint.poses)
        return position_m, quaternions.rotate(np.tile(wxyz, (3, 1)), np.eye(3)).T

    def _intrinsics(self, viewpoint: Viewpoint, size: tuple[int, int]) -> Floats:
        """Return the camera matrix, in fractions of the frame's width and height."""
        if viewpoint.intrinsics is not None:
            return viewpoint.intrinsics
        focal = 0.5 / np.tan(np.radians(self.model.cam_fovy[viewpoint.model_camera] / 2))
        return np.array([[focal * size[1] / size[0], 0, 0.5], [0, focal, 0.5], [0, 0, 1]])


def _shrink_textures(model: mujoco.MjModel) -> None:
    """Downscale the textures in place. At full size they take longer than all the rendering."""
    for index, start in enumerate(model.tex_adr):
        width, height = int(model.tex_width[index]), int(model.tex_height[index])
        if width <= _TEXTURE_PX or model.tex_nchannel[index] != 3:
            continue
        stored = model.tex_data[start : start + 3 * width * height]
        size = _TEXTURE_PX, max(_TEXTURE_PX * height // width, 1)
        full_size = PillowImage.fromarray(stored.reshape(height, width, 3))
        small = np.asarray(full_size.resize(size, PillowImage.Resampling.BOX))
        stored[: small.size] = small.ravel()
        model.tex_width[index], model.tex_height[index] = size
