"""The typed results of checks, and the verdicts that they lead to."""

from enum import Enum, auto
from typing import Literal, NamedTuple

Verdict = Literal["reproduced", "drifted", "mismatched", "unverifiable", "unreadable"]
# What was replayed, from the strongest check to the weakest. See docs/method.md.
Evidence = Literal["scene", "arm", "response", "kinematics", "none"]
SOUND_VERDICTS: tuple[Verdict, ...] = ("reproduced", "drifted")


class FindingKind(Enum):
    PERSISTENT_ERROR = auto()  # many steps miss the log
    JUMP = auto()  # a single step misses it
    MISSING_ROW = auto()
    TIME_SHIFT = auto()
    WRONG_GAIN = auto()
    WRONG_DIRECTION = auto()
    NOT_FOLLOWING = auto()  # a state does not go where it is commanded
    CONTRADICTION = auto()  # two parts of the log disagree
    DISCONTINUITY = auto()  # the log jumps, whatever the actions do
    STALE_ROWS = auto()
    WRONG_METADATA = auto()  # the format's own loader would read other rows or frames
    CLOCK_GAP = auto()
    OUT_OF_RANGE = auto()
    INVALID_ROTATION = auto()
    WRONG_IMAGES = auto()
    DIAGNOSED_FAULT = auto()  # the episode passes only after a correction


class Finding(NamedTuple):
    """Evidence that an episode is mismatched."""

    kind: FindingKind
    step: int | None  # the first row that shows it, or None if it belongs to no row
    reason: str


class Deflection(NamedTuple):
    """A sound reason why a real joint is not where its commands put it, such as a stop."""

    step: int
    reason: str  # a clause
    is_stop: bool = False


class WarningKind(Enum):
    """The value is the label that the report puts before the warning."""

    CLIPPED_ACTIONS = "clipped actions"
    GRIPPER_RANGE = "the gripper's range"
    STATED_RATE = "the stated rate"
    ACTIONS = "the actions"
    POSES = "the poses"
    DIRECTION = "the direction"
    MOTION = "the motion"
    PADDING = "padding"
    ROTATIONS = "the rotations"
    REWARDS = "the rewards"
    SUCCESS = "the success flag"
    DUPLICATE = "a duplicate"
    METADATA = "the metadata"


class ValueWarning(NamedTuple):
    """A suspicious value that has no effect on the verdict."""

    kind: WarningKind
    details: str

    def __str__(self) -> str:
        return f"{self.kind.value}: {self.details}"


class NotChecked(NamedTuple):
    """Something that a check could not judge. The report lists it under `unchecked`."""

    note: str
