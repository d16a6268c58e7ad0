"""Turning a recorded XML into a model that compiles on this machine."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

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
_MOST_NAMED = 3
_PLACEHOLDER_RADIUS_M = 1e-3


class MissingMeshes(NamedTuple):
    """The files that were not found, and that the physics would have used."""

    colliding: list[str]
    with_mass: dict[str, list[str]]  # by the name of the top-level body that they weigh on


def list_files(files: Sequence[str]) -> str:
    """Name a few mesh files, by the last parts of their paths."""
    names = list(dict.fromkeys("/".join(re.split(r"[/\\]", file)[-3:]) for file in files))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def load_spec(xml: str, asset_dirs: Sequence[Path], visuals: bool) -> mujoco.MjSpec:
    """Parse the XML and locate its assets. Without `visuals`, keep only what physics needs."""
    return load_with_missing(xml, asset_dirs, visuals)[0]


def load_with_missing(
    xml: str, asset_dirs: Sequence[Path], visuals: bool
) -> tuple[mujoco.MjSpec, MissingMeshes]:
    """Do as `load_spec` does, and also return the meshes that had to be left out."""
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
    missing = _link_meshes(spec, tuple(asset_dirs), visuals)
    _link_textures(spec, tuple(asset_dirs), visuals)
    return spec, missing


def _collides(geom: Any) -> bool:
    return bool(geom.contype or geom.conaffinity)


def _adds_mass(spec: mujoco.MjSpec, geom: Any) -> bool:
    """Return whether the geom weighs on a body that can move."""
    body = geom.parent
    lowest, highest = spec.compiler.inertiagrouprange
    if body.explicitinertial or not lowest <= geom.group <= highest:
        return False
    if geom.mass <= _NEGLIGIBLE_MASS_KG or geom.density == 0:
        return False
    while body.name != "world" and not body.joints:
        body = body.parent
    return bool(body.name != "world")


def _top_body(geom: Any) -> str:
    body = geom.parent
    while body.parent.name != "world":
        body = body.parent
    return str(body.name)


def _link_meshes(spec: mujoco.MjSpec, asset_dirs: tuple[Path, ...], visuals: bool) -> MissingMeshes:
    """Point the meshes to local files, and delete those that are missing or not needed.

    Raise `Unverifiable` if a mesh that affects the physics is damaged.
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
    left_out = MissingMeshes([], {})
    for geom in spec.geoms:
        name = geom.meshname
        if not name or (visuals and name not in missing):
            continue
        collides, adds_mass = _collides(geom) or geom.name in paired, _adds_mass(spec, geom)
        if visuals:
            _show_collision_shapes(geom.parent)
        if not collides and not adds_mass:
            spec.delete(geom)
        elif name in damage:
            raise Unverifiable(f"The model needs the mesh {missing[name]}. {damage[name]}")
        elif name in missing:
            if collides:
                left_out.colliding.append(missing[name])
            if adds_mass:
                left_out.with_mass.setdefault(_top_body(geom), []).append(missing[name])
            _make_placeholder(geom)

    used = {geom.meshname for geom in spec.geoms}
    for mesh in spec.meshes:
        if mesh.name not in used:
            spec.delete(mesh)
    return left_out


def _make_placeholder(geom: Any) -> None:
    """Turn a geom into a dot that touches nothing. Its body needs some mass to compile."""
    geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_SPHERE, ""
    geom.size, geom.contype, geom.conaffinity = (_PLACEHOLDER_RADIUS_M, 0, 0), 0, 0


def _show_collision_shapes(body: Any) -> None:
    """Draw a body's collision shapes in place of a visual mesh that is not installed."""
    if body.name == "world":
        return
    for geom in body.geoms:
        if _collides(geom):
            geom.group, geom.rgba, geom.material = VISUAL_GROUP, (0.9, 0.9, 0.9, 1), ""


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
        names = (
            list(material.textures) if visuals else [""] * mujoco.mjtTextureRole.mjNTEXROLE.value
        )
        material.textures = ["" if name in dropped else name for name in names]
