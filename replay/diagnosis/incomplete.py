"""Explanations that no replay can pass: information is lost, or something else is wrong too."""

from collections.abc import Sequence

import numpy as np

from replay.conventions.recorder import DEFAULT_RATE_HZ
from replay.diagnosis.bench import Bench, Case
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, single
from replay.diagnosis.local import Remainder, lossy_fault
from replay.diagnosis.verdict import Verdict, errors_and_motions
from replay.episode import RobosuiteSetup

_FALLS, _OF_MOTION = 20.0, 0.05  # what a partial explanation has to do to the one-step error
_KIND_FACTOR = 3.0  # by which one more kind has to lower it
_MOST_KINDS = 2


def with_loss(
    bench: Bench, ranked: Sequence[Explanation], searched: list[Case], cases: Sequence[Case]
) -> Verdict | None:
    """The steps have to bear out all of an explanation but what it says was lost."""
    for start in _starts(ranked, searched[0]):
        is_doubtful = start.doubted_kinds or start in _parts(ranked)
        if is_doubtful and not _helps(searched[0], bench.trial(searched[0].entry, start)):
            continue
        trials = [bench.trial(case.entry, start) for case in searched]
        remainders = [Remainder(t.assessment) for t in trials if t.assessment and not t.is_sound]
        fault = lossy_fault(remainders) if remainders else None
        if fault is None or (start.is_rough and fault.kind != "control_rate"):
            continue
        explanation = Explanation((*(own for own in start.faults if own.words), fault))
        shown = [c for c in cases if c in searched or _shows(bench.trial(c.entry, start), fault)]
        return Verdict(explanation, shown, [bench.trial(c.entry, start) for c in shown], searched)
    return None


def _helps(declared: Case, corrected: Case) -> bool:
    """Lost rows mislead a fit, and then no replay passes to show that its fault is needless."""
    before, after = declared.result.one_step, corrected.result.one_step
    is_unread = declared.result.verdict != "mismatched" or not before
    return is_unread or any(after[k].median < before[k].median / 2 for k in after.keys() & before)


def _parts(ranked: Sequence[Explanation]) -> list[Explanation]:
    """What a rough leader says of observations and of grippers, which a loss leaves true."""
    faults = [fault for own in ranked[:1] if own.is_rough for fault in own.faults]
    observed = [f for f in faults if f.subject not in (ACTIONS, "") and f.kind != "time_shift"]
    grippers = [f for f in faults if (f.subject, f.kind) == (ACTIONS, "gripper")]
    parts = (Explanation(tuple(own)) for own in (observed, grippers))
    return [own for own in parts if len(own.kinds) == 1]


def _starts(ranked: Sequence[Explanation], case: Case) -> list[Explanation]:
    """What may be wrong beside the loss. Lost rows look a little like a shift or a scale."""
    close = [own for own in ranked[:1] if not own.is_rough]
    plain = [own.without("scale", "normalized", "time_shift") for own in ranked[:1]]
    others = [*_parts(ranked), Explanation(), *(own for own in plain if len(own.kinds) == 1)]
    setup = case.assessment.replayer.episode.setup if case.assessment else None
    if isinstance(setup, RobosuiteSetup) and setup.rate_hz < DEFAULT_RATE_HZ / 1.4:
        settings = {"recorder": {"rate_hz": DEFAULT_RATE_HZ}}
        others += [own + single(Fault("control_rate", "", "", "", (), settings)) for own in others]
    return list({repr(own.faults): own for own in (*close, *others)}.values())


def _shows(trial: Case, fault: Fault) -> bool:
    if trial.is_sound or trial.assessment is None:
        return trial.is_sound
    own = lossy_fault([Remainder(trial.assessment)])
    return own is not None and own.kind == fault.kind


def partly_right(
    bench: Bench, tried: Sequence[Explanation], searched: list[Case]
) -> Verdict | None:
    """Of those that were replayed, the one that leaves next to nothing of the error."""
    probe = min(searched, key=lambda case: case.result.steps)
    options = [own for own in tried if 0 < len(own.kinds) <= _MOST_KINDS]
    left = [
        _error_share(bench.trial(probe.entry, own)) * _KIND_FACTOR ** len(own.kinds)
        for own in options
    ]
    for index in np.argsort(left)[:1]:
        trials = [bench.trial(case.entry, options[index]) for case in searched]
        if all(map(_is_borne_out, searched, trials)):
            return Verdict(options[index], searched, trials, searched, is_partial=True)
    return None


def _is_borne_out(declared: Case, corrected: Case) -> bool:
    after = _error_share(corrected)
    return after < _OF_MOTION and _FALLS * after < _error_share(declared)


def _error_share(case: Case) -> float:
    """Of a step's motion, in position or in rotation. Another engine's steps cannot tell."""
    steps = case.assessment.steps if case.assessment else None
    if steps is None or not steps.fidelity.has_our_dynamics:
        return np.inf
    each = [errors_and_motions([case], kind) for kind in ("eef_position_mm", "eef_rotation_deg")]
    typical = np.array([np.median(own, axis=1) if own.size else (0, 0) for own in each])
    error, moved = np.array([1.0, 2.0]) @ typical  # a degree moves a gripper by some 2 mm
    return float(error / moved) if moved else np.inf
