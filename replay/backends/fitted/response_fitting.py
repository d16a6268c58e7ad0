"""Fitting the servos of all axes to a sample of episodes, and measuring their noise on it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from replay.backends.fitted.axes import CommandedAxis
from replay.backends.fitted.response_fit import AxisFit, ResponseFit, ServoFit
from replay.backends.fitted.response_replay import replay_axes
from replay.backends.fitted.servo_fitting import NO_STOPS, AxisSample
from replay.conventions.inference.slots import MOST_ROWS
from replay.core.arrays import Floats
from replay.core.copies import copied_row
from replay.core.quantity import Quantity
from replay.core.response import LONGEST_LAG_S, Response, lag_between, unevenness, window_rows
from replay.core.tolerances import Tolerances

EpisodeAxes = Mapping[str, CommandedAxis]
_FEWEST_ROWS = 8
_ROUNDING = 1e-12
_FEWEST_TO_COMPARE = 3  # episodes, for one to stand apart from the others
_ASSUMED_LAG_SPREAD_ROWS = 0.25  # between two episodes, of which either may be the faulty one
_FEWEST_PIECES = 4
_LIKE_GAINS = 4.0
_USUAL_LAG_ROWS, _USUAL_LAG_SPREADS = 0.5, 2.0
_LEAST_ROUGHNESS = 0.02  # of the least motion. Even a smooth simulation has sudden contacts.


def fit_response(sample: Mapping[str, EpisodeAxes], rate_hz: float) -> ResponseFit:
    """Fit a servo to each axis on either half of the sample, whose keys name its episodes."""
    episodes = {
        name: _rows(axes, slice(MOST_ROWS))
        for name, axes in sample.items()
        if axes and len(next(iter(axes.values())).logged) >= _FEWEST_ROWS
    }
    if not episodes:
        return ResponseFit()
    keys = dict.fromkeys(key for axes in episodes.values() for key in axes)
    pieces = {key: [axes[key] for axes in episodes.values() if key in axes] for key in keys}
    spans = {key: _span(each) for key, each in pieces.items()}
    least = {key: each[0].least_motion(spans[key], Tolerances()) for key, each in pieces.items()}
    usual = _usual_episodes(episodes, least, rate_hz)
    halves = [[episodes[name] for name in usual[start::2]] for start in (0, 1)]
    if len(usual) == 1:
        halves = [[part] for part in _split(episodes[usual[0]], 2)]
    fitter = _Fitter(halves, least, rate_hz)
    copies = copied_rows(list(episodes.values()), rate_hz)
    # The mean of two later rows is what a steady delay would ask for, so it is only warned of.
    blended = [key for key, row in copies.items() if row % 1 and not pieces[key][0].is_summed]
    copies = {key: row for key, row in copies.items() if key not in blended}
    fit = ResponseFit(
        axes={
            key: fitter.axis_fit(key, spans[key], copies.get(key))
            for key, each in pieces.items()
            if key in fitter.whole and (not each[0].is_gripper or _is_commanded(each))
        },
        blended=tuple(blended),
        first_half=tuple(usual[::2]),
        is_of_one_episode=len(usual) == 1,
    )
    return _with_noise(fit, episodes, rate_hz) if fit.axes else fit


def _rows(axes: EpisodeAxes, rows: slice) -> EpisodeAxes:
    def cut(axis: CommandedAxis) -> CommandedAxis:
        before = axis.commands[rows.start - 1] if axis.is_summed and rows.start else 0
        return replace(axis, logged=axis.logged[rows], commands=axis.commands[rows] - before)

    return {key: cut(axis) for key, axis in axes.items()}


def _split(axes: EpisodeAxes, count: int) -> list[EpisodeAxes]:
    rows = len(next(iter(axes.values())).logged)
    return [_rows(axes, slice(i * rows // count, (i + 1) * rows // count)) for i in range(count)]


def _span(pieces: Sequence[CommandedAxis]) -> float:
    """Return the range of an axis's state, or that of its commands if the state never changes."""
    logged = np.ptp(np.concatenate([piece.logged for piece in pieces]))
    return float(logged or np.ptp(np.concatenate([piece.commands for piece in pieces])))


def _is_commanded(pieces: Sequence[CommandedAxis]) -> bool:
    return any(np.ptp(piece.commands) > 1e-9 * np.abs(piece.commands).max() for piece in pieces)


