"""Replacing an old recording's missing visual meshes with the installed robot's."""

import posixpath
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from replay.backends.robosuite.assets import find_asset

_ROBOT_FOLDER = re.compile(r"(.*/robots/[^/]+)/")
_SAME_POSITION_M = 1e-3


def replace_missing_visuals(spec: mujoco.MjSpec, asset_dirs: tuple[Path, ...]) -> None:
    """Give links whose meshes are missing the installed ones, without mass or collisions."""
    missing = {m.name: m.file for m in spec.meshes if m.file and not find_asset(m.file, asset_dirs)}
    robots: dict[Path, ElementTree.Element] = {}
    replaced: set[str] = set()
    for geom in spec.geoms:
        body = geom.parent
        is_missing = geom.meshname in missing and not (geom.contype or geom.conaffinity)
        if not is_missing or not body.explicitinertial:
            continue
        if file := _installed_robot_file(missing[geom.meshname]):
            robot = robots[file] = robots[file] if file in robots else _parse(file)
            if body.name in replaced or _copy_visuals(spec, body, robot, file, geom.group):
                replaced.add(body.name)
                spec.delete(geom)


def _installed_robot_file(mesh_file: str) -> Path | None:
    """Return the `robot.xml` of a mesh's robot. Only installed packages are trusted for it."""
    folder = _ROBOT_FOLDER.match(posixpath.normpath(mesh_file.replace("\\", "/")))
    return find_asset(f"{folder[1]}/robot.xml", ()) if folder else None


def _parse(file: Path) -> ElementTree.Element:
    return ElementTree.parse(file).getroot()


def _numbers(element: ElementTree.Element, *keys: str) -> dict[str, list[float]]:
    return {key: [*map(float, text.split())] for key, text in element.items() if key in keys}


def _copy_visuals(
    spec: mujoco.MjSpec, body: Any, robot: ElementTree.Element, file: Path, group: int
) -> bool:
    """Copy a link's visual geoms from the installed robot, and return whether there were any.

    Nothing is copied unless the robot has a link of that name at the same position.
    """
    name = body.name.partition("_")[2]  # without robosuite's `robot0_`
    link = next((link for link in robot.iter("body") if link.get("name") == name), None)
    if link is None or not np.allclose(
        _numbers(link, "pos").get("pos", 0), body.pos, atol=_SAME_POSITION_M
    ):
        return False
    assets = {(asset.tag, asset.get("name")): asset for asset in robot.iterfind("asset/*")}
    parts = link.findall("geom[@contype='0'][@mesh]")
    for part in parts:
        mesh = assets["mesh", part.get("mesh")]
        mesh_name = f"installed {file.parent.name} {part.get('mesh')}"
        if spec.mesh(mesh_name) is None:
            source = str(file.parent / mesh.attrib["file"])
            spec.add_mesh(name=mesh_name, file=source, **_numbers(mesh, "scale"))
        material = assets.get(("material", part.get("material")), part)
        body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname=mesh_name,
            contype=0,
            conaffinity=0,
            density=0,
            group=group,
            **_numbers(material, "rgba") | _numbers(part, "pos", "quat", "rgba"),
        )
    return bool(parts)
