"""An adapter that gives a user's robosuite environment the gymnasium interface."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from replay.backends.robosuite.binding import BoundEpisode
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.replayer import RobosuiteReplayer
from replay.backends.robosuite.stock import StockSimulator, for_users_env
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.gym.env import action_space_of, checked_action


def is_robosuite_env(env: Any) -> bool:
    return hasattr(env, "reset_from_xml_string")


class StockAdapter(gymnasium.Env[Any, Floats]):
    """Loads an episode's model into a robosuite environment.

    The environment keeps its controller, control rate, observations and reward.
    """

    def __init__(self, env: Any, episode: Episode) -> None:
        self._given, self._episode = episode, for_users_env(episode)
        self._outer = env
        self._env = getattr(env, "unwrapped", env)
        self._load()
        self.action_space = action_space_of(self._simulator)
        if isinstance(env, gymnasium.Env):
            self.observation_space = env.observation_space
        else:
            self.observation_space = Dict({k: _space(v) for k, v in self.reset()[0].items()})

    def _load(self) -> None:
        self._simulator = StockSimulator(self._env, self._episode.setup, is_users=True)
        log = RobosuiteLog(self._episode, self._simulator)
        self._replayer = RobosuiteReplayer(BoundEpisode(self._episode, self._simulator, log))

    def replayer_for(self, episode: Episode) -> RobosuiteReplayer:
        sim = self._env.sim
        if episode is not self._given:
            self._given, self._episode = episode, for_users_env(episode)
            self._load()
        elif sim is None or sim.data._data is not self._simulator.data:  # the user has reset it
            self._load()
        return self._replayer

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        replayer = self.replayer_for((options or {}).get("episode", self._given))
        self._restore_gl_context()
        replayer.reset()
        # Without this reset, the forced update shifts later samples by a physics step.
        self._env._obs_cache = {}
        for observable in self._env._observables.values():
            observable.reset()
        return self._format(self._env._get_observations(force_update=True)), {}

    def step(self, action: Floats) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._restore_gl_context()
        self._simulator.play(checked_action(action, self._simulator))
        observation, reward, is_past_horizon, info = self._simulator.answer
        return self._format(observation), float(reward), False, bool(is_past_horizon), info

    def _restore_gl_context(self) -> None:
        """Make robosuite's OpenGL context current, as its cameras assume that it still is."""
        if context := self._env.sim._render_context_offscreen:
            context.gl_ctx.make_current()

    def _format(self, observation: dict[str, Any]) -> Any:
        """Return the observation in the form that the wrapped environment would give it."""
        outer = self._outer
        if not isinstance(outer, gymnasium.Env):
            return {name: np.asarray(value) for name, value in observation.items()}
        wrapper: Any = outer  # robosuite's GymWrapper
        return (wrapper._flatten_obs if wrapper.flatten_obs else wrapper._filter_obs)(observation)

    def close(self) -> None:
        self._env.close()


def _space(value: Any) -> Box:
    if value.dtype == np.uint8:
        return Box(0, 255, value.shape, np.uint8)
    return Box(-np.inf, np.inf, value.shape, np.float64)
