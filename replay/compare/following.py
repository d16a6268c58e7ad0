"""Whether a state follows its commands, for a servo of which nothing is known."""

from typing import NamedTuple

import numpy as np

from replay.arrays import Floats
from replay.compare.finding import Finding

_LONGEST_LAG_S = 0.6
_FEWEST_MOVING_ROWS = 8
_CLEARLY_BETTER = 0.7
_OPPOSED, _ALIGNED = -0.5, 0.3  # correlations


class Scale(NamedTuple):
    """In a quantity's own unit."""

    motion: float  # less than this is standing still
    sag: float  # a sound servo can stay this far from its target, under load
    unit: str


JOINT, LIFT = Scale(0.03, 0.15, "rad"), Scale(0.005, 0.01, "m")
TOOL, TWIST = Scale(0.01, 0.05, "m"), Scale(0.02, 0.05, "m/s or rad/s")


class Following(NamedTuple):
    lag_steps: int | None  # None if it moves too little to tell
    finding: Finding | None


def following(
    name: str, commands: Floats, states: Floats, scale: Scale, rate_hz: float, is_delta: bool
) -> Following:
    """`commands[t]` is taken at `states[t]`, so the least lag of a sound log is one step."""
    rows = min(len(commands), len(states))
    commands, states = commands[:rows], states[:rows]
    moves = np.maximum(commands.std(axis=0), states.std(axis=0)) > scale.motion
    speeds = np.abs(np.diff(states, axis=0)).max(axis=1, initial=0)
    active = np.flatnonzero(speeds > max(scale.motion / 30, np.quantile(speeds, 0.5)) / 2)
    lags = range(-2, min(max(round(_LONGEST_LAG_S * rate_hz), 3), rows // 3) + 1)

    def misses(lag: int) -> Floats:
        return states - commands[np.clip(np.arange(rows) - lag, 0, rows - 1)]

    lag, shows_timing = 1, moves.any() and len(active) >= _FEWEST_MOVING_ROWS and not is_delta
    if shows_timing:
        # About each column's own median, since a sag is no lag.
        around = {k: misses(k) - np.median(misses(k), axis=0) for k in lags}
        misfits = {k: np.abs(own[active][:, moves]).mean() for k, own in around.items()}
        lag = min(misfits, key=misfits.__getitem__)

    def fails(how: str, row: int = 0) -> Following:
        return Following(None, Finding(row, f"The log does not follow the actions: {name} {how}."))

    off = np.abs(misses(lag))
    for column in range(states.shape[1]):
        which = f"in its column {column} " * (states.shape[1] > 1)
        asked, made = commands[:, column], states[:, column]
        bar = max(scale.sag, 0.5 * min(asked.std(), made.std()))
        is_in_use = np.abs(asked) + np.abs(made) > scale.motion if scale is TWIST else slice(None)
        if (own := off[is_in_use, column]).size and np.median(own) > bar:
            first = int(np.argmax(off[:, column] > bar))
            return fails(
                f"{which}stays {np.median(own):.3g} {scale.unit} from them (median)", first
            )
        if is_delta:
            asked, made = (asked - made)[:-1], np.diff(made)
        is_telling = moves[column] and asked.std() > 0 < made.std()
        if is_telling and np.corrcoef(asked, made)[0, 1] < (_ALIGNED if is_delta else _OPPOSED):
            return fails(f"{which}does not move the way that they ask")
    if lag < 1 and misfits[lag] < _CLEARLY_BETTER * min(m for k, m in misfits.items() if k >= 1):
        return fails("is where they ask before they ask it", int(active[0]))
    return Following(max(lag, 1) if moves.any() else None, None)
