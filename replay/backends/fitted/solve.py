"""Fitting a chain to some rows, so that a few faulty ones do not bend it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replay.backends.fitted.chain import Chain
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.poses import Poses

EXACT_M, ROUGHEST_M = 1e-4, 0.005  # median misses
_MOST_ROWS, _BLOCK_ROWS = 240, 5
_ITERATIONS = 60
_GOOD_START_M = 1e-3
_FLOAT32_M = 2e-7
_LAG_ROWS = 0.3  # at most: a whole row is a fault
_PRIOR = 0.5  # metres or radians: how little is known of a parameter that no row shows
_LEAST_SWING_RAD, _FEWEST_DIRECTIONS, _LEAST_TRAVEL_M = 0.02, 3, 0.05


class Rows(NamedTuple):
    inputs: Floats  # the joints, and then the lift
    poses: Poses
    episode: Ints
    speeds: Floats  # of the inputs, in a row

    @classmethod
    def joined(cls, episodes: Sequence[tuple[Floats, Poses]]) -> "Rows":
        inputs, poses = zip(*episodes, strict=True)
        numbers = np.concatenate([np.full(len(own), i) for i, own in enumerate(inputs)])
        speeds = np.vstack([np.gradient(own, axis=0) for own in inputs])
        poses_joined = Poses(*map(np.vstack, zip(*poses, strict=True)))
        return cls(np.vstack(inputs), poses_joined, numbers, speeds)

    def where(self, rows: Flags | Ints) -> "Rows":
        poses = Poses(*(values[rows] for values in self.poses))
        return Rows(self.inputs[rows], poses, self.episode[rows], self.speeds[rows])

    def sampled(self, chain: Chain) -> Floats:
        """The inputs when the poses were taken."""
        return self.inputs - chain.lag_rows * self.speeds

    def spread(self) -> "Rows":
        """Evenly along the joints' path, so that rest does not outweigh motion."""
        steps = np.linalg.norm(np.diff(self.inputs, axis=0, prepend=self.inputs[:1]), axis=1)
        path = np.cumsum(np.minimum(steps, 0.1))
        return self.where(np.unique(np.searchsorted(path, np.linspace(0, path[-1], _MOST_ROWS))))

    def misses_m(self, chain: Chain) -> Floats:
        return np.linalg.norm(chain.misses_m(self.sampled(chain), self.poses), axis=1)


def moves_enough(rows: Rows) -> bool:
    """Along one or two curves in joint space, a chain can be bent to nearly any poses."""
    joints = rows.inputs[:, :-1]
    swings_rad = np.linalg.svd(joints - joints.mean(axis=0), compute_uv=False) / np.sqrt(
        len(joints)
    )
    travels = np.ptp(rows.poses.position_m, axis=0).max() > _LEAST_TRAVEL_M
    is_varied = (swings_rad > _LEAST_SWING_RAD).sum() >= _FEWEST_DIRECTIONS
    return bool(travels and is_varied and len(joints) >= 6 * joints.shape[1])


def fit_chain(rows: Rows, starts: int = 20) -> Chain:
    """On every other block of rows. The blocks between give its noise."""
    is_seen = np.arange(len(rows.inputs)) // _BLOCK_ROWS % 2 == 0
    seen, unseen = rows.where(is_seen).spread(), rows.where(~is_seen).spread()
    chain = _with_lag(_best_start(seen, _first_axes(rows), starts), seen)
    # A whole faulty episode can be half absorbed. Without it, the others become exact.
    episodes = np.unique(seen.episode)
    if np.median(seen.misses_m(chain)) > EXACT_M and len(episodes) > 2:
        misses_m = [np.median(seen.where(seen.episode == e).misses_m(chain)) for e in episodes]
        for worst in episodes[np.argsort(misses_m)[::-1][:3]]:
            others = seen.where(seen.episode != worst)
            without = _with_lag(_refined(chain, others), others)
            if np.median(others.misses_m(without)) < np.median(others.misses_m(chain)) / 10:
                chain, seen, unseen = without, others, unseen.where(unseen.episode != worst)
                break

    # A lift moves the tool by its own height, or not at all.
    parameters, length = chain.parameters.copy(), np.linalg.norm(chain.lift_axis)
    parameters[-3] *= 1 / length if length > 0.5 else 0
    chain = replace(chain, parameters=parameters)
    noise_m = float(np.median(unseen.misses_m(chain)))
    jacobian = chain.jacobian(seen.inputs).reshape(-1, parameters.size)
    _, strengths, directions = np.linalg.svd(jacobian, full_matrices=False)
    variances = 1 / ((strengths / max(noise_m, 10 * _FLOAT32_M)) ** 2 + _PRIOR**-2)
    ranges = tuple((float(column.min()), float(column.max())) for column in rows.inputs.T)
    covariance = directions.T * variances @ directions
    return replace(chain, covariance=covariance, noise_m=noise_m, seen=ranges)


