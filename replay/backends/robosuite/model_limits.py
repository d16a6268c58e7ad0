"""What a recorded XML may ask of MuJoCo, which allocates whatever a model declares."""

import re
import xml.etree.ElementTree as ElementTree
from math import prod

import mujoco

from replay.core.errors import Unreadable, Unverifiable
from replay.core.limits import Limit

_MODEL = "The model"
# MuJoCo takes <INCLUDE> for <include>.
_READS_OTHER_FILES = re.compile(r"<\s*(include|model|extension|flexcomp|skin|hfield)\b", re.I)
_MULTIPLIERS = ("replicate", "composite")
_USER_SIZES = ("body", "jnt", "geom", "site", "cam", "tendon", "actuator", "sensor")


def check_xml(xml: str) -> None:
    """Before MuJoCo parses it, which already opens files and makes copies."""
    Limit.TEXT_BYTES.check(len(xml), _MODEL)
    if match := _READS_OTHER_FILES.search(xml):
        raise Unverifiable(f"The model uses <{match[1]}>, which is not loaded from a dataset.")
    Limit.MODEL_ELEMENTS.check(xml.count("<") - xml.count("</"), _MODEL)
    if any(f"<{tag}" in xml for tag in _MULTIPLIERS):
        try:
            Limit.MODEL_ELEMENTS.check(_expanded(ElementTree.fromstring(xml), 1), _MODEL)
        except (ElementTree.ParseError, ValueError) as error:
            raise Unreadable(f"The model's XML is malformed: {error}") from error


def _expanded(element: ElementTree.Element, depth: int) -> int:
    Limit.NESTING.check(depth, _MODEL)
    counts = element.get("count", "").split() if element.tag in _MULTIPLIERS else []
    copies = prod(max(abs(int(count)), 1) for count in counts)
    return copies * (1 + sum(_expanded(child, depth + 1) for child in element))


def check_spec(spec: mujoco.MjSpec) -> None:
    """Before it is compiled."""
    bodies = [spec.worldbody]
    for depth in range(Limit.NESTING.most + 2):
        if not (bodies := [child for body in bodies for child in body.bodies]):
            break
        Limit.NESTING.check(depth + 1, _MODEL)
    parts = (spec.bodies, spec.joints, spec.geoms, spec.sites, spec.actuators, spec.sensors)
    each = spec.nkey + sum(max(getattr(spec, f"nuser_{kind}"), 0) for kind in _USER_SIZES)
    reserved = spec.nuserdata + sum(numeric.size for numeric in spec.numerics)
    Limit.NUMBERS.check(reserved + each * sum(map(len, parts)), _MODEL)
    # A cube's height follows from its width.
    pixels = sum(own.width * max(own.height, 6 * own.width) for own in spec.textures)
    Limit.NUMBERS.check(pixels, "The size of the model's textures")
    option = spec.option
    for iterations in (option.iterations, option.ls_iterations, option.noslip_iterations):
        Limit.SOLVER_ITERATIONS.check(iterations, _MODEL)
    if not option.timestep > 0:
        raise Unreadable(f"The model's timestep is {option.timestep:g} s.")
