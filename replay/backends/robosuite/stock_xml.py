"""Adapting a recorded XML to the installed robosuite, which looks up elements by name."""

import re
import xml.etree.ElementTree as ElementTree
from typing import Any

import mujoco

from replay.backends.physics.specs import compile_spec
from replay.backends.robosuite.scene import load_spec
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.stock_scene import scene_xml
from replay.core.errors import Unverifiable

_HIDDEN_GROUP = 5


def xml_for_stock(env: Any, setup: RobosuiteSetup, visuals: bool) -> str:
    """Return the episode's XML with the names that `env` expects."""
    xml = scene_xml(setup)
    if setup.model_xml is not None and not setup.release.composite:
        xml = re.sub(
            r'(?<=["\s])gripper(\d+)_(?!(?:right|left)_grip_site)', r"gripper\1_right_", xml
        )
        xml = re.sub(r'(?<=["\s])mount(\d+)_', r"fixed_mount\1_", xml)
    spec = load_spec(xml, setup.asset_dirs, visuals)
    expected = ElementTree.fromstring(env.model.get_xml())
    joints = {joint.get("name", "") for joint in expected.iterfind("worldbody//joint[@name]")}
    if missing := sorted(joints - {joint.name for joint in spec.joints}):
        raise Unverifiable(
            f"The episode has other robots or objects than robosuite's {type(env).__name__}: it "
            f"lacks the joint {missing[0]}."
        )
    _add_missing_names(spec, expected)
    compile_spec(spec)
    return str(spec.to_xml())


def _add_missing_names(spec: mujoco.MjSpec, expected: ElementTree.Element) -> None:
    """Add an inert placeholder for each site and geom that the installed model has in addition."""
    sites, geoms = {site.name for site in spec.sites}, {geom.name for geom in spec.geoms}
    for parent in expected.iter("body"):
        name = parent.get("name", "")
        if spec.body(name) is None:
            spec.worldbody.add_body(name=name)
        for site in parent.iterfind("site[@name]"):
            if site.get("name") not in sites:
                pose = {
                    k: [*map(float, v.split())] for k, v in site.items() if k in ("pos", "quat")
                }
                spec.body(name).add_site(name=site.get("name"), group=_HIDDEN_GROUP, **pose)
        for geom in parent.iterfind("geom[@name]"):
            if geom.get("name") not in geoms:
                spec.worldbody.add_geom(
                    name=geom.get("name"),
                    size=[1e-6] * 3,
                    contype=0,
                    conaffinity=0,
                    group=_HIDDEN_GROUP,
                )
