"""Speed on one core, as ratios against stock robosuite and bare MuJoCo in the same run.

python -m benchmarks.speed [SHORT_HDF5_FILE]
"""

import json
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import mujoco
import numpy as np
from mujoco import rollout

import replay
from replay.backends.registry import make_replayer
from replay.backends.robosuite import build
from tests.support import recorder

TASKS = {
    "Lift": ["Panda"],
    "PickPlaceCan": ["Panda"],
    "NutAssemblySquare": ["Panda"],
    "TwoArmLift": ["Panda", "Panda"],
}
EPISODES, STEPS, REPEATS = 4, 150, 3


def typical_seconds(*calls, repeats=REPEATS, pick=statistics.median):
    """The calls take turns, so that a busy spell of the machine hits them alike."""
    times = [[] for _ in calls]
    for _ in range(repeats):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [pick(own) for own in times]


def stock_playback(env, path):
    """What robosuite's own playback script does, without its viewer. `env` is built already."""
    with h5py.File(path) as file:
        for demo in file["data"].values():
            states = demo["states"][()]
            env.reset()
            env.reset_from_xml_string(env.edit_model_xml(demo.attrs["model_file"]))
            env.sim.reset()
            env.sim.set_state_from_flattened(states[0])
            env.sim.forward()
            for action, logged in zip(demo["actions"][()], states[1:], strict=False):
                env.step(action)
                np.linalg.norm(env.sim.get_state().flatten() - logged)


def verify(path, open_loop_only):
    build._physics_model.cache_clear()
    report = replay.verify(path, open_loop_only=open_loop_only)
    assert not report.counts["mismatched"] + report.counts["unreadable"]


def stepping_against_rollout(path):
    """The same model, start and motor commands, with and without our controller in the loop."""
    replayer = make_replayer(next(replay.read_episodes(path)))
    simulator, actions = replayer.simulator, replayer.episode.actions
    model, data = simulator.layout.model, simulator.data

    replayer.reset()
    spec = mujoco.mjtState.mjSTATE_FULLPHYSICS
    start = np.empty(mujoco.mj_stateSize(model, spec))
    mujoco.mj_getState(model, data, start, spec)
    controls = []
    # Stock robosuite's torques: ours are not kept between physics steps.
    with h5py.File(path) as file:
        stated = json.loads(file["data"].attrs["env_args"])
    env = recorder.make(stated["env_name"], stated["env_kwargs"]["robots"])
    wrapper = replay.ReplayWrapper(env, replayer.episode)
    wrapper.reset()
    step2 = env.sim.step2
    env.sim.step2 = lambda: (controls.append(env.sim.data.ctrl.copy()), step2())
    for _ in actions:
        wrapper.step()
    controls, bare_data = np.array(controls), mujoco.MjData(model)

    ours, bare = typical_seconds(
        replayer.open_loop,
        lambda: rollout.rollout(model, bare_data, start, controls),
        repeats=40,
        pick=min,
    )
    return ours / bare, 1000 * ours / len(actions)


def command_seconds(*arguments, repeats=5):
    command = [Path(sys.executable).with_name("replay"), *arguments]
    return typical_seconds(
        lambda: subprocess.run(command, capture_output=True, check=True), repeats=repeats
    )[0]


def measure(task, robots, folder):
    path = recorder.record(folder / f"{task}.hdf5", task, robots, STEPS, EPISODES)
    env = recorder.make(task, robots)
    verify(path, False)  # compiles, if it has to
    stock, open_loop, both = typical_seconds(
        lambda: stock_playback(env, path), lambda: verify(path, True), lambda: verify(path, False)
    )
    overhead, ms_per_action = stepping_against_rollout(path)
    print(
        f"| {task} | {stock / open_loop:.1f} | {stock / both:.1f} | {both / open_loop:.2f} "
        f"| {overhead:.2f} | {ms_per_action:.2f} |",
        flush=True,
    )


def pin_to_one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def main():
    pin_to_one_core()
    recorder.logging.disable(recorder.logging.WARNING)
    print(f"MuJoCo {mujoco.__version__}, {EPISODES} episodes of {STEPS} actions a task\n")
    print("| task | open loop, times as fast | default | default / open loop ", end="")
    print("| stepping / rollout | ms an action |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for task, robots in TASKS.items():
            measure(task, robots, folder)
        short = (
            sys.argv[1]
            if sys.argv[1:]
            else recorder.record(folder / "short.hdf5", "Lift", episodes=2)
        )
        print(f"\nreplay --help: {command_seconds('--help'):.2f} s")
        seconds = command_seconds("verify", short, "--out", folder / "out")
        print(f"replay verify {Path(short).name}: {seconds:.2f} s")
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "empty")
        first = command_seconds("verify", short, "--out", folder / "out", repeats=1)
        print(f"the same on a first run, which compiles: {first:.2f} s")


if __name__ == "__main__":
    main()
