"""The scale of the actions, read off a replay of an arm whose speeds are not logged.

Commands that are solved one step at a time need those speeds, and give only a rough scale.
"""

import numpy as np

from replay.checks.lag import fit_lag_and_gain
from replay.checks.unseen_contacts import FreeMotion, length_mm
from replay.conventions.corrections import Rescale
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, single
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.affine import rounded

_APPROACH_STEPS = 20
_LEFT_SHARE = 0.25  # of a typical step's error, once the scale is taken out
_ROUND_SHARE = 0.004


def measured_scale(episode: SearchEpisode) -> list[Explanation]:
    """Return one scale for all six axes, if it accounts for the errors of the first approach."""
    assessment, columns = episode.trial.assessment, episode.convention.columns
    if assessment is None or assessment.one_step is None or episode.corrected_by.faults:
        return []
    arms = assessment.checked.episode.inputs.arms_alone
    if len(arms) != 1 or arms[0].has_speeds or not arms[0].delta_actions:
        return []
    free = FreeMotion(arms[0], assessment.one_step)
    rows = np.flatnonzero(free.is_telling & ~free.is_holding)[:_APPROACH_STEPS]
    if not len(rows):
        return []
    predicted, logged = free.predicted_moves[rows], free.logged_moves[rows]
    fit = fit_lag_and_gain(lambda _: predicted, logged, lambda a, b: length_mm(a - b), gains=None)
    gain, before_mm = float(fit.gains[0]), np.median(length_mm(logged - predicted))
    if not gain > 0 or np.median(fit.residuals[0]) > _LEFT_SHARE * before_mm:
        return []
    is_round = abs(rounded(1 / gain, 2) * gain - 1) < _ROUND_SHARE
    factor = rounded(1 / gain, 2 if is_round else 3)
    names = columns.action_parts[:2] or (f"{columns.actions}[0:6]",)
    correction = Rescale(columns=names, scale=rounded(1 / factor, 9))
    description = f"{factor:.4g} times what they should be"
    return [single(Fault("scale", ACTIONS, description, "rescaled", (correction,), is_fitted=True))]