def _with_lag(chain: Chain, rows: Rows) -> Chain:
    """Recorders read poses and joints at slightly different times: robosuite 2 ms apart."""
    for _ in range(3):
        inputs = rows.sampled(chain)
        misses_m = chain.misses_m(inputs, rows.poses)
        motion_m = chain.misses_m(inputs + rows.speeds, rows.poses) - misses_m
        squares = np.sum(motion_m**2, axis=1)
        fast = squares > np.median(squares)
        if not fast.any():
            break
        step = np.median(np.sum(misses_m * motion_m, axis=1)[fast] / squares[fast])
        lagged = replace(
            chain, lag_rows=float(np.clip(chain.lag_rows + step, -_LAG_ROWS, _LAG_ROWS))
        )
        if abs(lagged.lag_rows - chain.lag_rows) < 1e-3:
            break
        chain = _refined(lagged, rows, iterations=15)
    return chain


def _first_axes(rows: Rows) -> Floats:
    """Each joint's mean axis, from how the tool turns from one row to the next."""
    wxyz, is_step = rows.poses.rotation_wxyz, np.diff(rows.episode) == 0
    turns_rad = quaternions.turn_between_rad(wxyz[:-1], wxyz[1:])[is_step]
    steps_rad = np.diff(rows.inputs[:, :-1], axis=0)[is_step]
    axes = np.linalg.lstsq(steps_rad, turns_rad, rcond=1e-3)[0] + (0, 0, 1e-6)
    return np.array(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def _best_start(rows: Rows, axes: Floats, starts: int) -> Chain:
    middle = np.linalg.norm(rows.inputs - rows.inputs.mean(axis=0), axis=1).argmin()
    tool_m, random = rows.poses.position_m[middle], np.random.default_rng(0)
    few = rows.where(np.arange(0, len(rows.inputs), 2))
    fits = []
    for start in range(starts):
        guess = axes + min(start, 3) / 3 * random.normal(size=axes.shape)
        parameters = np.vstack([guess, *[tool_m] * len(axes), (0, 0, 0), tool_m, (0, 0, 0)])
        chain = Chain(parameters, rows.inputs[middle], rows.poses.rotation_wxyz[middle])
        # Rotations alone first: they depend on the axes only, and have fewer false minima.
        chain = _refined(_refined(chain, few, slice(3, 6), 15), few, iterations=25)
        fits.append((float(np.median(few.misses_m(chain))), start, chain))
        best_m, _, best = min(fits)
        is_found_again = sum(miss_m < 1.2 * best_m for miss_m, *_ in fits) >= 3
        if best_m < _GOOD_START_M or (is_found_again and best_m < ROUGHEST_M):
            break
    return _refined(best, rows)


def _refined(
    chain: Chain, rows: Rows, parts: slice = slice(None), iterations: int = _ITERATIONS
) -> Chain:
    """Levenberg-Marquardt, reweighted at each step by a Cauchy loss at the median miss."""
    damping = 1e-3
    for _ in range(iterations):
        misses_m = chain.misses_m(rows.sampled(chain), rows.poses)[:, parts]
        sizes_m = np.linalg.norm(misses_m, axis=1)
        scale_m = 3 * np.median(sizes_m) + _FLOAT32_M
        cost = np.log1p((sizes_m / scale_m) ** 2).sum()
        weights = (1 + (sizes_m[:, None] / scale_m) ** 2) ** -0.5
        jacobian = chain.jacobian(rows.sampled(chain))[:, parts] * weights[..., None]
        jacobian = jacobian.reshape(-1, chain.parameters.size)
        normal, slope = jacobian.T @ jacobian, jacobian.T @ (weights * misses_m).ravel()
        for _ in range(10):
            step = np.linalg.solve(normal + damping * np.eye(len(slope)), slope)
            trial = replace(chain, parameters=chain.parameters - step.reshape(-1, 3))
            sizes_m = np.linalg.norm(
                trial.misses_m(rows.sampled(chain), rows.poses)[:, parts], axis=1
            )
            if (gain := cost - np.log1p((sizes_m / scale_m) ** 2).sum()) > 0:
                chain, damping = trial, max(damping / 10, 1e-11)
                break
            damping *= 10
        if gain < 1e-3 * cost:
            break
    return chain
