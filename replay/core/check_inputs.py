"""What a backend tells the checks: arrays, noise and limitations, but no conclusions.

Every field of `CheckInputs` is optional, and a check runs wherever its input is given. So no
check has to know which backend made a replay.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.core.channels import Channel, Measurements
from replay.core.findings import ValueWarning
from replay.core.response import Response

_LOOSE_SAMPLING_ROWS = 2.0


@dataclass(frozen=True)
class Noise:
    """The known reasons why a sound recording differs from its replay."""

    precision: float  # relative, of the stored numbers
    # False for another engine or a real robot, where no step of an arm can be exact.
    has_same_dynamics: bool = True
    rest_pose_is_fitted: bool = False
    base_has_turned: bool = False
    # The arms whose gripper has a sprung linkage, which moves differently in each MuJoCo release.
    linkage_arms: frozenset[str] = frozenset()
    unknown_start_speed_rows: int = 0  # the first rows, which still show a wrong start speed
    near_object_of_unknown_size: Flags | bool = False  # by row
    objects_of_unknown_mass: frozenset[str] = frozenset()


class Conclusion(Flag):
    """What a replay suggests, before the simulator's limitations are considered."""

    FINDING = auto()  # a check found a fault
    UNEXPLAINED_DRIFT = auto()  # open loop leaves tolerance with no contact before it
    DRIFT = auto()
    AGREEMENT = auto()
    MISMATCH = FINDING | UNEXPLAINED_DRIFT
    PASS = DRIFT | AGREEMENT


class Limitation(NamedTuple):
    """A limit of the simulator or of the log, which makes some conclusions `unverifiable`."""

    prevents: Conclusion
    reason: str  # it says what to supply


@dataclass(frozen=True)
class RedundantColumn:
    """A logged column beside the value that the rest of the log implies for it."""

    name: str
    kind: str
    logged: Floats
    implied: Floats
    precision: float  # relative, of the coarser of the two
    # The share of a row's motion by which `implied` may be off, where it had to be extrapolated.
    slack_share: float = 0.0
    # If the column may have been sampled at any time up to a later value, this is that value.
    latest: Floats | None = None
    implied_by: str = "the other observations"  # for messages
    guessed_of: str | None = None  # the object, if only the column's name suggests its meaning

    def sampled_between_actions(self) -> "RedundantColumn":
        """Return the column as it can be judged if it was sampled at any time near its row."""
        logged = self.logged.copy()
        logged[1, np.isnan(logged[0])] = np.nan  # row 1 can repeat an invalid first sample
        logged[0] = np.nan  # in a trimmed episode, it was sampled in a motion that no row shows
        return replace(self, logged=logged, slack_share=_LOOSE_SAMPLING_ROWS)


class Clock(NamedTuple):
    """The simulation time that is stored with each row."""

    times_s: Floats
    period_s: float  # of one action
    timestep_s: float
    precision: float  # relative


class JointLimits(NamedTuple):
    """One arm's measured joints beside their ranges, which are infinite where there is none."""

    names: list[str]
    logged_rad: Floats  # (rows, joints)
    low_rad: Floats
    high_rad: Floats


class ActionLimits(NamedTuple):
    """The actions beside the range that the controller takes."""

    actions: Floats
    low: Floats
    high: Floats
    sign_grippers: tuple[int, ...] = ()  # the indices of those that open below 0 and close above
    opening_grippers: Mapping[str, int] = {}  # by arm, the index of one from 0 (closed) to 1


class CommandedPose(NamedTuple):
    """A tool position or rotation in the actions, beside what the commanded joints give."""

    name: str
    channel: Channel
    commanded: Floats
    by_joints: list[Floats]  # on a mobile base, as it stood before each action and after it
    is_judged: Flags | bool = True  # by action


class FittedPoses(NamedTuple):
    """A tool's logged position or rotation, beside what a chain fitted to the dataset gives."""

    channel: Channel
    logged: Floats  # NaN on the rows that the fit cannot predict
    by_joints: Floats
    noise_mm: float  # the fit's median error


@dataclass(frozen=True)
class ServoArm:
    """An arm that follows joint targets, and was recorded with other dynamics than ours."""

    name: str
    joint_names: list[str]
    logged_rad: Floats  # (rows, joints), measured or solved from the tool's pose
    replayed_rad: Floats  # in open loop
    at_targets: Measurements  # by forward kinematics of the logged targets
    gripper_opening: Floats  # by row, as commanded: 0 is closed and 1 open
    friction_rad: Floats  # (joints,): how far friction can keep each behind its target
    tool_friction: Mapping[str, Floats]  # the same for the tool, by kind of channel and row


@dataclass(frozen=True)
class ArmAlone:
    """An arm that is replayed without the objects, so a contact shows in nothing but its errors."""

    name: str
    has_speeds: bool  # whether each step starts from logged speeds, or carries its own
    has_joints: bool  # whether its joints are logged, or solved from its tool's pose
    base_is_fitted: bool
    joints_are_doubtful: bool  # they are solved for a base or a start that nothing confirms
    is_unmodelled: Flags  # by row, after a motion that the replay lacks, such as a base's
    delta_actions: Mapping[int, Floats]  # by their index, the actions along x, y, z and about them
    open_fingers_m: Floats | None  # where the fingers stand when fully open, if they slide
    tool_inertia: Callable[[int], Floats]  # (6, 6) on a row, for metres and then radians


@dataclass(frozen=True)
class CheckInputs:
    noise: Noise
    limitations: tuple[Limitation, ...] = ()  # the first that applies gives the reason
    redundant_columns: tuple[RedundantColumn, ...] = ()
    # If the recorder may sample between actions, these are judged where the ones above disagree.
    loosely_sampled_columns: tuple[RedundantColumn, ...] | None = None
    # Returns those of some other episodes, which can confirm a guessed meaning.
    other_episodes_columns: Callable[[], Sequence[RedundantColumn]] = tuple
    clock: Clock | None = None
    stated_rate_hz: tuple[float, float] | None = None  # and the rate that fits, if they differ
    joint_limits: tuple[JointLimits, ...] = ()
    action_limits: ActionLimits | None = None
    commanded_poses: tuple[CommandedPose, ...] = ()
    # By arm and row, where it may touch an object that the replay lacks. It is empty if the
    # recording always describes its whole scene.
    near_unlogged_objects: Mapping[str, Flags] = field(default_factory=dict)
    arms_alone: tuple[ArmAlone, ...] = ()
    servo_arms: tuple[ServoArm, ...] = ()
    idle_arms: tuple[str, ...] = ()
    # By arm, the first opening of a gripper that the recorder opens before each episode.
    openings_at_home: Mapping[str, float] = field(default_factory=dict)
    fitted_poses: tuple[FittedPoses, ...] = ()
    response: Response | None = None
    warnings: tuple[ValueWarning, ...] = ()  # about how the whole dataset had to be read
