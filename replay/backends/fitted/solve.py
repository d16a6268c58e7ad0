"""Fit a kinematic chain to logged joints and tool poses, robustly against a few faulty rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replay.backends.fitted.chain import Chain
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.poses import Poses

EXACT_M = 1e-4  # a fit with a smaller median residual counts as exact
ROUGHEST_M = 0.005  # a fit with a larger median residual is rejected
_MAX_ROWS = 240
_BLOCK_ROWS = 5
_ITERATIONS = 60
_GOOD_START_M = 1e-3  # no further start is tried below this median residual
_FLOAT32_ERROR_M = 2e-7
_MAX_LAG_ROWS = 0.3  # a lag of a whole row is a fault, and must not be fitted away
_PRIOR_STD = 0.5  # in metres or radians, for a parameter that no row constrains
_MIN_SWING_RAD = 0.02
_MIN_DIRECTIONS = 3
_MIN_TRAVEL_M = 0.05


class Rows(NamedTuple):
    """One arm's logged joints and tool poses, from one or more episodes."""

    inputs: Floats  # the joints, and then the lift
    poses: Poses
    episode: Ints
    speeds: Floats  # the inputs' change per row

    @classmethod
    def joined(cls, episodes: Sequence[tuple[Floats, Poses]]) -> "Rows":
        inputs, poses = zip(*episodes, strict=True)
        numbers = np.concatenate([np.full(len(values), i) for i, values in enumerate(inputs)])
        speeds = np.vstack([np.gradient(values, axis=0) for values in inputs])
        poses_joined = Poses(*map(np.vstack, zip(*poses, strict=True)))
        return cls(np.vstack(inputs), poses_joined, numbers, speeds)

    def where(self, rows: Flags | Ints) -> "Rows":
        poses = Poses(*(values[rows] for values in self.poses))
        return Rows(self.inputs[rows], poses, self.episode[rows], self.speeds[rows])

    def inputs_at_pose_time(self, chain: Chain) -> Floats:
        """Return the inputs at the moments when the poses were sampled."""
        return self.inputs - chain.lag_rows * self.speeds

    def subsample(self) -> "Rows":
        """Return rows spaced evenly along the joints' path, so that pauses do not dominate."""
        steps = np.linalg.norm(np.diff(self.inputs, axis=0, prepend=self.inputs[:1]), axis=1)
        path = np.cumsum(np.minimum(steps, 0.1))
        return self.where(np.unique(np.searchsorted(path, np.linspace(0, path[-1], _MAX_ROWS))))

    def misses_m(self, chain: Chain) -> Floats:
        """Return the norm of each row's residual."""
        return np.linalg.norm(chain.misses_m(self.inputs_at_pose_time(chain), self.poses), axis=1)


def moves_enough(rows: Rows) -> bool:
    """Return whether the motion is varied enough for a fit to mean something.

    Along only one or two directions in joint space, some chain fits almost any poses.
    """
    joints = rows.inputs[:, :-1]
    swings_rad = np.linalg.svd(joints - joints.mean(axis=0), compute_uv=False) / np.sqrt(
        len(joints)
    )
    travels = np.ptp(rows.poses.position_m, axis=0).max() > _MIN_TRAVEL_M
    is_varied = (swings_rad > _MIN_SWING_RAD).sum() >= _MIN_DIRECTIONS
    return bool(travels and is_varied and len(joints) >= 6 * joints.shape[1])


def fit_chain(rows: Rows, starts: int = 20) -> Chain:
    """Fit a chain to every other block of rows, and measure its noise on the remaining blocks."""
    is_training = np.arange(len(rows.inputs)) // _BLOCK_ROWS % 2 == 0
    training, held_out = rows.where(is_training).subsample(), rows.where(~is_training).subsample()
    chain = _fit_lag(_fit_from_starts(training, _estimate_axes(rows), starts), training)
    # A wholly faulty episode can bias the fit. Drop one if the rest then fit ten times better.
    episodes = np.unique(training.episode)
    if np.median(training.misses_m(chain)) > EXACT_M and len(episodes) > 2:
        residuals_m = [
            np.median(training.where(training.episode == e).misses_m(chain)) for e in episodes
        ]
        for worst in episodes[np.argsort(residuals_m)[::-1][:3]]:
            others = training.where(training.episode != worst)
            refitted = _fit_lag(_refine(chain, others), others)
            if np.median(others.misses_m(refitted)) < np.median(others.misses_m(chain)) / 10:
                chain, training, held_out = (
                    refitted,
                    others,
                    held_out.where(held_out.episode != worst),
                )
                break

    # A lift moves the tool by exactly its own travel, or not at all.
    parameters, length = chain.parameters.copy(), np.linalg.norm(chain.lift_axis)
    parameters[-3] *= 1 / length if length > 0.5 else 0
    chain = replace(chain, parameters=parameters)
    noise_m = float(np.median(held_out.misses_m(chain)))
    jacobian = chain.jacobian(training.inputs).reshape(-1, parameters.size)
    _, singular_values, directions = np.linalg.svd(jacobian, full_matrices=False)
    variances = 1 / ((singular_values / max(noise_m, 10 * _FLOAT32_ERROR_M)) ** 2 + _PRIOR_STD**-2)
    ranges = tuple((float(column.min()), float(column.max())) for column in rows.inputs.T)
    covariance = directions.T * variances @ directions
    return replace(chain, covariance=covariance, noise_m=noise_m, seen=ranges)


