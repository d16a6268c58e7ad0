"""The backend for joint targets, on a robot whose model is known."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replay.backends.actions import ActionPart, ConvertedActions, Target
from replay.backends.base import Backend, TaskSimulation, VisualScene
from replay.backends.servo.commands import action_parts
from replay.backends.servo.conversion import convert
from replay.backends.servo.decode import decode_servo
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.recognition import is_own_recording
from replay.backends.servo.resolve import ServoResolved, resolve_with_model
from replay.backends.servo.setup import ServoSetup
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Ints
from replay.core.episode import Episode, Origin
from replay.core.errors import Unverifiable
from replay.core.toml_files import validate
from replay.formats.base import Record

if TYPE_CHECKING:
    from replay.backends.log import Log
    from replay.backends.replayer import Replayer


class ServoBackend(Backend):
    name = "servo"
    recordings = "joint targets"
    unused_settings = (
        "controller",
        "recorder.robots",
        "recorder.robosuite",
        "columns.states",
        "columns.next_observations",
        "columns.object_state",
        "columns.rewards",
        "columns.gripper_is_opening",
        "columns.observations_from_second_run",
        "columns.first_state_may_be_early",
        "columns.idle_actions_filtered",
    )

    def parse_environment(self, data: dict[str, Any], file: Path) -> ServoEnvironment | None:
        has_arms = isinstance(data.get("arms"), dict)
        return validate(ServoEnvironment, data, file) if has_arms else None

    def can_simulate(
        self, sample: Sequence[Record], convention: Convention, environment: Any, is_chosen: bool
    ) -> bool:
        return is_own_recording(sample, convention, environment, is_chosen)

    def resolve(
        self, sample: Sequence[Record], convention: Convention, environment: ServoEnvironment
    ) -> ServoResolved:
        if not sample:
            return ServoResolved(convention, environment)
        return resolve_with_model(sample, convention, environment)

    def decode(
        self, record: Record, resolved: ServoResolved, changes: Convention, assets: Path | None
    ) -> Episode[ServoSetup]:
        is_chosen = changes.recorder.env is not None
        return decode_servo(
            record,
            resolved.convention,
            resolved.environment,
            is_chosen,
            resolved.tables_holding_joints,
        )

    def describe(self, episode: Episode[Any]) -> dict[str, str]:
        setup, environment = episode.setup, episode.setup.environment
        servo = environment.servo.model_dump(exclude_none=True) if environment.has_dynamics else {}
        return {
            "environment": environment.name,
            "arms": "; ".join(
                f"{name}, {len(arm.joints)} joints{' and a gripper' if arm.fingers else ''}"
                for name, arm in environment.arms.items()
            ),
            "objects": ", ".join(setup.task.objects if setup.task else ()),
            "servo": ", ".join(f"{key} {str(value).lower()}" for key, value in servo.items()),
        }

    def action_origins(self, episode: Episode[ServoSetup], column: str) -> list[tuple[str, Origin]]:
        commands = episode.setup.commands.items()
        return [(quantity.kind, signal.origin) for quantity, signal in commands if signal.origin]

    def action_parts(self, episode: Episode[ServoSetup], columns: Columns) -> list[ActionPart]:
        from replay.backends.servo.pose_control import arms_driven_by_poses

        setup, parts = episode.setup, []
        if arms_driven_by_poses(setup):
            raise Unverifiable("A policy has to give joint targets here, and these are poses.")
        for quantity, span in action_parts(setup.environment):
            command = setup.commands.get(quantity)
            for index, at in enumerate(range(span.start, span.stop)):
                origin = command.origin_of(index) if command else None
                if not setup.commands:  # the actions are the next row's targets
                    origin = Origin(columns.actions, at, at + 1)
                if origin and command and command.was_velocity:
                    origin = replace(origin, scale=origin.scale / setup.rate_hz)
                if origin:
                    state = (quantity, index) if command and command.was_delta else None
                    parts.append(ActionPart(origin, at, counts_from=state))
        return parts

    def convert(
        self, episode: Episode[ServoSetup], record: Record, columns: Columns, target: Target
    ) -> ConvertedActions:
        return convert(episode, record, target)

    def converted_setup(
        self, original: ServoSetup, converted: ServoSetup, rows: Ints
    ) -> ServoSetup:
        commands = {
            q: replace(c, values=c.values[rows[rows < len(c.values)]])
            for q, c in converted.commands.items()
        }
        return replace(original, commands=commands)

    def possible_scenes(self, setup: ServoSetup) -> Mapping[str, ServoSetup]:
        tasks = {} if setup.objects else setup.environment.tasks
        return {
            name: replace(setup, task=task, objects=frozenset(task.objects))
            for name, task in tasks.items()
        }

    def make_log(self, episode: Episode[ServoSetup]) -> "Log":
        from replay.backends.servo.log import ServoLog
        from replay.backends.servo.simulator import ServoSimulator

        return ServoLog(episode, ServoSimulator(episode.setup))

    def make_replayer(self, episode: Episode[Any]) -> "Replayer":
        from replay.backends.servo.replayer import ServoReplayer

        return ServoReplayer(episode)

    def make_visual_scene(self, setup: ServoSetup) -> VisualScene:
        from replay.backends.servo.scene import build_visual_scene

        return build_visual_scene(setup)

    def make_task_simulation(
        self, environment: ServoEnvironment, task: str | None
    ) -> TaskSimulation:
        from replay.backends.servo.task_simulation import build, reset

        setup, simulator = build(environment, task)
        return TaskSimulation(setup, simulator, partial(reset, setup, simulator))
