"""Policies to evaluate, and the same rollouts in stock robosuite, without the product."""

import json

import h5py
import numpy as np


class Recorded:
    """Plays the episode's actions in chunks, and then holds the last."""

    def __init__(self, chunk=1):
        self.chunk, self.observations = chunk, []

    def reset(self, episode):
        self.actions, self.step = episode.actions, 0

    def __call__(self, observation):
        self.observations.append(observation)
        rows = np.minimum(self.step + np.arange(self.chunk), len(self.actions) - 1)
        self.step += self.chunk
        return self.actions[rows]


class ScriptedLift:
    """Reaches the cube, grasps it and lifts it. It takes about 130 steps at the least speed."""

    def __init__(self, speed=0.15):
        self.speed = speed

    def reset(self):
        self.closed_steps = 0

    def __call__(self, observation):
        cube_m = observation["object" if "object" in observation else "object-state"][:3]
        to_cube_m = cube_m - observation["robot0_eef_pos"]
        if self.closed_steps or np.linalg.norm(to_cube_m) < 0.004:
            self.closed_steps += 1
            return [0, 0, self.speed * (self.closed_steps > 12), 0, 0, 0, 1]
        to_cube_m[2] += 0.04 * (np.linalg.norm(to_cube_m[:2]) > 0.008)
        return [*np.clip(30 * to_cube_m, -self.speed, self.speed), 0, 0, 0, -1]


def idle(observation):
    return np.zeros(7)


def stock_env(path):
    from tests.support import recorder

    with h5py.File(path) as file:
        stated = json.loads(file["data"].attrs["env_args"])
    return recorder.make(stated["env_name"], **stated["env_kwargs"])


def stock_starts(env, path):
    """Put `env` at each demonstration's start, and yield its group and the first observation."""
    with h5py.File(path) as file:
        for demo in file["data"].values():
            env.reset()
            env.reset_from_xml_string(env.edit_model_xml(demo.attrs["model_file"]))
            env.sim.reset()
            env.sim.set_state_from_flattened(demo["states"][0])
            env.sim.forward()
            for observable in env._observables.values():
                observable.reset()
            yield demo, env._get_observations(force_update=True)


def stock_playback(path):
    """Return whether each episode is solved in open loop, and its largest error in a joint."""
    env, results = stock_env(path), []
    for demo, _ in stock_starts(env, path):
        joints, is_solved = [], False
        for action in demo["actions"][()]:
            joints.append(env.sim.data.qpos[:6].copy())
            env.step(action)
            is_solved |= bool(env._check_success())
        results.append((is_solved, np.abs(joints - demo["states"][: len(joints), 1:7]).max()))
    return results


def stock_rollouts(env, path, policy, horizon):
    """Return the step on which the policy solves each episode, or None."""
    solved_at = []
    for _, observation in stock_starts(env, path):
        policy.reset()
        solved_at.append(None)
        for step in range(1, horizon + 1):
            observation, *_ = env.step(np.array(policy(observation), float))
            if env._check_success():
                solved_at[-1] = step
                break
    return solved_at
