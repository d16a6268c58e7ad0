"""Rolling a policy out from one episode's start."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.success import solved
from replay.backends.registry import make_replayer
from replay.backends.replayer import Replayer
from replay.conventions.libero import task_in_file_name
from replay.core.arrays import Floats
from replay.core.errors import NoOpenGL, ReplayError, Unreadable, Unverifiable
from replay.core.internal_errors import report_internal_error
from replay.core.text import plural
from replay.evaluation import functions
from replay.evaluation.functions import PolicyError, UserFunction, errors_of
from replay.evaluation.interface import Actions, Observations
from replay.formats.dataset import Entry
from replay.gym.env import observe
from replay.pipeline.fingerprint import digest
from replay.pipeline.job import Outcome, Videos
from replay.pipeline.load import Loader
from replay.report.evaluation import Rollout
from replay.report.task_text import task_text
from replay.video.divergence import video_name
from replay.video.rollout import write_rollout_video

_LEAST_HORIZON_S = 20.0  # robomimic's 400 steps


@dataclass(frozen=True)
class EvaluationJob:
    loader: Loader
    policy: UserFunction
    success: UserFunction | None
    horizon: int | None
    cameras: Sequence[str] | None
    videos: Videos
    video_dir: Path
    settings: str | None  # a digest of the software, the options and the functions' source
    traceback_dir: Path | None

    def run(self, entry: Entry, saved_fingerprint: str | None = None) -> Outcome | None:
        name = entry.full_id(entry.source.label(entry.index).id)
        result = Rollout(id=name, position=entry.position, ending="horizon", reason="")
        try:
            return self._run(entry, saved_fingerprint, result)
        except (Unreadable, Unverifiable) as error:
            result.ending = "error" if isinstance(error, Unreadable) else "unusable"
            result.reason = str(error)
        except ReplayError:
            raise
        except Exception as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # compiled code wraps it
                raise error.__cause__ from None
            result.ending, result.reason = "error", report_internal_error(error, self.traceback_dir)
        result.solved = None
        return Outcome(result)

    def video_file(self, result: Rollout) -> Path | None:
        is_wanted = self.videos == "all" or (self.videos == "failed" and not result.solved)
        name = video_name(result.position, result.id, "-policy.mp4")
        return self.video_dir / name if is_wanted and result.steps else None

    def lost(self, episode_id: str, position: int, cause: str) -> Rollout:
        reason = f"Its worker {cause}. The policy runs in that process too."
        return Rollout(id=episode_id, position=position, ending="error", reason=reason)

    def _run(self, entry: Entry, saved_fingerprint: str | None, result: Rollout) -> Outcome | None:
        record = self.loader.correct(entry, entry.source.read(entry.index)).record()
        episode = self.loader.decode(entry, record)
        fingerprint = self.settings and digest(self.settings, replace(episode, file=None))
        if saved_fingerprint is not None and saved_fingerprint == fingerprint:
            return None
        replayer = make_replayer(episode)
        if not replayer.has_dynamics:
            raise Unverifiable("The robot has no physics here, so no policy can be rolled out.")
        task = task_text(record.attributes) or task_in_file_name(record)
        result.task = task or replayer.episode.setup.environment_name
        result.demonstration_steps = len(episode.actions)
        columns = self.loader.resolve(entry, record).convention.columns
        with closing(Observations(replayer, record, columns, self.cameras, task)) as observations:
            if observations.missing:
                missing = ", ".join(observations.missing)
                result.notes.append(
                    f"The policy does not get these, which are not known: {missing}."
                )
            if replayer.lacks_objects:
                result.notes.append("The log has no objects, so the scene has none either.")
            actions = Actions(replayer, record, columns)
            run = self._roll_out(replayer, episode, observations, actions, result)
        result.distance_mm = _distance_mm(run, replayer.log.states)
        note = None
        if file := self.video_file(result):
            try:
                write_rollout_video(replayer, run, result.reason, file)
                result.video = str(file)
            except NoOpenGL as error:
                note = str(error)
        return Outcome(result, note, None if result.ending == "policy_error" else fingerprint)

    def _success_rule(self, start: Kinematics) -> Callable[[Kinematics], Any] | None:
        if self.success is None:
            return None if solved(start) is None else lambda states: solved(states)[-1]  # type: ignore[index]
        rule = functions.load(self.success).call

        def by_user(states: Kinematics) -> bool:
            state = observe(states, -1)
            try:
                with errors_of("The success function"):
                    return bool(rule(state))
            except PolicyError as error:  # which must not count against the policy
                raise ReplayError(str(error)) from error

        return by_user

    def _roll_out(
        self,
        replayer: Replayer,
        episode: Any,
        observations: Observations,
        actions: Actions,
        result: Rollout,
    ) -> Kinematics:
        """Step until the task is solved or the horizon is reached, and fill in the result."""
        policy, simulator = functions.load(self.policy), replayer.simulator
        least_steps = round(_LEAST_HORIZON_S * replayer.episode.setup.rate_hz)
        horizon = self.horizon or max(2 * result.demonstration_steps, least_steps)
        replayer.reset()
        qpos, qvel = [simulator.data.qpos.copy()], [simulator.data.qvel.copy()]
        states = Kinematics(simulator.layout, np.array(qpos), np.array(qvel))
        logged = replayer.log.commands
        commands = replayer.episode.actions[:1] if logged is None else logged[:1]
        is_solved, chunk = self._success_rule(states), list[Floats]()
        observation: Mapping[str, Any] = {}
        result.solved = None if is_solved is None else False
        result.reason = f"It ran to the horizon of {plural(horizon, 'step')}."
        try:
            with errors_of("The policy's reset"):
                policy.start(episode)
            while result.steps < horizon:
                if not chunk:
                    observation = observations.of(states, commands, result.steps)
                    with errors_of("The policy"):
                        given = policy.call(observation)
                    chunk = list(actions.checked(given))[::-1]
                commands = actions.played(chunk.pop(), states, commands)
                run = simulator.play(commands)
                if run.unstable[0]:
                    result.ending, result.reason = "unstable", "The physics became unstable."
                    break
                states = Kinematics(simulator.layout, run.qpos, run.qvel)
                qpos.append(run.qpos[1])
                qvel.append(run.qvel[1])
                result.steps += 1
                if is_solved and is_solved(states):
                    result.ending, result.solved = "solved", True
                    result.reason = f"It solved the task in {plural(result.steps, 'step')}."
                    break
        except PolicyError as error:
            result.ending, result.reason = "policy_error", str(error)
            if isinstance(error.__cause__, KeyError) and observation:
                result.reason += f" The observation has {', '.join(observation)}."
        return Kinematics(simulator.layout, np.array(qpos), np.array(qvel))


def _distance_mm(run: Kinematics, logged: Kinematics) -> float:
    """Return the mean distance from each tool's path to the other, in the worse direction."""
    from scipy.spatial import KDTree

    means_m = []
    for tool in (f"{arm.name}_eef" for arm in run.layout.arms):
        paths_m = run.position_m(tool), logged.position_m(tool)
        means_m += [KDTree(other).query(own)[0].mean() for own, other in (paths_m, paths_m[::-1])]
    return 1000 * float(max(means_m))
