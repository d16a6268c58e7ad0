"""Importing a URDF as a MuJoCo model.

MuJoCo's own importer refuses much that real files hold: links without inertia, repeated tags,
missing meshes, and COLLADA or glTF ones.
"""

import xml.etree.ElementTree as ElementTree
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.parsers import expat

import mujoco
import numpy as np

from replay.backends.servo.visuals import GREY_RGBA, add_mesh_file, add_shape
from replay.core.arrays import Floats
from replay.core.errors import ReplayError

_JOINT_TYPES = {
    "revolute": mujoco.mjtJoint.mjJNT_HINGE,
    "continuous": mujoco.mjtJoint.mjJNT_HINGE,
    "prismatic": mujoco.mjtJoint.mjJNT_SLIDE,
}
# For a moving link that states no mass: roughly that of an arm's link, or of a finger.
_DEFAULT_MASS_KG = {"revolute": 2.0, "continuous": 2.0, "prismatic": 0.05}
_DEFAULT_GYRATION_M = 0.05

Element = ElementTree.Element


def load_urdf(file: Path, driven: Collection[str] | None, visuals: bool) -> mujoco.MjSpec:
    """Import a URDF without collisions. If `driven` is given, other joints are fixed at zero."""
    try:
        return _Importer(file, driven, visuals).spec
    except (expat.ExpatError, LookupError, ValueError, RecursionError) as error:
        raise ReplayError(f"{file} is not a valid URDF: {error}.") from error


