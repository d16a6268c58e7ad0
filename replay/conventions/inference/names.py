"""What the words in a name propose."""

import re
from typing import Literal

from replay.conventions.modality import has_word, words_of

Role = Literal["joint", "gripper", "other_joint", "lift", "twist", "tool", "unrelated"]

_BOOKKEEPING = (
    "index|idx|id|timestamps?|time|stamp|rewards?|discount|dones?|success|terminal|terminated?"
    "|truncated|first|last|next|pad|mask|annotation|language|task|instruction|embedding"
    "|images?|depth|len|compress"
)
_COMMAND = "actions?|commands?|cmd|targets?|leader|master"
_NO_POSITION = (
    "efforts?|torques?|forces?|wrench|currents?|load|acc|accel|acceleration|sin|cos|temperature"
    "|tactile|imu|cam|camera|intrinsics?|extrinsics?|objects?|cube|env|environment|goal"
)
_VELOCITY, _DELTA = "vel|qvel|velocity|velocities|speed|twist", "deltas?|rel|relative"
_HAND = "hands?|fingers?|thumb|index|middle|ring|little|pinky"
_BODY = {"hand": _HAND, "leg": "legs?|hip|knee|ankle", "head": "head|neck", "torso": "torso"}
_TOOL = "eef|ee|end|endpose|tcp|tool|cartesian|pose|xyz|quat|quaternion|rpy|euler|world"
_ROTATION = (
    "roll|pitch|yaw|rpy|euler|rot|rotation|rotvec|ori|orientation|quat|quaternion|axis"
    "|[wr][xyz]|q[wxyz]"
)
_TOOL_AXIS = f"[xyz]|{_ROTATION}"
_JOINT = "joints?|j|qpos|shoulder|elbow|forearm|wrist|waist"
_NUMBERED_ARM = re.compile(r"\b(?:arm|robot) (\d)\b(?= \w)")
# These tell a command from its state, or how either is stored, but not which joint it is.
_ROLE_WORDS = re.compile(
    rf"\b({_COMMAND}|{_VELOCITY}|{_DELTA}|follower|puppet|state|obs|observations?|pos|positions?)\b"
)
_PLACEHOLDER = re.compile(r"(motor|state|action|dim|obs|feature|value|[as])?[ _.-]?\d*", re.I)


def is_bookkeeping(column: str) -> bool:
    """Return whether a column holds indices, rewards or the like, and nothing of the robot."""
    words = words_of(column)
    return has_word(words, _BOOKKEEPING) and not has_word(words, "joints?|fingers?")


def is_command(column: str) -> bool:
    return has_word(words_of(column), _COMMAND)


def is_placeholder(name: str) -> bool:
    """Return whether a name says nothing, like `motor_3`."""
    return bool(_PLACEHOLDER.fullmatch(name))


def proposes_velocity(words: str) -> bool:
    return has_word(words, _VELOCITY)


def proposes_delta(words: str) -> bool:
    return has_word(words, _DELTA)


def proposes_rotation(words: str) -> bool:
    return has_word(words, _ROTATION)


def proposes_axis_angle(words: str) -> bool:
    return has_word(words, "axis|rotvec|[wr][xyz]")


def identity(name: str) -> str:
    """Return what a command's name has in common with the name of its state."""
    return " ".join(_ROLE_WORDS.sub("", words_of(name)).split())


def side_of(words: str) -> str | None:
    """Return the arm that the words name, such as `left` or `arm2`."""
    for side in ("left", "right"):
        if has_word(words, side):
            return side
    if number := _NUMBERED_ARM.search(words):
        return f"arm{number[1]}"
    # In a tool's name, r may be its roll.
    letters = (side for side in ("left", "right") if has_word(words, side[0]))
    return next(letters, None) if has_word(words, f"{_JOINT}|arm|gripper|{_HAND}") else None


def body_part_of(words: str) -> str:
    """Return the part that a joint of no arm belongs to."""
    return next((part for part, pattern in _BODY.items() if has_word(words, pattern)), "waist")


def role_of(words: str, is_of_command: bool) -> Role | None:
    """Return the role that the words propose, or None if they propose none."""
    is_velocity, is_joint = proposes_velocity(words), has_word(words, _JOINT)
    is_planar_speed = re.fullmatch(r"(observation state|action) (x|y|theta) vel", words)
    if is_planar_speed or (has_word(words, "base|chassis") and not is_joint):
        moves = is_velocity or has_word(words, "linear|angular")
        if moves or has_word(words, f"{_TOOL}|{_TOOL_AXIS}"):
            return "twist" if moves else "unrelated"
    if has_word(words, _NO_POSITION) or (is_velocity and not is_of_command):
        return "unrelated"
    if has_word(words, "lift") and not has_word(words, "shoulder"):
        return "lift"
    if has_word(words, "grippers?|grip|jaw|claw"):
        return "gripper"
    is_waist = has_word(words, "waist") and not side_of(words)  # ALOHA's arms each have a waist
    if is_waist or any(has_word(words, pattern) for pattern in _BODY.values()):
        return "other_joint"
    if not is_joint and has_word(words, f"{_TOOL}|{_TOOL_AXIS}"):
        return "tool"
    return "joint" if is_joint or has_word(words, "arms?") else None
