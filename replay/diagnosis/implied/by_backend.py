"""The table through which the rest of the diagnosis reaches the code for one backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from replay.backends.log import Log
from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.core.episode import Setup
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.implied.robosuite import candidates as robosuite_candidates
from replay.diagnosis.implied.robosuite import observations as robosuite_observations
from replay.diagnosis.implied.robosuite import refine as robosuite_refine
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo import candidates as servo_candidates
from replay.diagnosis.implied.servo import first_row as servo_first_row
from replay.diagnosis.implied.servo import logs as servo_logs
from replay.diagnosis.implied.servo import observations as servo_observations
from replay.diagnosis.implied.servo import refine as servo_refine
from replay.diagnosis.trials import Trial, TrialCache

Propose = Callable[[Sequence[SearchEpisode]], list[Explanation]]


@dataclass(frozen=True)
class BackendDiagnosis:
    """What the diagnosis can do for one backend. The defaults propose no fault."""

    # Explanations of the whole episode, of the observations alone, and of the measured joints.
    explain: Propose = lambda _: [Explanation()]
    explain_observations: Propose = lambda _: []
    explain_measured_joints: Propose = lambda _: []
    # Another rate or other gains, given that the actions are right.
    explain_dynamics: Callable[[SearchEpisode], list[Explanation]] = lambda _: []
    # A change to the robot's usual rate, if the search should try that before anything else.
    usual_rate: Callable[[SearchEpisode], Explanation] = lambda _: Explanation()
    # More exact numbers for an explanation under which the replay has just failed.
    refine: Callable[[TrialCache, Trial, Explanation], Iterable[Explanation]] = lambda *_: ()
    # Whether the tools' first logged rotations are known to be right.
    has_right_first_rotations: Callable[[SearchEpisode], bool] = lambda _: False
    # The states that the logged joints alone give.
    states_from_joints: Callable[[Log], Kinematics] = lambda log: log.states
    # The states of a robot at rest on the given actions, if those are joint targets.
    states_at_targets: Callable[[Log, Floats], Kinematics] | None = None


_SERVO = BackendDiagnosis(
    explain=servo_candidates.explain,
    explain_observations=servo_observations.observation_explanations,
    explain_measured_joints=servo_candidates.explain_measured_joints,
    explain_dynamics=servo_candidates.explain_dynamics,
    usual_rate=servo_candidates.usual_rate,
    refine=servo_refine.refined,
    has_right_first_rotations=servo_first_row.has_right_first_rotations,
    states_from_joints=servo_logs.states_from_joints,
    states_at_targets=servo_logs.states_at_targets,
)
BY_BACKEND = {
    "robosuite": BackendDiagnosis(
        explain=robosuite_candidates.explain,
        explain_observations=robosuite_observations.observation_explanations,
        refine=robosuite_refine.refined,
    ),
    "servo": _SERVO,
    "fitted": _SERVO,
}


def diagnosis_for(setup: Setup) -> BackendDiagnosis:
    """Return the entry for a setup's backend. One without an entry gets the defaults."""
    return BY_BACKEND.get(setup.backend_name, BackendDiagnosis())
