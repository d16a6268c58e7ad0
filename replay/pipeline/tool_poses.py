"""Where an episode's tool is on each row, for corrections that count from it."""

from typing import Any

from replay.backends.registry import make_log
from replay.core import quaternions
from replay.core.episode import Episode
from replay.core.errors import Unverifiable, choices_hint
from replay.core.poses import Poses
from replay.core.quantity import Quantity


def tool_poses(episode: Episode[Any], frame: str, is_observed: bool) -> Poses:
    """By the states or the joints, or else by the observed pose, which can trail them."""
    states = make_log(episode).states
    if frame not in states.layout.frames:
        hint = choices_hint(frame, states.layout.frames)
        raise Unverifiable(f"A correction names the tool '{frame}', which is not known. {hint}")
    poses, hand = states.poses(frame), frame.removesuffix("_site")
    if not is_observed:
        return poses
    signals = {signal.quantity: signal.values for signal in reversed(episode.signals)}
    position_m, wxyz = (signals.get(Quantity(kind=k, of=hand)) for k in ("position", "rotation"))
    if position_m is None or wxyz is None or len(wxyz) < len(episode.actions):
        raise Unverifiable(f"A correction asks for the observed pose of {hand}, and there is none.")
    rows = min(len(wxyz), len(poses.position_m))
    in_hand = quaternions.multiply(quaternions.inverse(states.rotation_wxyz(hand)), poses[1])
    return Poses(position_m[:rows], quaternions.multiply(wxyz[:rows], in_hand[:rows]))
