"""The list of checks that a replay goes through, and their collected results."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from replay.checks.allowances import Allowance, AllowanceUse, CheckResult
from replay.checks.arm_alone import check_arms_alone
from replay.checks.consistency import (
    check_clock,
    check_commanded_poses,
    check_precision,
    check_redundant_columns,
    check_stated_rate,
)
from replay.checks.contacts import Event
from replay.checks.kinematics import check_fitted_kinematics
from replay.checks.one_step import check_before_contact, check_steps
from replay.checks.ranges import check_action_limits, check_joint_limits, check_start_openings
from replay.checks.replays import ReplayedEpisode
from replay.checks.response import check_response
from replay.checks.tracking import Tracking, check_tracking
from replay.checks.unlogged_objects import check_near_unlogged_objects
from replay.core.channels import Measurements
from replay.core.check_inputs import CheckInputs

# Of two findings at the same step, the one from the earlier check gives the reason.
CHECKS: tuple[Callable[[ReplayedEpisode], Iterable[CheckResult]], ...] = (
    check_steps,
    check_before_contact,
    check_arms_alone,
    check_redundant_columns,
    check_precision,
    check_clock,
    check_stated_rate,
    check_joint_limits,
    check_action_limits,
    check_start_openings,
    check_response,
    check_fitted_kinematics,
    check_commanded_poses,
    check_tracking,
    check_near_unlogged_objects,
)

Result = TypeVar("Result", bound=CheckResult)


@dataclass(frozen=True)
class CheckedEpisode:
    episode: ReplayedEpisode
    results: tuple[CheckResult, ...]

    def of_type(self, kind: type[Result]) -> list[Result]:
        return [result for result in self.results if isinstance(result, kind)]

    def rows_by_allowance(self) -> dict[Allowance, list[int]]:
        """Return the rows that each allowance decided, on any channel and in any check."""
        rows: dict[Allowance, set[int]] = {allowance: set() for allowance in Allowance}
        for use in self.of_type(AllowanceUse):
            rows[use.allowance].update(use.rows.tolist())
        return {allowance: sorted(decided) for allowance, decided in rows.items() if decided}


def run_checks(episode: ReplayedEpisode) -> CheckedEpisode:
    results = (result for check in CHECKS for result in check(episode))
    return CheckedEpisode(episode, (*results, *episode.inputs.warnings))


def unlogged_events(
    inputs: CheckInputs,
    logged: Measurements,
    open_loop: Measurements,
    tolerances: Mapping[str, float],
) -> Iterator[tuple[str, Event]]:
    """Yield each arm with the event from which on something that the replay lacks can move it."""
    if inputs.noise.has_same_dynamics:
        for name, is_near in inputs.near_unlogged_objects.items():
            if is_near.any():
                yield name, Event.unlogged_object(int(is_near.argmax()), name)
    for arm in inputs.servo_arms:
        if event := Tracking(arm, inputs, logged, open_loop, tolerances).event():
            yield arm.name, event
