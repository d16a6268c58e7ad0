"""The shapes that show a user's robot in a video. None of them has mass or collides."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from replay.backends.physics.layout import Layout
from replay.core.arrays import Floats

BACKDROP = "backdrop"  # the name of the sky that is added to a scene without one
GREY_RGBA = (0.82, 0.83, 0.85, 1)
_DARK_RGBA = (0.16, 0.17, 0.19, 1)
_LINK_RADIUS_M, _FINGER_RADIUS_M, _MIN_CAPSULE_M = 0.024, 0.008, 1e-3
_PALM_RADIUS_M, _MIN_REACH_M = 0.014, 0.2
_PALM_M, _FINGERTIP_M = 0.065, 0.01  # behind the grasp centre, and beyond it
_TABLE_HALF_SIZE_M = (0.6, 0.35, 0.025)


def add_shape(body: Any, shape: str, **attributes: Any) -> None:
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
    body.add_geom(type=kind, contype=0, conaffinity=0, density=0, group=1, **attributes)


def add_mesh_file(
    spec: mujoco.MjSpec, body: Any, file: Path, scale: Floats, rgba: Floats, **pose: Any
) -> bool:
    """Add each part of a mesh file in its own colour. Return False if it cannot be read."""
    import trimesh

    try:
        parts: Any = trimesh.load_scene(file).dump()
    except Exception:  # each format has its own errors, and a simple shape will stand in
        return False
    solids = [part for part in parts if len(getattr(part, "faces", ())) >= 4]
    for part in solids:
        # A vertex for each corner, or sharp edges would be shaded as if they were round.
        corners_m = part.triangles.reshape(-1, 3) * scale
        mesh = spec.add_mesh(
            name=f"part {len(spec.meshes)}",
            uservert=corners_m.ravel(),
            userface=np.arange(len(corners_m)),
            inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
        )
        material = getattr(part.visual, "material", None)
        colour = rgba if material is None else material.main_color / 255
        add_shape(body, "mesh", meshname=mesh.name, rgba=colour, **pose)
    return bool(solids)


def add_placeholder_shapes(spec: mujoco.MjSpec, layout: Layout) -> None:
    """Add simple shapes to the arms' bodies that have none. `layout` must be of the same spec."""
    model, data, bodies = layout.model, layout.scratch, spec.bodies
    joint_bodies = model.jnt_bodyid
    is_bare = [not body.geoms for body in bodies]  # noted first, as two arms can share a body
    for arm in layout.arms:
        grasp = layout.frames[f"{arm.name}_grasp"]
        hand_axes = data.xmat[arm.hand_body].reshape(3, 3)
        grasp_m = data.xpos[arm.hand_body] + hand_axes @ grasp.origin_in_body_m
        chain = layout.ancestry(arm.hand_body)
        chain = chain[: chain.index(model.jnt_bodyid[arm.joints].min()) + 2]
        ahead = grasp_m - data.xpos[model.jnt_bodyid[arm.joints].max()]
        ahead /= np.linalg.norm(ahead) or 1

        ends_m = [grasp_m - _PALM_M * ahead, *data.xpos[chain[:-1]]]
        for body, end_m in zip(chain, ends_m, strict=True):
            if is_bare[body]:
                link = (data.xpos[body], end_m, _LINK_RADIUS_M, GREY_RGBA)
                _add_capsule(bodies[body], data.body(body), *link)
                if model.body_jntnum[body]:
                    axis_m = 1.3 * _LINK_RADIUS_M * model.jnt_axis[model.body_jntadr[body]]
                    ends, size = [*-axis_m, *axis_m], [1.3 * _LINK_RADIUS_M, 0, 0]
                    add_shape(bodies[body], "cylinder", fromto=ends, size=size, rgba=_DARK_RGBA)
        bare = [
            finger
            for finger in arm.fingers
            if not any(
                bodies[b].geoms for b in np.flatnonzero(layout.subtree(joint_bodies[finger]))
            )
        ]
        if bare:
            hand = data.body(arm.hand_body)
            wrist = (hand.xpos, ends_m[0], _LINK_RADIUS_M, GREY_RGBA)
            if not is_bare[arm.hand_body]:  # its own geoms may be no more than a marker
                _add_capsule(bodies[arm.hand_body], hand, *wrist)
            _add_hand(bodies, layout, bare, grasp_m, ahead)


