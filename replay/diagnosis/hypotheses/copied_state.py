"""Actions that were made from the logged states, and are not the commands that were played."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from replay.core.arrays import Floats
from replay.core.copies import copied_row
from replay.diagnosis.explanation import ACTIONS, Fault
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.search_episode import SearchEpisode

_MOVING_SHARE, _COPIED_SHARE = 0.05, 0.7
_ROWS = {0.0: "of their own row", 1.0: "of the next row"}
_REMEDY = (
    "Convert the source again with the commands that were recorded. A policy that is trained on "
    "these learns the path that the robot took, so it will lag, and grip too weakly."
)


class CopiedState(Hypothesis):
    kind = "copied_state"

    def loss(self, episode: SearchEpisode) -> Fault | None:
        pairs = list(_actions_and_states(episode))
        for is_summed in (False, True):
            rows = Counter(
                copied_row(
                    np.cumsum(asked) if is_summed else asked,
                    state,
                    episode.decoded.setup.rate_hz,
                    keeps_sign=not episode.decoded.model_free.commands,
                )
                for asked, state in pairs
            )
            for row, count in rows.most_common(1):
                if row is not None and count > _COPIED_SHARE * len(pairs):
                    which = (
                        f"copies of the state {_ROWS.get(round(2 * row) / 2, f'{row:g} rows on')}"
                    )
                    what = "the differences between logged states" if is_summed else which
                    return Fault(self.kind, ACTIONS, f"{what}, and not commands", remedy=_REMEDY)
        return None


def _actions_and_states(episode: SearchEpisode) -> Iterator[tuple[Floats, Floats]]:
    """Yield each number of the actions beside the state that it moves, where that moves much."""
    for asked, state in _tables(episode):
        rows, spans = min(len(asked), len(state)), np.ptp(np.nan_to_num(state), axis=0)
        for index in np.flatnonzero(spans > _MOVING_SHARE * max(spans.max(), 0.1)):
            yield asked[:rows, index], state[:rows, index]


def _tables(episode: SearchEpisode) -> Iterator[tuple[Floats, Floats]]:
    decoded = episode.decoded
    commands, signals = decoded.model_free.commands, [p.signal for p in decoded.model_free.paths]
    poses = [signal.values for signal in signals if signal.quantity.is_pose]
    if commands and not poses:  # beside poses, logged joints may well be the drives' targets
        for signal in signals:
            joints = signal.quantity.model_copy(update={"kind": "joints"})
            yield from [(commands[joints].values, signal.values)] if joints in commands else ()
    elif not commands and episode.trial.assessment:  # deltas of each tool's position
        tools = [v for c, v in episode.log.measurements.items() if c.kind == "eef_position_mm"]
        width = decoded.actions.shape[1] // len(tools)
        for index, tool in enumerate(poses if len(poses) == len(tools) else tools):
            yield decoded.actions[:, width * index :][:, :3], tool
