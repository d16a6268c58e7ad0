"""Access to the compiled controller, which is the only one whose gains can be changed."""

from typing import cast

from replay.backends.physics.simulator import Simulator
from replay.backends.robosuite.compiled import CompiledSimulator


def as_compiled(simulator: Simulator) -> CompiledSimulator | None:
    """Return the simulator if it runs the compiled controller, and None if it runs robosuite's."""
    return cast(CompiledSimulator, simulator) if simulator.name == CompiledSimulator.name else None
