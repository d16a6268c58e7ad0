"""Size checks on a recorded XML, because MuJoCo allocates whatever a model declares."""

import re
import xml.etree.ElementTree as ElementTree
from math import prod

import mujoco

from replay.core.errors import Unreadable, Unverifiable
from replay.core.limits import Limit

_MODEL = "The model"
# MuJoCo accepts tags in any case, such as <INCLUDE>.
_READS_OTHER_FILES = re.compile(r"<\s*(include|model|extension|flexcomp|skin|hfield)\b", re.I)
_REPEATING_TAGS = ("replicate", "composite")
_USER_SIZES = ("body", "jnt", "geom", "site", "cam", "tendon", "actuator", "sensor")


def check_xml(xml: str) -> None:
    """Check the text before MuJoCo parses it, as parsing opens files and copies elements."""
    Limit.TEXT_BYTES.check(len(xml), _MODEL)
    if match := _READS_OTHER_FILES.search(xml):
        raise Unverifiable(f"The model uses <{match[1]}>, which is not loaded from a dataset.")
    Limit.MODEL_ELEMENTS.check(xml.count("<") - xml.count("</"), _MODEL)
    if any(f"<{tag}" in xml for tag in _REPEATING_TAGS):
        try:
            Limit.MODEL_ELEMENTS.check(_expanded_count(ElementTree.fromstring(xml), 1), _MODEL)
        except (ElementTree.ParseError, ValueError) as error:
            raise Unreadable(f"The model's XML is malformed: {error}") from error


def _expanded_count(element: ElementTree.Element, depth: int) -> int:
    """Return how many elements this one becomes once its repetitions are expanded."""
    Limit.NESTING.check(depth, _MODEL)
    counts = element.get("count", "").split() if element.tag in _REPEATING_TAGS else []
    copies = prod(max(abs(int(count)), 1) for count in counts)
    return copies * (1 + sum(_expanded_count(child, depth + 1) for child in element))


def check_spec(spec: mujoco.MjSpec) -> None:
    """Check the sizes that a parsed model declares, before it is compiled."""
    bodies = [spec.worldbody]
    for depth in range(Limit.NESTING.most + 2):
        if not (bodies := [child for body in bodies for child in body.bodies]):
            break
        Limit.NESTING.check(depth + 1, _MODEL)
    parts = (spec.bodies, spec.joints, spec.geoms, spec.sites, spec.actuators, spec.sensors)
    per_element = spec.nkey + sum(max(getattr(spec, f"nuser_{kind}"), 0) for kind in _USER_SIZES)
    reserved = spec.nuserdata + sum(numeric.size for numeric in spec.numerics)
    Limit.NUMBERS.check(reserved + per_element * sum(map(len, parts)), _MODEL)
    # A cube texture's height is six times its width.
    pixels = sum(
        texture.width * max(texture.height, 6 * texture.width) for texture in spec.textures
    )
    Limit.NUMBERS.check(pixels, "The size of the model's textures")
    option = spec.option
    for iterations in (option.iterations, option.ls_iterations, option.noslip_iterations):
        Limit.SOLVER_ITERATIONS.check(iterations, _MODEL)
    if not option.timestep > 0:
        raise Unreadable(f"The model's timestep is {option.timestep:g} s.")
