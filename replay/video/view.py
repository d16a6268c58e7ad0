"""Camera views, and the automatic framing of the robot and its objects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.pinhole import Pinhole
from replay.core.poses import Poses

Size = tuple[int, int]  # width and height, in pixels

FOVY_DEG = 40.0
_ELEVATION_DEG = -30.0
_MARGIN_M = 0.1  # around each point: about the size of a hand
_HEADROOM_M = (0, 0, 0.16)  # above a tool, for the arm that it hangs from
_MIN_DISTANCE_M = 0.7
_REACH_M = 0.7  # objects further than this from the tools' workspace may be out of view
_LONGEST_SHOT_M = 2.0  # how far the tools may move before the camera is placed again


@dataclass(frozen=True)
class CameraView:
    """The parameters of MuJoCo's free camera, with the image's size."""

    lookat_m: tuple[float, float, float]
    distance_m: float
    azimuth_deg: float
    elevation_deg: float
    size: Size

    @cached_property
    def axes(self) -> Floats:
        """Return the camera's right, up and backward directions in the world, as rows."""
        azimuth, elevation = np.radians([self.azimuth_deg, self.elevation_deg])
        horizontal = np.array([np.cos(azimuth), np.sin(azimuth), 0])
        back = -np.cos(elevation) * horizontal - (0, 0, np.sin(elevation))
        right = np.cross(horizontal, (0, 0, 1))
        return np.array([right, np.cross(back, right), back])

    @property
    def eye_m(self) -> Floats:
        return self.lookat_m + self.distance_m * self.axes[2]

    @property
    def focal_px(self) -> float:
        return float(self.size[1] / 2 / np.tan(np.radians(FOVY_DEG / 2)))

    @cached_property
    def pinhole(self) -> Pinhole:
        (width, height), focal = self.size, self.focal_px
        intrinsics = np.array([[[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]])
        wxyz = quaternions.from_matrix(self.axes.T[None])
        return Pinhole(intrinsics, Poses(self.eye_m[None], wxyz))


def framing(
    points_m: Floats, size: Size, azimuth_deg: float, elevation_deg: float = _ELEVATION_DEG
) -> CameraView:
    """Return the closest view from that direction that shows all the points."""
    view = CameraView((0, 0, 0), 0, azimuth_deg, elevation_deg, size)
    in_camera_m = points_m @ view.axes.T
    slopes = np.array(size) / 2 / view.focal_px
    # Each side of the frustum is pushed in until it touches a point.
    spread_m = _MARGIN_M + slopes * in_camera_m[:, 2:]
    high_m, low_m = (
        (in_camera_m[:, :2] + spread_m).max(axis=0),
        (in_camera_m[:, :2] - spread_m).min(axis=0),
    )
    centre_m = np.array([*(high_m + low_m) / 2, in_camera_m[:, 2].mean()])
    distance_m = max(((high_m - low_m) / 2 / slopes).max() - centre_m[2], _MIN_DISTANCE_M)
    return replace(view, lookat_m=tuple(centre_m @ view.axes), distance_m=distance_m)


def tool_frame(states: Kinematics, arm: str) -> str:
    """Return the name of the frame between the fingers, or of the end effector if it has none."""
    grasp = f"{arm}_grasp"
    return grasp if grasp in states.layout.frames else f"{arm}_eef"


def tool_positions_m(states: Kinematics) -> Floats:
    """Return the tools' positions in the world, as (rows, arms, 3)."""
    frames = [tool_frame(states, arm.name) for arm in states.layout.arms]
    return np.stack([states.position_m(frame) for frame in frames], axis=1)


def points_of_interest_m(*runs: Kinematics, rows: slice = slice(None)) -> Floats:
    """Return the points to keep in view: the tools, objects in their reach, and a mobile base."""
    layout = runs[0].layout
    tool_points_m = np.vstack([tool_positions_m(run)[rows].reshape(-1, 3) for run in runs])
    bodies = [*layout.landmarks, *(item.body for item in layout.objects)]
    bodies += [layout.model.jnt_bodyid[joint] for joint in layout.articulations.values()]
    bodies_m = [runs[0].body_position_m(body)[rows] for body in bodies]
    points_m = np.vstack([tool_points_m, tool_points_m + _HEADROOM_M, *bodies_m])
    distances_m = np.linalg.norm(points_m - tool_points_m.mean(axis=0), axis=1)
    bases = layout.model.jnt_bodyid[layout.joint_groups.get("base", [])]
    near_m = points_m[distances_m < _REACH_M + np.ptp(tool_points_m, axis=0).max()]
    return np.vstack([near_m, *(runs[0].body_position_m(base)[rows] for base in bases)])


def arm_points_m(states: Kinematics, rows: slice = slice(None)) -> Floats:
    """Return where the arms' joints go, for a view that shows the whole of each arm."""
    bodies = states.layout.model.jnt_bodyid[states.layout.arm_joints]
    return np.vstack([states.body_position_m(body)[rows] for body in bodies])


def shots(states: Kinematics) -> list[slice]:
    """Split the rows into shots with a still camera. Only a robot that drives far has several."""
    path_m, starts = tool_positions_m(states).mean(axis=1), [0]
    for row, point_m in enumerate(path_m):
        if np.linalg.norm(point_m - path_m[starts[-1]]) > _LONGEST_SHOT_M:
            starts.append(row)
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(path_m)], strict=True)]
