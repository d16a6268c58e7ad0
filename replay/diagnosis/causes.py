"""The causes of a report: each explanation in sentences, with the figures that support it."""

from collections.abc import Sequence

import numpy as np

from replay.checks.thresholds import STEP_LIMITS
from replay.core.arrays import Floats
from replay.core.channels import Channel, motion
from replay.core.text import plural
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault
from replay.diagnosis.proof import ConfirmedExplanation
from replay.diagnosis.trials import Trial
from replay.report.model import Cause

_ERROR_NAMES = {
    "eef_position_mm": "One-step error",
    "eef_rotation_deg": "One-step error in rotation",
    "gripper_mm": "The fingers' one-step error",
    "joint_rad": "The joints' one-step error",
    "joint_deg": "The joints' one-step error",
    "joint_units": "The joints' one-step error",
    "object_position_mm": "The objects' one-step error",
    "object_rotation_deg": "The objects' one-step error in rotation",
}
_NOTABLE_FALL = 1.5  # the factor by which an error has to fall to be worth reporting
_MOST_SUBJECTS, _LEAST_SHOWN = 3, 1e-3
_MOVING_SHARE = 0.05


def describe_faults(faults: Sequence[Fault]) -> str:
    """Describe faults of one kind. Columns with the same description share a sentence."""
    by_description: dict[str, list[str]] = {}
    for fault in faults:
        by_description.setdefault(fault.description, []).extend(
            filter(None, fault.subject.split(", "))
        )
    sentences: list[str] = []
    for description, subjects in by_description.items():
        columns = [name for name in dict.fromkeys(subjects) if name != ACTIONS]
        if len(columns) > _MOST_SUBJECTS + 1:
            columns[_MOST_SUBJECTS:] = [f"{len(columns) - _MOST_SUBJECTS} more"]
        listed = " and ".join(filter(None, [", ".join(columns[:-1]), *columns[-1:]]))
        if ACTIONS in subjects:
            subject = f"Actions, and {listed}," if columns else "Actions"
            sentences.insert(0, f"{subject} are {description}.")
        else:
            sentences.append(
                f"The values of {listed} are {description}." if columns else f"{description}."
            )
    return " ".join(sentences)


def _summary(explanation: Explanation, besides: Explanation) -> str:
    """Describe the faults of an explanation that `besides` does not have."""
    differing = [f for f in explanation.faults if not Explanation((f,)).claims <= besides.claims]
    kinds = dict.fromkeys(fault.kind for fault in differing)
    return " ".join(describe_faults([f for f in differing if f.kind == kind]) for kind in kinds)


def _errors(trials: Sequence[Trial], kind: str) -> Floats:
    """Return the worst one-step error of a kind of channel, on the steps that move or miss."""
    parts = [np.zeros(0)]
    for steps in (trial.assessment.one_step for trial in trials if trial.assessment):
        if steps and (channels := [channel for channel in steps.errors if channel.kind == kind]):
            errors = np.max([steps.errors[channel] for channel in channels], axis=0)[1:]
            moved = np.max(
                [motion(channel, steps.logged[channel]) for channel in channels], axis=0
            )[1:]
            parts.append(errors[np.maximum(errors, moved) > _MOVING_SHARE * moved.max()])
    return np.hstack(parts)


def _amount(kind: str, value: float) -> str:
    digits = np.format_float_positional(max(value, _LEAST_SHOWN), 2, fractional=False, trim="-")
    digits = f"under {digits}" if value < _LEAST_SHOWN else digits
    return f"{digits} {Channel(kind, '').unit}"


def _describe_fall(before: Sequence[Trial], after: Sequence[Trial], kind: str) -> str | None:
    """Describe the first one-step error that the correction clearly lowers, if there is one."""
    # The fingers' error comes first for a fault of the gripper, and last for any other.
    channels = sorted(
        _ERROR_NAMES, key=lambda name: name == "gripper_mm", reverse=kind == "gripper"
    )
    for statistic, where in ((np.median, ""), (np.max, " on the worst step")):
        for channel in channels:
            old, new = _errors(before, channel), _errors(after, channel)
            if not len(old) or not len(new):
                continue
            least = min(STEP_LIMITS[channel][:2]) if channel in STEP_LIMITS else 0
            if statistic(old) > max(_NOTABLE_FALL * statistic(new), least):
                both = (_amount(channel, float(statistic(errors))) for errors in (old, new))
                return f"{_ERROR_NAMES[channel]}{where} falls from {' to '.join(both)}"
    return None


