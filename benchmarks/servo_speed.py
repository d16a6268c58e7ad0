"""The joint servo's speed on one core, against bare MuJoCo and gym-aloha in the same run.

python -m benchmarks.servo_speed
"""

import tempfile
from pathlib import Path

import mujoco
import numpy as np
from mujoco import rollout

import replay
from benchmarks.speed import pin_to_one_core, typical_seconds
from replay.backends.registry import make_replayer
from replay.demo.handover import record_handover
from replay.demo.robotwin import record_robotwin
from tests.support import aloha_recorder as aloha

CUBE_M = [[0.1, 0.5, 0.05]]


def bare_rollout(replayer):
    """The same model and start, with each action's last command held for its physics steps."""
    simulator = replayer.simulator
    model, spec = simulator.layout.model, mujoco.mjtState.mjSTATE_FULLPHYSICS
    replayer.reset()
    start, controls = np.empty(mujoco.mj_stateSize(model, spec)), []
    mujoco.mj_getState(model, simulator.data, start, spec)
    for action in replayer.episode.actions:
        simulator.play(action)
        controls += [simulator.data.ctrl.copy()] * simulator.physics_steps
    data, controls = mujoco.MjData(model), np.array(controls)
    return lambda: rollout.rollout(model, data, start, controls)


def gym_aloha_loop(actions):
    env = aloha.make("transfer_cube")
    return lambda: (aloha.start(env, CUBE_M), [env.step(action) for action in actions])


def measure(path, *others):
    replayer = make_replayer(next(replay.read_episodes(path)))
    calls = replayer.open_loop, bare_rollout(replayer), lambda: replay.verify(path), *others
    ours, bare, verifying, *theirs = typical_seconds(*calls, repeats=20, pick=min)
    per_action_ms = 1000 / len(replayer.episode.actions)
    beside = f"{theirs[0] / bare:.2f}" if theirs else "-"
    print(
        f"| {path.stem} | {ours / bare:.2f} | {beside} | {ours * per_action_ms:.2f} "
        f"| {verifying * per_action_ms:.2f} |"
    )


def main():
    pin_to_one_core()
    print(
        "| recording | stepping / rollout | gym-aloha / rollout | ms an action | ms to verify one |"
    )
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        actions = record_handover()["action"]
        path = aloha.write(Path(name, "aloha.hdf5"), aloha.record(actions, CUBE_M)[0], sim=True)
        measure(path, gym_aloha_loop(actions))
        measure(aloha.write(Path(name, "aloha-agilex.hdf5"), record_robotwin()))


if __name__ == "__main__":
    main()
