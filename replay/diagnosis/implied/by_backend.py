"""The table through which the rest of the diagnosis reaches the code for one backend."""

from collections.abc import Callable, Sequence

from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.implied.fitted import actions as fitted_actions
from replay.diagnosis.implied.robosuite import actions as robosuite_actions
from replay.diagnosis.implied.robosuite import observations as robosuite_observations
from replay.diagnosis.implied.servo import actions as servo_actions
from replay.diagnosis.implied.servo import dynamics as servo_dynamics
from replay.diagnosis.implied.servo import observations as servo_observations
from replay.diagnosis.implied.widths import any_readable, other_widths
from replay.diagnosis.search_episode import SearchEpisode

# A stage holds some columns against what the others imply, in each way that may be the right one.
Stage = Callable[[Sequence[SearchEpisode]], list[Comparison]]
Plan = Sequence[Stage]

# Where two columns disagree, either may be the wrong one. Each plan trusts others first.
_PLANS: dict[str, list[Plan]] = {
    "robosuite": [
        (
            robosuite_observations.sources_of_states,
            robosuite_observations.against_states,
            robosuite_actions.against_commands,
        )
    ],
    "servo": [
        (
            servo_observations.joints_at_home,
            servo_observations.against_each_other,
            servo_actions.against_targets,
        ),
        (servo_dynamics.other_dynamics,),
        (servo_observations.against_replay,),
        (
            servo_observations.poses_at_home,
            servo_observations.against_each_other,
            servo_actions.against_targets,
        ),
    ],
    "fitted": [(servo_observations.against_each_other, fitted_actions.against_later_states)],
}


def plans_for(episode: SearchEpisode) -> list[Plan]:
    """Return the plans of an episode's backend. One without an entry has none."""
    try:
        backend = any_readable(episode).decoded.setup.backend_name
    except (Unreadable, Unverifiable):
        return []
    return [(other_widths, *plan) for plan in _PLANS.get(backend, [])]
