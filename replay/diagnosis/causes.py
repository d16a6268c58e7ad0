"""An explanation in plain words, with the figures that bear it out."""

from collections.abc import Sequence

import numpy as np

from replay.checks.thresholds import STEP_LIMITS
from replay.core.arrays import Floats
from replay.core.channels import Channel
from replay.core.text import plural
from replay.diagnosis.confirmed import ConfirmedExplanation, errors_and_motions
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, Kind
from replay.diagnosis.trials import FEWEST_ROWS, Case
from replay.report.model import Cause

_FIGURES = {
    "eef_position_mm": "One-step error",
    "eef_rotation_deg": "One-step error in rotation",
    "gripper_mm": "The fingers' one-step error",
    "joint_rad": "The joints' one-step error",
    "object_position_mm": "The objects' one-step error",
    "object_rotation_deg": "The objects' one-step error in rotation",
}
_FALLS = 1.5  # the factor by which an error has to fall to be worth reporting
_MOST_SUBJECTS = 3
_NONE_EXPLAINS = "No convention that was tried explains"


def claim(faults: Sequence[Fault]) -> str:
    """What faults of one kind say, with the columns that share words named together."""
    by_words: dict[str, list[str]] = {}
    for fault in faults:
        by_words.setdefault(fault.words, []).extend(filter(None, fault.subjects))
    sentences: list[str] = []
    for words, subjects in by_words.items():
        columns = [name for name in dict.fromkeys(subjects) if name != ACTIONS]
        if len(columns) > _MOST_SUBJECTS + 1:
            columns[_MOST_SUBJECTS:] = [f"{len(columns) - _MOST_SUBJECTS} more"]
        listed = " and ".join(filter(None, [", ".join(columns[:-1]), *columns[-1:]]))
        if ACTIONS in subjects:
            subject = f"Actions, and {listed}," if columns else "Actions"
            sentences.insert(0, f"{subject} are {words}.")
        else:
            sentences.append(f"The values of {listed} are {words}." if columns else f"{words}.")
    return " ".join(sentences)


def _summary(explanation: Explanation, besides: Explanation) -> str:
    """Of what it says otherwise than `besides`."""
    own = [
        fault for fault in explanation.faults if (fault.kind, fault.subject) not in besides.claims
    ]
    kinds = dict.fromkeys(fault.kind for fault in own)
    return " ".join(claim([fault for fault in own if fault.kind == kind]) for kind in kinds)


def _errors(cases: Sequence[Case], kind: str) -> Floats:
    return errors_and_motions(cases, kind)[0]


def _amount(kind: str, value: float) -> str:
    digits = np.format_float_positional(max(value, 1e-9), 2, fractional=False, trim="-")
    return f"{digits} {Channel(kind, '').unit}"


def _fall(before: Sequence[Case], after: Sequence[Case], kind: Kind) -> str | None:
    # The fingers' error comes first for a fault of the gripper, and last for any other.
    channels = sorted(_FIGURES, key=lambda own: own == "gripper_mm", reverse=kind == "gripper")
    for statistic, which in ((np.median, ""), (np.max, " on the worst step")):
        for channel in channels:
            old, new = _errors(before, channel), _errors(after, channel)
            if not len(old) or not len(new):
                continue
            if statistic(old) > max(_FALLS * statistic(new), min(STEP_LIMITS[channel][:2])):
                both = (_amount(channel, float(statistic(own))) for own in (old, new))
                return f"{_FIGURES[channel]}{which} falls from {' to '.join(both)}"
    return None


def _effect(verdict: ConfirmedExplanation, faults: Sequence[Fault], is_alone: bool) -> str:
    first = faults[0]
    if not first.cure:
        return ""
    cure = f"when they are {first.cure}" if first.subject else first.cure
    cure += "" if is_alone else ", and the rest is corrected too"
    if fall := _fall(verdict.declared, verdict.corrected, first.kind):
        return f" {fall} {cure}."
    was_replayed = any(case.assessment for case in verdict.declared)
    effect = "The log agrees with itself" if was_replayed else "The episodes can be replayed"
    return f" {effect} {cure}."


def _proof(verdict: ConfirmedExplanation, more: Sequence[Case]) -> str:
    cases = [*verdict.corrected, *more]
    steps, count = sum(case.result.steps for case in cases), len(cases)
    if not all(case.is_sound for case in cases):
        return f"Seen in {plural(count, 'episode')} of {steps} steps, which still fail."
    searched = {case.entry.position for case in verdict.searched}
    unseen = sum(case.entry.position not in searched for case in cases)
    others = f", and {unseen} of the episodes not at all" if unseen else ""
    passing = f"episodes of {steps} steps pass" if count > 1 else f"episode of {steps} steps passes"
    return f"Corrected, {count} {passing}. The search saw only short windows of them{others}."


def _runner_up(verdict: ConfirmedExplanation) -> str:
    if verdict.runner_up is None or verdict.runner_up_case is None:
        return "No other explanation comes close."
    said, case = _summary(verdict.runner_up, verdict.explanation), verdict.runner_up_case
    if case.is_sound:
        return f"{said} That passes too, but is less simple or fits less closely."
    errors = _errors([case], "eef_position_mm")
    left = (
        f", with {_amount('eef_position_mm', float(np.median(errors)))} of error per step"
        if len(errors)
        else ""
    )
    return f"{said} That leaves {case.result.id} {case.result.verdict}{left}."


def causes_of(verdict: ConfirmedExplanation, more: Sequence[Case], sampled: int) -> list[Cause]:
    """`more` are further episodes that pass under it."""
    explanation, causes = verdict.explanation, []
    for kind in explanation.kinds:
        faults = [fault for fault in explanation.faults if fault.kind == kind]
        message = claim(faults) + _effect(verdict, faults, len(explanation.kinds) == 1)
        is_lost = any(fault.loss for fault in faults)  # so only the failing episodes show it
        pairs = zip(verdict.declared, verdict.corrected, strict=True)
        episodes = [old.result.id for old, new in pairs if not (is_lost and new.is_sound)]
        if (count := len(episodes)) < sampled:
            message += f" It shows in {count} of the {sampled} episodes that were sampled."
        ties = [tie for tie in verdict.ties if Explanation(tuple(faults)).claims - tie.claims]
        for tie in ties:
            message += f" The data cannot tell this from: {_summary(tie, explanation)}"
        tied = [own for fault in faults for own in fault.also_fits]
        tied += [
            own for tie in ties for own in tie.kinds if own == kind or own not in explanation.kinds
        ]
        causes.append(
            Cause(
                kind=kind,
                message=message,
                episodes=episodes,
                proof=_proof(verdict, more),
                runner_up=_runner_up(verdict),
                tied_with=list(dict.fromkeys(tied)),
                remedy=next((fault.loss for fault in faults if fault.loss), None),
            )
        )
    return causes


def unexplained(cases: Sequence[Case], is_rest: bool = False) -> Cause:
    first, count = cases[0].result, len(cases)
    is_short = sum(case.result.steps for case in cases) < FEWEST_ROWS
    said = "There are too few steps to explain" if is_short else _NONE_EXPLAINS
    what = plural(count, "episode")
    if is_rest:
        what = f"the remaining error in {what}"
    return Cause(
        kind="unexplained",
        message=f"{said} {what}. In {first.id}: {first.reason}",
        episodes=[case.result.id for case in cases],
        remedy=(
            "Check that the actions and the log are of the same episode, and that the robot and "
            "its controller are the recorder's. Or leave those episodes out: replay verify lists "
            "the others in keep.txt."
        ),
    )