def _fit_lag(chain: Chain, rows: Rows) -> Chain:
    """Fit the delay between the sampling of poses and of joints, which is 2 ms in robosuite."""
    for _ in range(3):
        inputs = rows.inputs_at_pose_time(chain)
        residuals_m = chain.misses_m(inputs, rows.poses)
        motion_m = chain.misses_m(inputs + rows.speeds, rows.poses) - residuals_m
        squares = np.sum(motion_m**2, axis=1)
        is_fast = squares > np.median(squares)
        if not is_fast.any():
            break
        step = np.median(np.sum(residuals_m * motion_m, axis=1)[is_fast] / squares[is_fast])
        lagged = replace(
            chain, lag_rows=float(np.clip(chain.lag_rows + step, -_MAX_LAG_ROWS, _MAX_LAG_ROWS))
        )
        if abs(lagged.lag_rows - chain.lag_rows) < 1e-3:
            break
        chain = _refine(lagged, rows, iterations=15)
    return chain


def _estimate_axes(rows: Rows) -> Floats:
    """Estimate each joint's mean axis from the tool's rotation between consecutive rows."""
    wxyz, is_step = rows.poses.rotation_wxyz, np.diff(rows.episode) == 0
    rotations_rad = quaternions.turn_between_rad(wxyz[:-1], wxyz[1:])[is_step]
    steps_rad = np.diff(rows.inputs[:, :-1], axis=0)[is_step]
    axes = np.linalg.lstsq(steps_rad, rotations_rad, rcond=1e-3)[0] + (0, 0, 1e-6)
    return np.array(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def _fit_from_starts(rows: Rows, axes: Floats, starts: int) -> Chain:
    """Return the best fit from up to `starts` initial guesses, each a perturbation of `axes`."""
    middle = np.linalg.norm(rows.inputs - rows.inputs.mean(axis=0), axis=1).argmin()
    tool_m, random = rows.poses.position_m[middle], np.random.default_rng(0)
    half = rows.where(np.arange(0, len(rows.inputs), 2))
    fits = []
    for start in range(starts):
        guess = axes + min(start, 3) / 3 * random.normal(size=axes.shape)
        parameters = np.vstack([guess, *[tool_m] * len(axes), (0, 0, 0), tool_m, (0, 0, 0)])
        chain = Chain(parameters, rows.inputs[middle], rows.poses.rotation_wxyz[middle])
        # Fit the rotations first. They depend only on the axes, and have fewer local minima.
        chain = _refine(_refine(chain, half, slice(3, 6), 15), half, iterations=25)
        fits.append((float(np.median(half.misses_m(chain))), start, chain))
        best_m, _, best = min(fits)
        is_found_again = sum(median_m < 1.2 * best_m for median_m, *_ in fits) >= 3
        if best_m < _GOOD_START_M or (is_found_again and best_m < ROUGHEST_M):
            break
    return _refine(best, rows)


def _refine(
    chain: Chain, rows: Rows, components: slice = slice(None), iterations: int = _ITERATIONS
) -> Chain:
    """Improve the chain by Levenberg-Marquardt steps, under a Cauchy loss on each row's residual.

    The loss's scale follows the median residual at every step. `scipy.optimize.least_squares` keeps
    its scale fixed, so it has to be restarted as the fit improves, and takes twice as long.
    """
    damping = 1e-3
    for _ in range(iterations):
        residuals_m = chain.misses_m(rows.inputs_at_pose_time(chain), rows.poses)[:, components]
        norms_m = np.linalg.norm(residuals_m, axis=1)
        scale_m = 3 * np.median(norms_m) + _FLOAT32_ERROR_M
        cost = np.log1p((norms_m / scale_m) ** 2).sum()
        weights = (1 + (norms_m[:, None] / scale_m) ** 2) ** -0.5
        jacobian = (
            chain.jacobian(rows.inputs_at_pose_time(chain))[:, components] * weights[..., None]
        )
        jacobian = jacobian.reshape(-1, chain.parameters.size)
        normal, gradient = jacobian.T @ jacobian, jacobian.T @ (weights * residuals_m).ravel()
        for _ in range(10):
            step = np.linalg.solve(normal + damping * np.eye(len(gradient)), gradient)
            trial = replace(chain, parameters=chain.parameters - step.reshape(-1, 3))
            norms_m = np.linalg.norm(
                trial.misses_m(rows.inputs_at_pose_time(chain), rows.poses)[:, components], axis=1
            )
            if (reduction := cost - np.log1p((norms_m / scale_m) ** 2).sum()) > 0:
                chain, damping = trial, max(damping / 10, 1e-11)
                break
            damping *= 10
        if reduction < 1e-3 * cost:
            break
    return chain
