"""Turning a recorded XML into a model that compiles on this machine."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import mujoco
from PIL import Image

from replay.backends.physics.specs import one_line
from replay.backends.robosuite.assets import find_asset
from replay.backends.robosuite.model_limits import check_spec, check_xml
from replay.backends.robosuite.visuals import replace_missing_visuals
from replay.core.errors import Unreadable, Unverifiable
from replay.core.files import explain_unopened

VISUAL_GROUP = 1
_NEGLIGIBLE_MASS_KG = 1e-6
_ARENA_BYTES = 64 << 20


def load_spec(xml: str, asset_dirs: Sequence[Path], visuals: bool) -> mujoco.MjSpec:
    """Parse the XML and locate its assets. Without `visuals`, keep only what physics needs."""
    check_xml(xml)
    try:
        spec = mujoco.MjSpec.from_string(xml)
    except ValueError as error:
        raise Unreadable(f"The model's XML is malformed: {one_line(error)}") from error
    check_spec(spec)
    spec.strippath = False  # else MuJoCo would look for our paths in the model's meshdir
    # robosuite's fixed sizes reserve hundreds of megabytes.
    spec.njmax = spec.nconmax = -1
    spec.memory = _ARENA_BYTES
    if visuals:
        replace_missing_visuals(spec, tuple(asset_dirs))
    _link_meshes(spec, tuple(asset_dirs), visuals)
    _link_textures(spec, tuple(asset_dirs), visuals)
    return spec


def _collides(geom: Any) -> bool:
    return bool(geom.contype or geom.conaffinity)


def _is_decoration(spec: mujoco.MjSpec, geom: Any, paired: set[str]) -> bool:
    """Return whether the geom can be deleted without any effect on the physics."""
    if _collides(geom) or geom.name in paired:
        return False
    body = geom.parent
    lowest, highest = spec.compiler.inertiagrouprange
    if body.explicitinertial or not lowest <= geom.group <= highest:
        return True
    if geom.mass <= _NEGLIGIBLE_MASS_KG or geom.density == 0:
        return True
    while body.name != "world" and not body.joints:
        body = body.parent
    return bool(body.name == "world")  # the mass of a fixed body has no effect


def _link_meshes(spec: mujoco.MjSpec, asset_dirs: tuple[Path, ...], visuals: bool) -> None:
    """Point the meshes to local files, and delete those that are not needed.

    Raise `Unverifiable` if a mesh that affects the physics is missing or damaged.
    """
    missing, damage = {}, {}
    for mesh in spec.meshes:
        mesh.name = mesh.name or Path(mesh.file).stem
        file = find_asset(mesh.file, asset_dirs) if mesh.file else None
        if file and (cause := explain_unopened(file)):
            damage[mesh.name], file = cause, None
        if file:
            mesh.file = str(file)
        elif mesh.file:
            missing[mesh.name] = mesh.file

    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for geom in spec.geoms:
        is_wanted = visuals and geom.meshname not in missing
        if geom.meshname and not is_wanted and _is_decoration(spec, geom, paired):
            if visuals:
                _show_collision_shapes(geom.parent)
            spec.delete(geom)

    used = {geom.meshname for geom in spec.geoms}
    for name, cause in damage.items():
        if name in used:
            raise Unverifiable(f"The model needs the collision mesh {missing[name]}. {cause}")
    if needed := [file for name, file in missing.items() if name in used]:
        more = f" (and {len(needed) - 3} more)" if len(needed) > 3 else ""
        raise Unverifiable(
            f"The model needs the collision mesh {', '.join(needed[:3])}{more}, which was not "
            "found. Pass the folder that holds it with --assets."
        )
    for mesh in spec.meshes:
        if mesh.name not in used:
            spec.delete(mesh)


def _show_collision_shapes(body: Any) -> None:
    """Draw a body's collision shapes in place of a visual mesh that is not installed."""
    for geom in body.geoms:
        if _collides(geom) and body.explicitinertial:  # the group can decide what has mass
            geom.group, geom.rgba = VISUAL_GROUP, (0.9, 0.9, 0.9, 1)


def _image_size(file: Path) -> tuple[int, int] | None:
    """Return an image's size, or None if it is damaged and has to be treated as missing."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        return image.size
    return None


def _link_textures(spec: mujoco.MjSpec, asset_dirs: tuple[Path, ...], visuals: bool) -> None:
    """Point the textures to local files, and delete those that are missing or not needed."""
    dropped = set()
    for texture in spec.textures:
        file = find_asset(texture.file, asset_dirs) if visuals and texture.file else None
        if file and (size := _image_size(file)):
            texture.file = str(file)
            # A cube texture must be square, and some installed ones no longer are.
            if size[0] != size[1] and max(texture.gridsize) == 1:
                texture.type = mujoco.mjtTexture.mjTEXTURE_2D
        elif not visuals or texture.file or any(texture.cubefiles):
            dropped.add(texture.name)
            spec.delete(texture)
    for material in spec.materials:
        material.textures = ["" if name in dropped else name for name in material.textures]
