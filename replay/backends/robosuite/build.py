"""Choosing and building the simulator for a setup."""

import copy
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from replay.backends.physics.model_caches import model_cache
from replay.backends.physics.specs import compile_spec
from replay.backends.robosuite.compiled import CompiledSimulator, NotCompiled
from replay.backends.robosuite.layout import RobosuiteLayout
from replay.backends.robosuite.scene import load_spec
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import RobosuiteSimulator
from replay.backends.robosuite.stock import StockSimulator
from replay.backends.robosuite.stock_env import make_stock_env
from replay.backends.robosuite.stock_scene import scene_xml
from replay.core.errors import Unverifiable
from replay.core.limits import check_physics_steps


@model_cache(2)
def _physics_model(xml: str, asset_dirs: tuple[Path, ...]) -> mujoco.MjModel:
    return compile_spec(load_spec(xml, asset_dirs, visuals=False))


def with_live_masses(setup: RobosuiteSetup) -> RobosuiteSetup | None:
    """Return the setup with the masses that it had before its XML was saved, if they differ.

    robosuite gives mass to collision geoms only, but MuJoCo does not save that setting. So some
    grippers weigh one thing in a live scene and another once the scene is loaded from its XML.
    """
    xml = setup.model_xml
    if xml is None or "inertiagrouprange" in xml:
        return None
    live_xml = xml.replace("<compiler ", '<compiler inertiagrouprange="0 0" ', 1)
    try:
        saved, live = (_physics_model(text, setup.asset_dirs) for text in (xml, live_xml))
    except Unverifiable:  # some body has only visual geoms, so robosuite did not use that setting
        return None
    moves = saved.body_weldid != 0
    if np.allclose(saved.body_mass[moves], live.body_mass[moves], rtol=1e-4, atol=1e-6):
        return None
    return replace(setup, model_xml=live_xml)


def build_simulator(setup: RobosuiteSetup) -> tuple[RobosuiteSimulator, list[str]]:
    """Return the simulator, and notes on it for the report's `assumed`."""
    # A copy, because simulators set the model's options.
    model = copy.copy(_physics_model(scene_xml(setup), setup.asset_dirs))
    check_physics_steps(setup.rate_hz, model.opt.timestep)
    notes = []
    if setup.model_xml is None:
        environment = setup.environment
        unknown = f"; it lacks {environment.randomised}" if environment.randomised else ""
        notes.append(f"robosuite's own {environment.robosuite_task} scene{unknown}")
    simulator: RobosuiteSimulator
    try:
        simulator = CompiledSimulator(RobosuiteLayout(model, setup.environment), setup)
    except NotCompiled as feature:
        simulator = StockSimulator(make_stock_env(setup, with_controllers=True), setup)
        notes.append(f"replayed through stock robosuite, because {feature} is not compiled")
    if simulator.physics_steps < 1:
        raise Unverifiable(f"A rate of {setup.rate_hz:g} Hz is faster than the physics.")
    return simulator, notes