def _usual_episodes(
    episodes: Mapping[str, EpisodeAxes], least: Mapping[str, float], rate_hz: float
) -> list[str]:
    """Leave out each episode whose lag or likeness stands apart, so that no fault is fitted."""
    measured = {}
    for name, axes in episodes.items():
        if arms := [axis for axis in axes.values() if not axis.is_gripper]:
            asked = np.column_stack([axis.commands / least[axis.key] for axis in arms])
            made = np.column_stack([axis.logged / least[axis.key] for axis in arms])
            reach = round(LONGEST_LAG_S * rate_hz)
            measured[name] = lag_between(asked, made, window_rows(rate_hz), reach)
    if len(measured) < _FEWEST_TO_COMPARE:
        return list(episodes)
    lags, correlations = np.array(list(measured.values())).T
    apart_rows = np.abs(lags - np.median(lags))
    is_usual = apart_rows <= max(_USUAL_LAG_ROWS, _USUAL_LAG_SPREADS * np.median(apart_rows))
    is_usual &= 1 - correlations <= 0.1 + 2 * np.median(1 - correlations)
    return [name for name, keep in zip(measured, is_usual, strict=True) if keep] or list(episodes)


def copied_rows(sample: Sequence[EpisodeAxes], rate_hz: float) -> dict[str, float]:
    """Return the row that each copied axis is taken from. A part is a copy whole or not at all."""
    axes = [axis for episode in sample for axis in episode.values()]
    votes: dict[Quantity, Counter[float | None]] = defaultdict(Counter)
    for axis in axes:
        if np.count_nonzero(np.abs(np.diff(axis.commands)) > _ROUNDING) > 2:
            votes[axis.quantity][copied_row(axis.commands, axis.logged, rate_hz)] += 1
    winners = {part: counts.most_common(1)[0][0] for part, counts in votes.items()}
    return {axis.key: row for axis in axes if (row := winners.get(axis.quantity)) is not None}


