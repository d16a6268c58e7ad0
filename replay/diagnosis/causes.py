"""The causes of a report: each explanation in sentences, with the figures that support it."""

from collections.abc import Sequence

import numpy as np

from replay.checks.thresholds import STEP_LIMITS
from replay.core.arrays import Floats
from replay.core.channels import Channel
from replay.core.text import plural
from replay.diagnosis.confirmed import ConfirmedExplanation, errors_and_motions
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, Kind
from replay.diagnosis.trials import FEWEST_ROWS, Trial
from replay.report.model import Cause

_ERROR_NAMES = {
    "eef_position_mm": "One-step error",
    "eef_rotation_deg": "One-step error in rotation",
    "gripper_mm": "The fingers' one-step error",
    "joint_rad": "The joints' one-step error",
    "object_position_mm": "The objects' one-step error",
    "object_rotation_deg": "The objects' one-step error in rotation",
}
_NOTABLE_FALL = 1.5  # the factor by which an error has to fall to be worth reporting
_MOST_SUBJECTS = 3
_NONE_EXPLAINS = "No convention that was tried explains"


def describe_faults(faults: Sequence[Fault]) -> str:
    """Describe faults of one kind. Columns with the same description share a sentence."""
    by_description: dict[str, list[str]] = {}
    for fault in faults:
        by_description.setdefault(fault.description, []).extend(filter(None, fault.subjects))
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
    differing = [
        fault for fault in explanation.faults if (fault.kind, fault.subject) not in besides.claims
    ]
    kinds = dict.fromkeys(fault.kind for fault in differing)
    return " ".join(
        describe_faults([fault for fault in differing if fault.kind == kind]) for kind in kinds
    )


def _errors(trials: Sequence[Trial], kind: str) -> Floats:
    return errors_and_motions(trials, kind)[0]


def _amount(kind: str, value: float) -> str:
    digits = np.format_float_positional(max(value, 1e-9), 2, fractional=False, trim="-")
    return f"{digits} {Channel(kind, '').unit}"


def _describe_fall(before: Sequence[Trial], after: Sequence[Trial], kind: Kind) -> str | None:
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
            if statistic(old) > max(_NOTABLE_FALL * statistic(new), min(STEP_LIMITS[channel][:2])):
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
    """Describe the replays that confirm an explanation."""
    trials = [*confirmed.corrected, *more]
    steps, count = sum(trial.result.steps for trial in trials), len(trials)
    if not all(trial.is_sound for trial in trials):
        return f"Seen in {plural(count, 'episode')} of {steps} steps, which still fail."
    searched = {trial.entry.position for trial in confirmed.searched}
    unseen = sum(trial.entry.position not in searched for trial in trials)
    others = f", and {unseen} of the episodes not at all" if unseen else ""
    passing = f"episodes of {steps} steps pass" if count > 1 else f"episode of {steps} steps passes"
    return f"Corrected, {count} {passing}. The search saw only short windows of them{others}."


def _runner_up(confirmed: ConfirmedExplanation) -> str:
    """Describe the second-best explanation, and how it fared."""
    if confirmed.runner_up is None or confirmed.runner_up_trial is None:
        return "No other explanation comes close."
    summary, trial = _summary(confirmed.runner_up, confirmed.explanation), confirmed.runner_up_trial
    if trial.is_sound:
        return f"{summary} That passes too, but is less simple or fits less closely."
    errors = _errors([trial], "eef_position_mm")
    remaining = (
        f", with {_amount('eef_position_mm', float(np.median(errors)))} of error per step"
        if len(errors)
        else ""
    )
    return f"{summary} That leaves {trial.result.id} {trial.result.verdict}{remaining}."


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
        tied = [other_kind for fault in faults for other_kind in fault.also_fits]
        tied += [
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


def unexplained(trials: Sequence[Trial], is_rest: bool = False) -> Cause:
    """Return the cause for episodes that nothing explains, or only in part if `is_rest`."""
    first, count = trials[0].result, len(trials)
    is_short = sum(trial.result.steps for trial in trials) < FEWEST_ROWS
    opening = "There are too few steps to explain" if is_short else _NONE_EXPLAINS
    what = plural(count, "episode")
    if is_rest:
        what = f"the remaining error in {what}"
    return Cause(
        kind="unexplained",
        message=f"{opening} {what}. In {first.id}: {first.reason}",
        episodes=[trial.result.id for trial in trials],
        remedy=(
            "Check that the actions and the log are of the same episode, and that the robot and "
            "its controller are the recorder's. Or leave those episodes out: replay verify lists "
            "the others in keep.txt."
        ),
    )