def _effect(confirmed: ConfirmedExplanation, faults: Sequence[Fault], is_alone: bool) -> str:
    """Return a sentence on what correcting these faults does to the replay."""
    first = faults[0]
    if not first.fix:
        return ""
    fix = f"when they are {first.fix}" if first.subject else first.fix
    fix += "" if is_alone else ", and the rest is corrected too"
    if fall := _describe_fall(confirmed.declared, confirmed.corrected, first.kind):
        return f" {fall} {fix}."
    was_replayed = any(trial.assessment for trial in confirmed.declared)
    effect = "The log agrees with itself" if was_replayed else "The episodes can be replayed"
    return f" {effect} {fix}."


def _proof(confirmed: ConfirmedExplanation, more: Sequence[Trial]) -> str:
    """Say what was replayed with the correction, and which of that had a say in choosing it."""
    trials = [*confirmed.corrected, *more]
    steps, count = sum(trial.result.steps for trial in trials), len(trials)
    if not all(trial.is_sound for trial in trials):
        return f"Seen in {plural(count, 'episode')} of {steps} steps, which still fail."
    used = {trial.entry.position: trial.result.id for trial in confirmed.searched}
    unseen = sum(trial.entry.position not in used for trial in trials)
    passing = f"episodes of {steps} steps pass" if count > 1 else f"episode of {steps} steps passes"
    others = f"{unseen} of them had no part in that" if unseen else "no other episode confirms it"
    return (
        f"Corrected, {count} {passing}. The correction was fitted and chosen on all the replayed "
        f"rows of {', '.join(used.values())}; {others}."
    )


def _runner_up(confirmed: ConfirmedExplanation) -> str | None:
    """Describe the second-best explanation and how it fared, unless it is far off."""
    if confirmed.runner_up is None:
        return None
    rival, trial = confirmed.runner_up
    summary = _summary(rival, confirmed.explanation)
    if trial.is_sound:
        return f"{summary} That passes too, but fits less closely."
    outcome = f"{trial.result.id} {trial.result.verdict}"
    return f"{summary} That fits the values nearly as well, but leaves {outcome}."


def causes_of(confirmed: ConfirmedExplanation, more: Sequence[Trial], sampled: int) -> list[Cause]:
    """Return a cause for each kind of fault. `more` holds further episodes that pass."""
    explanation, causes = confirmed.explanation, []
    for kind in explanation.kinds:
        faults = [fault for fault in explanation.faults if fault.kind == kind]
        message = describe_faults(faults) + _effect(confirmed, faults, len(explanation.kinds) == 1)
        is_lost = any(fault.remedy for fault in faults)  # so only the failing episodes show it
        pairs = zip(confirmed.declared, confirmed.corrected, strict=True)
        episodes = [old.result.id for old, new in pairs if not (is_lost and new.is_sound)]
        if (count := len(episodes)) < sampled:
            message += f" It shows in {count} of the {sampled} episodes that were sampled."
        ties = [tie for tie in confirmed.ties if Explanation(tuple(faults)).claims - tie.claims]
        for tie in ties:
            message += f" The data cannot tell this from: {_summary(tie, explanation)}"
        tied = [
            other_kind
            for tie in ties
            for other_kind in tie.kinds
            if other_kind == kind or other_kind not in explanation.kinds
        ]
        causes.append(
            Cause(
                kind=kind,
                message=message,
                episodes=episodes,
                proof=_proof(confirmed, more),
                runner_up=_runner_up(confirmed),
                tied_with=list(dict.fromkeys(tied)),
                remedy=next((fault.remedy for fault in faults if fault.remedy), None),
            )
        )
    return causes
