"""Fitting a kinematic chain to joints and poses."""

import numpy as np
import pytest

from replay.backends.fitted.chain import Chain
from replay.backends.fitted.solve import Rows, fit_chain


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_with_a_lift_are_recovered(seed):
    random = np.random.default_rng(seed)
    count = 5 + seed % 3
    parameters = np.vstack([random.normal(size=(count, 3)), random.normal(0, 0.3, (count + 3, 3))])
    parameters[-3] = (0, 0, seed % 2)
    truth = Chain(parameters, np.zeros(count + 1), np.array([1.0, 0, 0, 0]))
    inputs = np.sin(np.outer(np.arange(400), random.uniform(0.01, 0.08, count + 1)))
    chain = fit_chain(Rows.joined([(inputs, truth.poses(inputs))]))
    elsewhere = random.uniform(-2, 2, (50, count + 1))
    assert np.abs(chain.misses_m(elsewhere, truth.poses(elsewhere))).max() < 1e-5


def test_a_joint_that_the_fit_never_saw_move_is_not_judged():
    random = np.random.default_rng(0)
    truth = Chain(random.normal(0, 0.3, (15, 3)), np.zeros(7), np.array([1.0, 0, 0, 0]))
    inputs = np.sin(np.outer(np.arange(300), random.uniform(0.01, 0.08, 7))) * (1, 1, 1, 0, 1, 1, 0)
    chain = fit_chain(Rows.joined([(inputs, truth.poses(inputs))]))
    assert chain.uncertainty_m(inputs).max() < 1e-4
    for unseen in (3, 6):
        assert chain.uncertainty_m(inputs + 0.2 * np.eye(7)[unseen]).min() > 0.005
