"""Recordings of which only every second or third row was kept."""

import numpy as np

from replay.diagnosis.explanation import Explanation, Fault
from replay.diagnosis.hypotheses.base import CONVERT_AGAIN, Hypothesis
from replay.diagnosis.search_episode import SearchEpisode
from replay.diagnosis.steps import MOST_SPANNED, StepErrors

_TRIED_ROWS, _STILL_RAD = 10, 1e-3
_BETTER = 0.6  # of the error that one action leaves, and of the motion


class Subsampled(Hypothesis):
    kind = "control_rate"

    def loss(self, episode: SearchEpisode) -> Fault | None:
        setup = episode.decoded.setup
        usual_hz, is_usual = setup.usual_rate_hz, setup.rate_hz == setup.usual_rate_hz
        if StepErrors.of(episode.trial) is None:
            return None
        period_s = episode.period_s
        stride = round((period_s or 0) * setup.rate_hz)
        if period_s is None:
            stride = _stride_by_targets(episode)
        elif (states := episode.decoded.states) is not None and is_usual:
            stride = max(stride, round(np.median(np.diff(states[:, 0])) * usual_hz))
        # With a true rate that is stated, the recorder may just have been slow.
        if stride < 2:
            at_usual = Fault(self.kind, "", "", settings={"recorder": {"rate_hz": usual_hz}})
            episode = episode if is_usual else episode.after(Explanation((at_usual,)))
            stride = _stride_by_actions(episode, period_s and round(period_s * usual_hz))
        else:
            usual_hz = setup.rate_hz
        if not 2 <= stride <= MOST_SPANNED:
            return None
        description = (
            f"Only one row in {stride} was kept, so the data is at {usual_hz / stride:.4g} Hz and "
            f"its actions are for {usual_hz:.4g}"
        )
        return Fault(self.kind, "", description, remedy=CONVERT_AGAIN)


def _stride_by_targets(episode: SearchEpisode) -> int:
    """Return n if each action goes an nth of the way to the next logged drive target, or else 0."""
    targets, actions = episode.log.commands, episode.decoded.actions
    if targets is None or targets.shape[1] != actions.shape[1]:
        return 0
    moved = np.diff(targets, axis=0)
    is_fast = np.abs(moved) > np.abs(moved).max(axis=0) / 4 + _STILL_RAD
    shares = (actions[: len(moved)] - targets[:-1])[is_fast] / moved[is_fast]
    if not len(shares):
        return 0
    strides = [n for n in range(2, MOST_SPANNED + 1) if np.mean(np.abs(n * shares - 1) < 0.2) > 0.5]
    return strides[0] if strides else 0


def _stride_by_actions(episode: SearchEpisode, measured: float | None) -> int:
    """Return the number of actions that clearly leads best from one row to the next, or else 0."""
    steps = StepErrors.of(episode.trial)
    if steps is None or measured == 1:
        return 0
    if not len(rows := steps.fastest(steps.is_telling, _TRIED_ROWS)):
        return 0
    errors_mm = np.median([steps.errors_by_action_count(row) for row in rows], axis=0)
    stride = int(min(measured or errors_mm.argmin(), MOST_SPANNED))
    # Where the speeds show the stride, it is enough that the actions lead towards the next row.
    most_mm = errors_mm[0] if measured else _BETTER * errors_mm[:2].min()
    return stride if errors_mm[stride] < most_mm else 0
