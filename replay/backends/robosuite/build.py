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
from replay.backends.robosuite.scene import MissingMeshes, list_files, load_with_missing
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import RobosuiteSimulator
from replay.backends.robosuite.stock import StockSimulator
from replay.backends.robosuite.stock_env import is_installed_before, make_stock_env, require_release
from replay.backends.robosuite.stock_scene import scene_xml
from replay.core.errors import MissingScene, Unverifiable
from replay.core.limits import check_physics_steps


@model_cache(3)
def _physics_model(xml: str, asset_dirs: tuple[Path, ...]) -> tuple[mujoco.MjModel, MissingMeshes]:
    spec, missing = load_with_missing(xml, asset_dirs, visuals=False)
    # Once weighed, LIBERO's visual meshes are 60 MB that each episode would copy.
    spec.compiler.discardvisual = True
    # MuJoCo discards the materials too, and then fails on what still names one, except on geoms.
    for element in (*spec.sites, *spec.tendons, *spec.meshes, *spec.flexes, *spec.skins):
        element.material = ""
    return compile_spec(spec), missing


def physics_model(setup: RobosuiteSetup) -> tuple[mujoco.MjModel, MissingMeshes]:
    """Return the setup's model, which is shared and must not be changed, and what it lacks."""
    return _physics_model(scene_xml(setup), setup.asset_dirs)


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
        saved, live = (_physics_model(text, setup.asset_dirs)[0] for text in (xml, live_xml))
    except Unverifiable:  # some body has only visual geoms, so robosuite did not use that setting
        return None
    moves = saved.body_weldid != 0
    if np.allclose(saved.body_mass[moves], live.body_mass[moves], rtol=1e-4, atol=1e-6):
        return None
    return replace(setup, model_xml=live_xml)


def build_simulator(setup: RobosuiteSetup) -> tuple[RobosuiteSimulator, list[str]]:
    """Return the simulator, and notes on it for the report's `assumed`."""
    model, missing = physics_model(setup)
    model = copy.copy(model)  # because simulators set the model's options
    layout = RobosuiteLayout(model, setup.environment)
    _check_meshes(missing, layout, setup)
    check_physics_steps(setup.rate_hz, model.opt.timestep)
    notes = []
    if setup.model_xml is None:
        environment = setup.environment
        unknown = f"; it lacks {environment.randomised}" if environment.randomised else ""
        notes.append(f"robosuite's own {environment.robosuite_task} scene{unknown}")
    if weighing := [file for files in missing.with_mass.values() for file in files]:
        notes.append(
            "some objects may be too light, because their visual meshes were not found: "
            f"{list_files(weighing)}. Pass their folder with --assets."
        )
    simulator: RobosuiteSimulator
    try:
        simulator = CompiledSimulator(layout, setup)
    except NotCompiled as feature:
        require_release(f"This episode has {feature}, whose replay", 1, 5)
        simulator = StockSimulator(make_stock_env(setup, with_controllers=True), setup)
        notes.append(f"replayed through stock robosuite, because {feature} is not compiled")
    if simulator.physics_steps < 1:
        raise Unverifiable(f"A rate of {setup.rate_hz:g} Hz is faster than the physics.")
    return simulator, notes


def _check_meshes(missing: MissingMeshes, layout: RobosuiteLayout, setup: RobosuiteSetup) -> None:
    """Raise if the missing meshes rule out a replay of the robots, or of the whole scene."""
    model = layout.model
    advice = "Pass the folder that holds them with --assets."
    if is_installed_before(1, 5):
        advice += " If they are robosuite's own, install robosuite 1.5."
    for arm in layout.arms:
        if files := missing.with_mass.get(model.body(model.body_rootid[arm.hand_body]).name):
            raise Unverifiable(
                f"The XML leaves the inertia of {arm.name}'s links to meshes that were not found: "
                f"{list_files(files)}. {advice}"
            )
    if missing.colliding and setup.has_objects:
        raise MissingScene(
            f"Collision meshes were not found: {list_files(missing.colliding)}. {advice}"
        )
