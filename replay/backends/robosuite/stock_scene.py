"""robosuite's own scene for a task, cached on disk because building it takes seconds."""

import hashlib
import json
import xml.etree.ElementTree as ElementTree
from contextlib import suppress
from importlib.metadata import version

from pydantic import BaseModel, ValidationError

from replay import __version__
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.stock_env import (
    make_stock_env,
    physical_kwargs,
    robosuite_errors,
    seeded,
)
from replay.core.errors import MissingScene, ReplayError
from replay.core.files import atomic_path, cache_dir

_START_COUNT = 32


class StockScene(BaseModel):
    """A task's XML, and a sample of its start states."""

    xml: str
    start_qpos: list[list[float]]  # drawn by robosuite's own reset


_loaded: dict[str, StockScene] = {}


def scene_xml(setup: RobosuiteSetup) -> str:
    """Return the recording's XML, or else that of robosuite's own scene."""
    return setup.model_xml or stock_scene(setup).xml


def stock_scene(setup: RobosuiteSetup) -> StockScene:
    environment = setup.environment
    if not environment.is_stock_task:
        raise MissingScene(
            "The recording holds no model, and names no task that robosuite can build. Supply one "
            "with --env."
        )
    identity = [
        __version__,
        version("robosuite"),
        environment.robosuite_task,
        environment.mean_geom_sizes_m,
        setup.robots,
        physical_kwargs(setup),
    ]
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
    if key not in _loaded:
        file = cache_dir() / "scenes" / f"{key}.json"
        try:
            _loaded[key] = StockScene.model_validate_json(file.read_bytes())
        except (OSError, ValidationError):
            _loaded[key] = _build(setup)
            with suppress(ReplayError), atomic_path(file) as partial:  # a cache may be read-only
                partial.write_text(_loaded[key].model_dump_json(), encoding="utf-8")
    return _loaded[key]


def _build(setup: RobosuiteSetup) -> StockScene:
    env = make_stock_env(setup, with_controllers=False)
    starts = []
    with robosuite_errors("reset the task"), seeded(0):
        for _ in range(_START_COUNT):
            env.reset()
            starts.append(env.sim.data.qpos.tolist())
    # The source XML has full precision, but not the fixtures that a reset places in the model.
    root = ElementTree.fromstring(env.model.get_xml())
    for element in root.iterfind("worldbody/body[@name]"):
        body = env.sim.model._model.body(element.get("name"))
        if "euler" not in element.attrib:
            element.set("quat", " ".join(map(repr, body.quat.tolist())))
        element.set("pos", " ".join(map(repr, body.pos.tolist())))
    for element in root.iter("geom"):
        if size_m := setup.environment.mean_geom_sizes_m.get(element.get("name", "")):
            element.set("size", " ".join(map(repr, size_m)))
    env.close()
    return StockScene(xml=ElementTree.tostring(root, encoding="unicode"), start_qpos=starts)
