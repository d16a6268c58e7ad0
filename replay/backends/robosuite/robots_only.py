"""Taking the objects out of a scene's XML, so that its robots can be replayed alone."""

import xml.etree.ElementTree as ElementTree
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from replay.backends.robosuite.model_limits import check_xml
from replay.core.errors import Unreadable

# The sections whose elements refer to bodies, joints, geoms or sites by name.
_REFERRING_SECTIONS = ("actuator", "contact", "equality", "sensor", "tendon")
_MOUNT_PREFIXES = ("mount", "fixed_mount")


def is_robot(top_body: Element) -> bool:
    return any(site.get("name", "").endswith("grip_site") for site in top_body.iter("site"))


def robots_only_xml(xml: str, keeps_furniture: bool, base_m: Sequence[float] | None = None) -> str:
    """Return the scene without the objects that can move, and with nothing for a robot to touch.

    Furniture is kept only to be drawn. `base_m` moves the robot's base.
    """
    check_xml(xml)
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise Unreadable(f"The model's XML is malformed: {error}") from error
    removed: set[str] = set()
    for world in root.findall("worldbody"):
        for child in list(world):
            if is_robot(child):
                _place(child, base_m)
            elif _is_object(child) or (child.tag in ("body", "camera") and not keeps_furniture):
                removed |= {part.attrib["name"] for part in child.iter() if "name" in part.attrib}
                world.remove(child)
            else:
                _disable_collisions(child)
    _remove_references(root, removed)
    return ElementTree.tostring(root, encoding="unicode")


def _is_object(body: Element) -> bool:
    return any(part.tag in ("joint", "freejoint") for part in body.iter())


def _place(robot: Element, base_m: Sequence[float] | None) -> None:
    if base_m is not None:
        robot.set("pos", " ".join(repr(float(value)) for value in base_m))
        for body in robot.iter("body"):  # the real robot may have stood on something else
            if body.get("name", "").startswith(_MOUNT_PREFIXES):
                _disable_collisions(body)


def _disable_collisions(element: Element) -> None:
    for geom in element.iter("geom"):
        geom.attrib |= {"contype": "0", "conaffinity": "0"}


def _remove_references(root: Element, removed: set[str]) -> None:
    for section in list(root):
        if section.tag == "keyframe":
            root.remove(section)
        elif section.tag in _REFERRING_SECTIONS:
            for element in list(section):
                if any(
                    value in removed for part in element.iter() for value in part.attrib.values()
                ):
                    section.remove(element)
    for element in root.iterfind(".//*[@target]"):
        if element.get("target") in removed:
            del element.attrib["target"]
            element.set("mode", "fixed")