def _parse(file: Path) -> Element:
    """Parse the XML and ignore namespaces, which URDFs often use undeclared, as ROS allows."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.Parse(file.read_bytes().lstrip(), True)
    return builder.close()


def _attribute(element: Element, tag: str, key: str, default: str | None = None) -> str:
    child = element.find(tag)
    value = default if child is None else child.get(key, default)
    if value is None:
        raise ValueError(f"the {element.tag} {element.get('name', '')} has no {tag} with a {key}")
    return value


def _numbers(element: Element, tag: str, key: str, default: str | None, count: int = 3) -> Floats:
    values = np.array(_attribute(element, tag, key, default).split(), float)[:count]
    if len(values) < count or not np.isfinite(values).all():
        raise ValueError(f"{key} in a {tag} is not {count} numbers")
    return values


def _number(element: Element, tag: str, key: str, default: str | None = "0") -> float:
    return float(_numbers(element, tag, key, default, 1)[0])


def _origin(element: Element) -> dict[str, Floats]:
    wxyz = np.empty(4)
    mujoco.mju_euler2Quat(wxyz, _numbers(element, "origin", "rpy", "0 0 0"), "XYZ")
    return {"pos": _numbers(element, "origin", "xyz", "0 0 0"), "quat": wxyz}


class _Importer:
    def __init__(self, file: Path, driven: Collection[str] | None, visuals: bool) -> None:
        self._file, self._driven, self._visuals = file, driven, visuals
        robot = self._robot = _parse(file)
        self._links = {link.get("name"): link for link in robot.findall("link")}
        self._joints = robot.findall("joint")
        children = {_attribute(joint, "child", "link") for joint in self._joints}
        roots = [name for name in self._links if name not in children]
        if len(roots) != 1:
            raise ValueError(f"its links form {len(roots)} trees, not one")
        self.spec = mujoco.MjSpec()
        self.spec.compiler.degree = False
        self.spec.compiler.balanceinertia = True
        self.spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        self._add_link(self.spec.worldbody, str(roots[0]), None)

    def _add_link(self, parent: Any, name: str, joint: Element | None) -> None:
        if name not in self._links:
            raise ValueError(f"a joint leads to the link {name}, which it does not have")
        link = self._links[name]
        origin = {} if joint is None else _origin(joint)
        body = parent.add_body(name="world link" if name == "world" else name, **origin)
        default_kg = 0.0
        if joint is not None and self._add_joint(body, joint):
            default_kg = _DEFAULT_MASS_KG[joint.attrib["type"]]
        self._add_inertia(body, link.find("inertial"), default_kg)
        if self._visuals:
            for tag in ("visual", "collision"):
                if sum(self._add_geometry(body, part) for part in link.findall(tag)):
                    break
        for child in self._joints:
            if _attribute(child, "parent", "link") == name:
                self._add_link(body, _attribute(child, "child", "link"), child)

    def _add_joint(self, body: Any, joint: Element) -> bool:
        """Add the joint if it is driven and movable, and return whether it was added."""
        name, kind = joint.get("name"), joint.get("type", "")
        if (self._driven is not None and name not in self._driven) or kind not in _JOINT_TYPES:
            return False
        # `effort` is left out: RoboTwin ignores it, and a clamped stiff servo is unstable.
        low, high = (_number(joint, "limit", key) for key in ("lower", "upper"))
        body.add_joint(
            name=name,
            type=_JOINT_TYPES[kind],
            axis=_numbers(joint, "axis", "xyz", "1 0 0"),
            range=(low, high) if kind != "continuous" and low < high else (0, 0),
        )
        return True

    def _add_inertia(self, body: Any, inertial: Element | None, default_kg: float) -> None:
        mass_kg = 0.0 if inertial is None else _number(inertial, "mass", "value")
        body.explicitinertial, body.ipos = True, np.zeros(3)
        if inertial is None or mass_kg <= 0:
            body.mass, body.inertia = default_kg, [default_kg * _DEFAULT_GYRATION_M**2] * 3
            return
        keys = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
        tensor = np.reshape([_number(inertial, "inertia", key) for key in keys], (3, 3))
        moments, axes = np.linalg.eigh(tensor)
        origin, principal_wxyz = _origin(inertial), np.empty(4)
        mujoco.mju_mat2Quat(principal_wxyz, (axes * np.linalg.det(axes)).ravel())
        mujoco.mju_mulQuat(body.iquat, origin["quat"], principal_wxyz)
        body.mass, body.ipos, body.inertia = mass_kg, origin["pos"], np.maximum(moments, 1e-9)

    def _add_geometry(self, body: Any, part: Element) -> bool:
        """Add a `visual` or `collision` element's shape, and return whether there was one."""
        attributes = _origin(part) | {"rgba": self._colour(part)}
        if part.find("geometry/mesh") is not None:
            file = self._mesh_file(_attribute(part, "geometry/mesh", "filename"))
            scale = _numbers(part, "geometry/mesh", "scale", "1 1 1")
            return file is not None and add_mesh_file(self.spec, body, file, scale, **attributes)
        if part.find("geometry/box") is not None:
            add_shape(
                body, "box", size=_numbers(part, "geometry/box", "size", None) / 2, **attributes
            )
            return True
        for shape in ("cylinder", "sphere"):
            if part.find(tag := f"geometry/{shape}") is not None:
                size = _number(part, tag, "radius", None), _number(part, tag, "length") / 2, 0
                add_shape(body, shape, size=size, **attributes)
                return True
        return False

    def _colour(self, part: Element) -> Floats:
        name = _attribute(part, "material", "name", "")
        named = [known for known in self._robot.findall("material") if known.get("name") == name]
        for material in (*part.findall("material"), *named):
            if material.find("color") is not None:
                return _numbers(material, "color", "rgba", None, 4)
        return np.array(GREY_RGBA)

    def _mesh_file(self, written: str) -> Path | None:
        """Find a mesh. A `package://` path is looked up in the URDF's folder and those above it."""
        folder = self._file.absolute().parent
        candidates = [folder / written.removeprefix("file://")]
        if written.startswith("package://"):
            whole = written.removeprefix("package://")
            tails = (whole, whole.partition("/")[2])
            candidates = [top / tail for top in (folder, *folder.parents[:2]) for tail in tails]
        return next((file for file in candidates if file.is_file()), None)