def _add_hand(
    bodies: list[Any], layout: Layout, fingers: list[int], grasp_m: Floats, ahead: Floats
) -> None:
    """Add fingers that end at the grasp centre, each on a rail as long as its travel."""
    model, data = layout.model, layout.scratch
    for finger in fingers:
        body = model.jnt_bodyid[finger]
        hand, origin_m = model.body_parentid[body], data.xpos[body]
        root_m, end_m = (
            origin_m + (ahead @ (grasp_m - origin_m) + along_m) * ahead
            for along_m in (-_PALM_M, _FINGERTIP_M)
        )
        _add_capsule(bodies[body], data.body(body), root_m, end_m, _FINGER_RADIUS_M, _DARK_RGBA)
        travel_m = model.jnt_range[finger] if layout.is_slide(finger) else np.zeros(2)
        for stop_m in root_m + np.outer(travel_m, data.xaxis[finger]):
            palm = (grasp_m - _PALM_M * ahead, stop_m, _PALM_RADIUS_M, GREY_RGBA)
            _add_capsule(bodies[hand], data.body(hand), *palm)


def _add_capsule(
    body: Any, body_pose: Any, start_m: Floats, end_m: Floats, radius_m: float, rgba: Any
) -> None:
    """Add a capsule to the body, between two points given in the world."""
    if np.linalg.norm(end_m - start_m) > _MIN_CAPSULE_M:
        local_m = (np.array([start_m, end_m]) - body_pose.xpos) @ body_pose.xmat.reshape(3, 3)
        add_shape(body, "capsule", fromto=local_m.ravel(), size=[radius_m, 0, 0], rgba=rgba)


def add_surroundings(spec: mujoco.MjSpec, table_height_m: float | None) -> None:
    """Add a table if it has a height, and a floor, a light and a sky if the scene has none."""
    world = spec.worldbody
    if table_height_m is not None:
        centre_m = (0, 0, table_height_m - _TABLE_HALF_SIZE_M[2])
        add_shape(world, "box", size=_TABLE_HALF_SIZE_M, pos=centre_m, rgba=(0.72, 0.6, 0.45, 1))
    if not spec.lights:
        add_shape(world, "plane", size=(0, 0, 1), rgba=(0.62, 0.63, 0.65, 1))
        sun = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        world.add_light(type=sun, dir=(-0.2, -0.35, -1), diffuse=(0.5, 0.5, 0.5))
    _add_backdrop(spec)


def _add_backdrop(spec: mujoco.MjSpec) -> None:
    """Add a light sky, because dark robots vanish against MuJoCo's black default."""
    sky = mujoco.mjtTexture.mjTEXTURE_SKYBOX
    if not any(texture.type == sky for texture in spec.textures) and not spec.texture(BACKDROP):
        spec.add_texture(
            name=BACKDROP,
            type=sky,
            builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT,
            rgb1=(0.95, 0.95, 0.95),
            rgb2=(0.7, 0.72, 0.76),
            width=32,
            height=192,
        )


def side_on_azimuth_deg(layout: Layout) -> float | None:
    """Return the azimuth that shows two facing arms from the side, the first on the left.

    The result is None unless there are two arms that face each other.
    """
    if len(layout.arms) != 2:
        return None
    data = layout.scratch
    bases_m = np.array([data.xanchor[arm.joints[0], :2] for arm in layout.arms])
    reaches_m = np.array([data.xpos[arm.hand_body, :2] for arm in layout.arms]) - bases_m
    across_m = bases_m[1] - bases_m[0]
    min_dot_m2 = _MIN_REACH_M * np.linalg.norm(across_m)
    if not min(reaches_m[0] @ across_m, -reaches_m[1] @ across_m) > min_dot_m2:
        return None
    return float(np.degrees(np.arctan2(across_m[1], across_m[0]))) + 90
