"""The estimator of lag and gain, on signals whose lag and gain are known in closed form."""

from functools import partial

import numpy as np
import pytest

from replay.checks.lag import delayed, fit_lag_and_gain

ROWS = np.arange(200.0)


def signal(rows):
    return np.column_stack([np.sin(rows / 15), np.cos(rows / 23)])


def fit(measured, **candidates):
    def residual(expected, measured):
        return np.linalg.norm(expected - measured, axis=1)

    return fit_lag_and_gain(partial(delayed, signal(ROWS)), measured, residual, **candidates)


@pytest.mark.parametrize(("lag_rows", "gain"), [(0, 1), (3, 1), (-1.5, 0.9), (0.25, 1.1)])
def test_both_are_found_on_a_grid(lag_rows, gain):
    candidates = {"lags_rows": np.arange(-16, 17) / 4, "gains": (0.9, 1, 1.1)}
    best = fit(gain * signal(ROWS - lag_rows), **candidates).best()
    assert (best.lag_rows, best.gain) == (lag_rows, gain)
    assert best.misfit < 1e-3


def test_least_squares_gives_any_gain_but_a_negative_one():
    best = fit(0.37 * signal(ROWS - 2), lags_rows=range(5), gains=None).best()
    assert (best.lag_rows, best.gain) == (2, pytest.approx(0.37, abs=1e-3))
    assert fit(-signal(ROWS), gains=None).best().gain == 0


def test_the_search_can_be_narrowed_to_some_rows_or_some_candidates():
    result = fit(signal(np.where(ROWS < 150, ROWS, ROWS - 2)), lags_rows=range(4))
    assert result.best().lag_rows == 0
    assert result.best(rows=slice(150, None)).lag_rows == 2
    assert result.best(among=result.lags_rows > 0).lag_rows == 1


def test_a_delay_holds_the_ends():
    values = np.array([[0.0], [1], [3]])
    assert delayed(values, 1).ravel().tolist() == [0, 0, 1]
    assert delayed(values, -0.5).ravel().tolist() == [0.5, 2, 3]
