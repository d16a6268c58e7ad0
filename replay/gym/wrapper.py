"""A gymnasium wrapper that plays an episode through an environment, one action per step."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats, Image
from replay.core.channels import errors_between
from replay.core.episode import Episode
from replay.core.errors import ReplayError
from replay.gym.env import TaskEnv, action_space_of, current_state
from replay.gym.stock_adapter import StockAdapter, is_robosuite_env
from replay.video.renderer import Renderer, points_of_interest_m


class ReplayWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Replays `episode` in `env`, which is a `replay` environment or a stock robosuite one.

    `reset()` restores the episode's start, and the option `episode` moves to another.
    `step(None)` plays the next recorded action, and `step(action)` plays the given one instead. The
    episode is truncated after the last recorded action, or for given actions at `env`'s horizon.

    `info` holds `step`, `logged` and `reproduced` (values by name, in metres, radians and wxyz)
    and `error` (the largest of each kind, named as in the report). If the log has no row after
    the last action, `logged` and `error` are empty on the last step.
    """

    def __init__(self, env: Any, episode: Episode) -> None:
        if is_robosuite_env(env):
            env = StockAdapter(env, episode)
        base = getattr(env, "unwrapped", None)
        if not isinstance(base, TaskEnv | StockAdapter):
            raise ReplayError(
                "ReplayWrapper takes replay.make_env(episode), a registered replay/ environment "
                f"or a robosuite environment, not {type(env).__name__}."
            )
        RecordConstructorArgs.__init__(self, episode=episode)
        gymnasium.Wrapper.__init__(self, env)
        self.episode = episode
        self._base = base
        self._replayer = base.replayer_for(episode)
        self._renderer: Renderer | None = None
        self._row: int | None = None
        self._previous: Kinematics | None = None
        self.action_space = action_space_of(self._replayer.simulator)
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": self._replayer.episode.setup.rate_hz,
        }

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        options = {"episode": self.episode, **(options or {})}
        if not isinstance(episode := options["episode"], Episode):
            raise ReplayError("The option 'episode' takes one that replay.read_episodes yields.")
        observation, info = self.env.reset(seed=seed, options=options)
        self._replayer = self._base.replayer_for(episode)
        if episode is not self.episode:
            self._close_renderer()
            self.episode, self.action_space = episode, action_space_of(self._replayer.simulator)
        self.metadata["render_fps"] = self._replayer.episode.setup.rate_hz
        self._row, self._previous = 0, None
        return observation, info | self._compare(0)

    def step(
        self, action: Floats | None = None
    ) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        actions = self._replayer.episode.actions
        steps = (
            len(actions) if action is None else getattr(self._base, "horizon", None) or len(actions)
        )
        if self._row is None or self._row >= steps:
            state = "has not begun" if self._row is None else "is over"
            raise gymnasium.error.ResetNeeded(f"The episode {state}: call reset().")
        action = actions[self._row].copy() if action is None else action
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._row += 1
        truncated = truncated or self._row == steps
        return observation, reward, terminated, truncated, info | self._compare(self._row)

    def _compare(self, row: int) -> dict[str, Any]:
        """Return the `info` entries that compare the current state with that row of the log."""
        log, state = self._replayer.log, current_state(self._replayer.simulator)
        before = self._previous or state  # some observations mix this row with the one before
        both = np.vstack([before.qpos, state.qpos]), np.vstack([before.qvel, state.qvel])
        self._previous = state
        reproduced = {c: v[1:] for c, v in log.measure(Kinematics(state.layout, *both)).items()}
        logged = {
            channel: values[row : row + 1]
            for channel, values in log.measurements.items()
            if row < log.rows and not np.isnan(values[row]).any()
        }
        worst: dict[str, float] = {}
        for channel, (error,) in errors_between(logged, reproduced).items():
            worst[channel.kind] = max(float(error), worst.get(channel.kind, 0.0))
        return {
            "step": row,
            "logged": {c.value_name: values[0].copy() for c, values in logged.items()},
            "reproduced": {c.value_name: values[0].copy() for c, values in reproduced.items()},
            "error": worst,
        }

    def render(self) -> Image:
        """Return an image of the replay, with the logged state as a translucent blue ghost."""
        if self._row is None:
            raise gymnasium.error.ResetNeeded("Call reset() before render().")
        logged = self._replayer.log.states
        if self._renderer is None:
            self._renderer = Renderer(self._replayer.episode.setup, points_of_interest_m(logged))
        ghost_qpos = logged.qpos[min(self._row, len(logged.qpos) - 1)]
        return self._renderer.draw(self._replayer.simulator.data.qpos, ghost_qpos)

    def _close_renderer(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def close(self) -> None:
        self._close_renderer()
        super().close()
