"""The registered gymnasium environments, which step the simulator one action at a time."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Space

from replay.backends.environments import find_environment
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import Simulator
from replay.backends.physics.success import solved
from replay.backends.registry import backend_of, make_replayer
from replay.backends.replayer import Replayer
from replay.core.arrays import Floats, Image
from replay.core.episode import Episode
from replay.core.errors import ReplayError
from replay.video.cameras import Cameras
from replay.video.renderer import Renderer, points_of_interest_m

Observation = dict[str, Any]
_DEFAULT_FPS = 20.0  # each instance replaces it with its control rate


def action_space_of(simulator: Simulator) -> Space[Any]:
    return Box(simulator.action_low, simulator.action_high, dtype=np.float64)


def checked_action(action: Any, simulator: Simulator) -> Floats:
    """Validate an action, and return it as an array of one row.

    Its range is not checked, because recorded actions can exceed it and the controllers clip.
    """
    row, width = np.asarray(action, dtype=np.float64), len(simulator.action_low)
    if row.shape != (width,) or not np.isfinite(row).all():
        raise ReplayError(f"An action must be {width} finite numbers, but got {action!r}.")
    return row[None]


def current_state(simulator: Simulator) -> Kinematics:
    data = simulator.data
    return Kinematics(simulator.layout, data.qpos[None].copy(), data.qvel[None].copy())


class TaskEnv(gymnasium.Env[Observation, Floats]):
    """A task with its default robot and controller, or the scene of one episode.

    `reset(options={"episode": episode})` switches to that episode's model, controller and initial
    state. The reward is 1 while the task is solved. Only a `horizon` ends an episode.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": _DEFAULT_FPS}

    def __init__(
        self,
        env: str | Episode,
        render_mode: str | None = None,
        task: str | None = None,
        cameras: str | Sequence[str] = (),
        horizon: int | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ReplayError(f"render_mode can be 'rgb_array' or None, not {render_mode!r}.")
        if horizon is not None and horizon < 1:
            raise ReplayError("horizon must be 1 or more.")
        self.render_mode, self.horizon, self._steps = render_mode, horizon, 0
        self._camera_names = [cameras] if isinstance(cameras, str) else list(cameras)
        self._cameras: Cameras | None = None
        self._renderer: Renderer | None = None
        self._replayer: Replayer | None = None
        self._default_episode = self._replayer_episode = env if isinstance(env, Episode) else None
        if isinstance(env, Episode):
            self._replayer = make_replayer(env)
            if not self._replayer.has_dynamics:
                raise ReplayError(f"{env.id} has only a fitted model, with no physics to step.")
            self._default_simulation = self._replayer.episode.setup, self._replayer.simulator
        else:
            environment = find_environment(env)
            self._task = backend_of(environment).make_task_simulation(environment, task)
            self._default_simulation = self._task.setup, self._task.simulator
        self._setup, self._simulator = self._default_simulation
        self.metadata = self.metadata | {"render_fps": self._setup.rate_hz}
        self.action_space = action_space_of(self._simulator)
        self._state_space = _observation_space(self._simulator)
        self._logged = self._replayer
        frames = {name: Box(0, 255, v.shape, np.uint8) for name, v in self._frames().items()}
        self.observation_space = Dict({**self._state_space.spaces, **frames})

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_renderer": None, "_cameras": None}

    def replayer_for(self, episode: Episode) -> Replayer:
        """Return the episode's replayer, which is kept until another episode is asked for."""
        if self._replayer is None or self._replayer_episode is not episode:
            replayer = make_replayer(episode)
            if _observation_space(replayer.simulator) != self._state_space:
                raise ReplayError(
                    f"{episode.id} has other robots or objects than this environment. "
                    "Use replay.make_env(episode)."
                )
            self._replayer, self._replayer_episode = replayer, episode
        return self._replayer

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        episode = (options or {}).get("episode", self._default_episode)
        replayer = None if episode is None else self.replayer_for(episode)
        setup, self._simulator = (
            (replayer.episode.setup, replayer.simulator) if replayer else self._default_simulation
        )
        if setup is not self._setup:
            self.close()
            self._setup, self._logged = setup, replayer
            self.action_space = action_space_of(self._simulator)
            self.metadata["render_fps"] = setup.rate_hz
        self._steps = 0
        if replayer:
            replayer.reset()
        else:
            self._task.reset(self.np_random)
        return observe(current_state(self._simulator)) | self._frames(), {}

    def step(self, action: Floats) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._simulator.play(checked_action(action, self._simulator))
        state = current_state(self._simulator)
        is_solved, self._steps = solved(state), self._steps + 1
        reward = float(is_solved is not None and is_solved[0])
        is_over = self.horizon is not None and self._steps >= self.horizon
        return observe(state) | self._frames(), reward, False, is_over, {}

    def _frames(self) -> dict[str, Image]:
        if not self._camera_names:
            return {}
        if self._cameras is None:
            logged, self._cameras = self._logged, Cameras(self._setup)
            loaders = logged.episode.image_loaders if logged else {}
            first_qpos = logged.log.states.qpos[0] if logged else self._simulator.data.qpos
            self._cameras.add_named(self._camera_names, loaders, first_qpos)
        return self._cameras.draw(self._simulator.data.qpos)

    def render(self) -> Image | None:
        if self.render_mode is None:
            return None
        if self._renderer is None:
            in_view_m = points_of_interest_m(current_state(self._simulator))
            self._renderer = Renderer(self._setup, in_view_m)
        return self._renderer.draw(self._simulator.data.qpos)

    def close(self) -> None:
        for drawing in (self._renderer, self._cameras):
            if drawing is not None:
                drawing.close()
        self._renderer = self._cameras = None


def observe(state: Kinematics, row: int = 0) -> Observation:
    """Return `qpos`, `qvel`, and the pose of each tool and object."""
    observation = {"qpos": state.qpos[row].copy(), "qvel": state.qvel[row].copy()}
    layout = state.layout
    for name in [*(f"{arm.name}_eef" for arm in layout.arms), *(o.name for o in layout.objects)]:
        observation[f"{name}_position_m"] = state.position_m(name)[row].copy()
        observation[f"{name}_rotation_wxyz"] = state.rotation_wxyz(name)[row].copy()
    return observation


def _observation_space(simulator: Simulator) -> Dict:
    sample, limit = observe(current_state(simulator)), mujoco.mjMAXVAL
    return Dict({name: Box(-limit, limit, v.shape, np.float64) for name, v in sample.items()})


def make_env(
    episode: Episode,
    *,
    render_mode: str | None = None,
    cameras: str | Sequence[str] = (),
    horizon: int | None = None,
) -> gymnasium.Env[Any, Any]:
    """Return an environment with the episode's model and controller, which resets to its start.

    `cameras` are added to the observations, and `horizon` is the most steps of an episode.
    """
    env = TaskEnv(episode, render_mode, None, cameras, horizon)
    env.spec = EnvSpec(
        "replay/Episode-v0",
        f"{__name__}:TaskEnv",
        order_enforce=False,
        disable_env_checker=True,
        kwargs={"env": episode, "render_mode": render_mode, "cameras": cameras, "horizon": horizon},
    )
    return env
