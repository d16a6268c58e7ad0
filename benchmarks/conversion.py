"""Converting actions and evaluating policies: how much survives, and the speed against robosuite.

python -m benchmarks.conversion SHARED success|speed
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import logging
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import replay
from benchmarks.speed import typical_seconds
from replay.editing import convert
from tests.support import policies, recorder

RECORDINGS = [
    *(f"data/robosuite/{name}.hdf5" for name in ("lift-ph", "lift-mh-images", "lift-1.4")),
    "field/robosuite/can-1.4.hdf5",
]
TARGETS = [("absolute", None), ("joints", None), ("delta", 10), ("absolute", 10)]


def success(shared, folder):
    stock = [recorder.record(folder / "stock.hdf5", "Lift", episodes=8, seed=3)]
    for to, rate_hz in TARGETS:
        counts, tool_mm = Counter(), 0
        for index, path in enumerate([*(shared / name for name in RECORDINGS), *stock]):
            copy = folder / f"{to}-{rate_hz}-{index}.hdf5"
            episodes = replay.convert(path, to=to, rate_hz=rate_hz, out=copy).episodes
            solved = [episode.conversion.was_solved for episode in episodes]
            counts["solved"] += sum(solved)
            counts["kept"] += sum(e.is_kept for e in episodes if e.conversion.was_solved)
            tool_mm = max(tool_mm, *(episode.conversion.tool_mm for episode in episodes))
            if path in stock:
                counts["recorded by 1.5"] += sum(solved)
                counts["solved in stock"] += sum(own for own, _ in policies.stock_playback(copy))
        print(to, rate_hz, dict(counts), f"tool within {tool_mm:.2g} mm", flush=True)


def stock_goals(env, path):
    """What a converter on stock robosuite does: reset to each state, and read the goal."""
    for demo, _ in policies.stock_starts(env, path):
        for state, action in zip(demo["states"][()], demo["actions"][()], strict=True):
            env.sim.set_state_from_flattened(state)
            env.sim.forward()
            env._get_observations(force_update=True)
            env.robots[0].composite_controller.update_state()
            env.robots[0].control(action, policy_step=True)


def speed(_, folder):
    path = recorder.record(folder / "a.hdf5", "Lift", episodes=4, steps=150)
    env, policy, names = policies.stock_env(path), policies.ScriptedLift(), iter(range(99))

    def to_absolute():
        replay.convert(path, to="absolute", out=folder / f"{next(names)}.hdf5")

    def without_proof():
        with patch.object(convert, "verify", side_effect=InterruptedError), suppress(OSError):
            to_absolute()

    stock_s, own_s = typical_seconds(
        lambda: policies.stock_rollouts(env, path, policy, 400),
        lambda: replay.evaluate(path, policy),
    )
    print(f"evaluate: {stock_s / own_s:.1f} times as fast as stock robosuite")
    stock_s, own_s, whole_s = typical_seconds(
        lambda: stock_goals(env, path), without_proof, to_absolute
    )
    print(f"to absolute: {stock_s / own_s:.1f} times, and {stock_s / whole_s:.1f} with its proof")


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # robosuite's, at each reset
    with tempfile.TemporaryDirectory() as scratch:
        {"success": success, "speed": speed}[sys.argv[2]](Path(sys.argv[1]), Path(scratch))