class _Fitter:
    """Fits each axis on each half. One that shows no dynamics there gets those of the others."""

    def __init__(
        self, halves: Sequence[Sequence[EpisodeAxes]], least: Mapping[str, float], rate_hz: float
    ) -> None:
        def samples(episodes: Sequence[EpisodeAxes]) -> dict[str, AxisSample]:
            pieces = {key: [axes[key] for axes in episodes if key in axes] for key in least}
            return {k: AxisSample(each, least[k], rate_hz) for k, each in pieces.items() if each}

        self.whole = samples([axes for half in halves for axes in half])
        self._axes = {key: axis for half in halves for axes in half for key, axis in axes.items()}
        self._halves = [self.whole | samples(half) for half in halves]
        # Units and stops are facts of the robot that one half alone may not show.
        self._own_gains = {key: sample.own_gain() for key, sample in self.whole.items()}
        self._stops = {
            key: NO_STOPS if self._own_gains[key] else sample.stops()
            for key, sample in self.whole.items()
        }
        self._servos: dict[tuple[int, str], ServoFit | None] = {}

    def _own_servo(self, half: int, key: str) -> ServoFit | None:
        if (half, key) not in self._servos:
            sample, own_gain = self._halves[half][key], self._own_gains[key]
            gain, top_speed = own_gain or sample.gain(), self.whole[key].top_speed
            servo = sample.servo(gain, self._stops[key], bool(own_gain), top_speed)
            if servo and not own_gain:
                servo = servo.model_copy(update={"gain": sample.gain(servo)})
            self._servos[half, key] = servo
        return self._servos[half, key]

    def _typical_servo(self, half: int, key: str) -> ServoFit:
        """Return the servo with the median lag in the axis's part, or else among the arms."""
        own = self._axes[key]
        alike = [k for k, axis in self._axes.items() if axis.quantity == own.quantity]
        arms = [k for k, axis in self._axes.items() if not axis.is_gripper]
        arms = [k for k in arms if self._axes[k].is_summed == own.is_summed]
        for keys, source in ((alike, half), (arms, half), (arms, 1 - half)):
            if servos := [servo for k in keys if (servo := self._own_servo(source, k))]:
                servos.sort(key=lambda servo: servo.delay_rows + servo.lag_rows)
                gain = median(servo.gain for servo in servos) if own.is_summed else 1.0
                unitless = {"gain": self._own_gains[key] or gain, "deadband": 0, "top_speed": None}
                return servos[len(servos) // 2].model_copy(update=unitless)
        return ServoFit(gain=self._own_gains[key] or 1.0)

    def _servo(self, half: int, key: str) -> ServoFit:
        """Return the axis's own servo. The deltas of one part are all covered by a like share."""
        own, axis = self._own_servo(half, key), self._axes[key]
        if own is not None and (axis.is_gripper or not axis.is_summed):
            return own
        typical = self._typical_servo(half, key)
        is_alike = own is not None and 1 / _LIKE_GAINS < own.gain / typical.gain < _LIKE_GAINS
        return own if own is not None and is_alike else typical

    def axis_fit(self, key: str, span: float, copied_row: float | None) -> AxisFit:
        if copied_row is not None:
            servo = ServoFit(delay_rows=max(copied_row, 0))
            gain = self._own_gains[key] or self.whole[key].gain(servo)
            servos, (low, high) = [servo.model_copy(update={"gain": gain})] * 2, NO_STOPS
        else:
            servos = [self._servo(half, key) for half in (0, 1)]
            low, high = self._stops[key]
        is_free = bool(self._own_gains[key])
        samples = [self.whole[key] if is_free else half[key] for half in self._halves]
        return AxisFit(
            servos=tuple(
                servo.model_copy(update={"offset": sample.offset(servo, (low, high), is_free)})
                for servo, sample in zip(servos, samples, strict=True)
            ),
            span=span,
            low_stop=low if np.isfinite(low) else None,
            high_stop=high if np.isfinite(high) else None,
            is_seen_to_follow=any(self._servos.get((half, key)) for half in (0, 1)),
            has_own_unit=is_free,
            copied_row=copied_row,
        )


def _with_noise(
    fit: ResponseFit, episodes: Mapping[str, EpisodeAxes], rate_hz: float
) -> ResponseFit:
    """Add how far a usual episode is from the servos that were fitted without it."""

    def replayed(current: ResponseFit) -> list[tuple[list[str], Response]]:
        pairs = (
            (
                [key for key in axes if key in current.axes],
                replay_axes(current, axes, name, rate_hz),
            )
            for name, axes in episodes.items()
        )
        return [(keys, response) for keys, response in pairs if response]

    responses, axes = replayed(fit), {}
    for key, axis in fit.axes.items():
        columns = [(keys.index(key), response) for keys, response in responses if key in keys]
        errors = [response.logged[:, i] - response.open_loop[:, i] for i, response in columns]
        least = _LEAST_ROUGHNESS * columns[0][1].axes[columns[0][0]].least_motion
        of_state = max(_roughness([response.logged[:, i] for i, response in columns]), least)
        roughness = of_state, max(_roughness([r.targets[:, i] for i, r in columns]), of_state)
        usual_error = median(float(np.quantile(np.abs(e - np.median(e)), 0.99)) for e in errors)
        axes[key] = axis.model_copy(update={"usual_error": usual_error, "roughness": roughness})
    fit = fit.model_copy(update={"axes": axes})
    responses = replayed(fit)
    noise = {
        "lag_spread_rows": _lag_spread_rows([response for _, response in responses]),
        "usual_skip": _usual_skip([response for _, response in responses]),
    }
    return fit.model_copy(update=noise)


def _roughness(paths: Sequence[Floats]) -> float:
    """Return the typical unevenness of the fastest fifth of the steps."""
    extra, expected = (np.abs(np.concatenate(v)) for v in zip(*map(unevenness, paths), strict=True))
    fastest = extra[expected >= np.quantile(expected, 0.8)]
    # The few largest may be lost rows themselves.
    return float(np.sqrt(np.mean(np.minimum(fastest, np.quantile(fastest, 0.98)) ** 2)))


def _lag_spread_rows(responses: Sequence[Response]) -> float | None:
    lags = np.array([lag for response in responses for _, lag in response.extra_lags_rows()])
    if len(responses) < 2:
        return None
    if len(responses) < _FEWEST_TO_COMPARE or not len(lags):
        return _ASSUMED_LAG_SPREAD_ROWS
    return float(np.median(np.abs(lags)))


def _usual_skip(responses: Sequence[Response]) -> float:
    """Return the median of the clearest skip in each episode, or in each piece of a few."""
    count, clearest = -(-_FEWEST_PIECES // len(responses)), []
    for response in responses:
        rows, clearness = response.skips()
        pieces = rows * count // len(response.logged)
        clearest += [float(clearness[pieces == piece].max(initial=0)) for piece in range(count)]
    return median(clearest)
