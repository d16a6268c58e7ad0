"""The tools' paths in the log and in the replay, and their drawing into an image."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from replay.backends.log import Log
from replay.backends.physics.kinematics import Kinematics
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Image
from replay.core.channels import Channel
from replay.core.poses import Poses
from replay.video.pixels import Rgb, stroke
from replay.video.style import BACKGROUND_RGB, LOG_RGB, REPLAY_RGB
from replay.video.view import tool_frame

Projection = Callable[[Floats], Floats]  # from metres in the world to pixels

_AXIS_M = 0.05
_RING_PX = 7
_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 21)).view(np.float64).reshape(-1, 2)


@dataclass(frozen=True)
class Track:
    """The logged and replayed poses of one arm's grasp centre, in the world frame."""

    arm: str
    logged: Poses
    replayed: Poses
    has_only_poses: bool  # the log has no joints, so the ghost's are inferred


def tool_tracks(log: Log, replayed: Kinematics) -> list[Track]:
    """Return a track for each arm whose tool position is known from the log."""
    tracks = []
    for arm in (arm.name for arm in replayed.layout.arms):
        if Channel("eef_position_mm", arm) in log.measurements:
            frame = tool_frame(replayed, arm)
            has_only_poses = Channel("joint_rad", arm) not in log.measurements
            logged = log.tool_poses(arm, frame)
            tracks.append(Track(arm, logged, replayed.poses(frame), has_only_poses))
    return tracks


def unlogged_bodies(log: Log) -> Flags:
    """Return which bodies the log has no measurement of. They get no ghost."""
    layout = log.states.layout
    measured = {channel.part for channel in log.measurements}
    root_bodies = {item.name: item.body for item in layout.objects}
    root_bodies |= {
        name: layout.model.jnt_bodyid[joint] for name, joint in layout.articulations.items()
    }
    is_unlogged = np.zeros(layout.model.nbody, bool)
    for name in root_bodies.keys() - measured:
        is_unlogged |= layout.subtree(root_bodies[name])
    for arm in (arm for arm in layout.arms if arm.name not in measured):
        is_unlogged |= np.isin(layout.body_group, (arm.group, arm.gripper_group))
    return is_unlogged


def draw_tracks(
    image: Image, tracks: list[Track], rows: slice, project: Projection, scale: float = 1
) -> None:
    """Draw the trails over those rows. The log's ends in a ring, and the replay's in a dot."""
    for track in tracks:
        logged, replayed = (
            Poses(poses.position_m[rows], poses.rotation_wxyz[rows])
            for poses in (track.logged, track.replayed)
        )
        logged_px, replayed_px = project(logged.position_m), project(replayed.position_m)
        # The log's line is wider, so that both lines are visible where they coincide.
        stroke(image, logged_px, LOG_RGB, 5.5 * scale)
        stroke(image, replayed_px, REPLAY_RGB, 2.8 * scale)
        if track.has_only_poses:
            _draw_axes(image, logged, project, LOG_RGB, 5.0)
            _draw_axes(image, replayed, project, REPLAY_RGB, 2.4)
        draw_ring(image, logged_px[-1], scale)
        draw_dot(image, replayed_px[-1], scale)


def draw_ring(image: Image, centre_px: Floats, scale: float = 1) -> None:
    for rgb, width_px in ((BACKGROUND_RGB, 4.0), (LOG_RGB, 2.5)):
        stroke(image, centre_px + scale * _RING_PX * _CIRCLE, rgb, scale * width_px)


def draw_dot(image: Image, centre_px: Floats, scale: float = 1) -> None:
    for rgb, width_px in ((BACKGROUND_RGB, 8.5), (REPLAY_RGB, 7.0)):
        stroke(image, np.array([centre_px, centre_px]), rgb, scale * width_px)


def _draw_axes(image: Image, poses: Poses, project: Projection, rgb: Rgb, width_px: float) -> None:
    """Draw the coordinate axes of the last pose."""
    spokes_m = np.zeros((6, 3))
    spokes_m[1::2] = quaternions.rotate(poses.rotation_wxyz[-1], _AXIS_M * np.eye(3))
    stroke(image, project(poses.position_m[-1] + spokes_m), rgb, width_px)
