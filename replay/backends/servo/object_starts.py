"""Estimating where a task's unlogged objects started, from how the arms grasp and carry them."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.environment import Task
from replay.backends.servo.log import ServoLog
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.core.arrays import Floats
from replay.core.channels import Channel, Errors
from replay.core.placement import Placement

_HELD_OPEN, _RESTING = 0.1, 0.15  # shares of the gripper's travel, and of that in a second
_OUTSIDE_M = 0.05  # how far from an object's usual starts its grasp may be
_TOUCH_MM, _BEFORE_S, _AFTER_S = 0.02, 0.2, 0.5
_SPREAD_M, _EXACT_M, _MOST_TRIES = 0.012, 1e-3, 18
_FOLLOWED = 10  # of the starts that fit the first touch, which are played on to the grasp
_FITS_M = 2e-4  # the usual error with an object in its right place


class Grasp(NamedTuple):
    arm: str
    row: int
    xy_m: Floats
    touch_row: int  # on which the arm first leaves a replay without objects


def first_grasps(log: ServoLog, setup: ServoSetup, errors: Errors) -> Iterator[Grasp]:
    """Yield where each gripper first stays wider than its command, at the height of the table.

    `errors` are those of a replay without objects.
    """
    environment = setup.environment
    for arm in log.measured_arms:
        if Channel("gripper_mm", arm) not in log.measurements:
            continue
        closed, opened = next(iter(environment.arms[arm].fingers.values()))
        finger = log.states.layout.qpos_of(log.states.layout.joint_groups[f"{arm}_gripper"])[0]
        opening = (log.states.qpos[:, finger] - closed) / (opened - closed)
        command = log.commands[:, environment.action_slices()[arm].stop - 1].clip(0, 1)
        is_held = (opening > command + _HELD_OPEN) & (
            np.abs(np.gradient(opening)) * setup.rate_hz < _RESTING
        )
        grasp_m = log.states.position_m(f"{arm}_grasp")
        is_held &= grasp_m[:, 2] < (environment.unlogged_below_m or np.inf)
        if is_held.any():
            row, has_left = int(is_held.argmax()), errors[Channel("gripper_mm", arm)] > _TOUCH_MM
            yield Grasp(arm, row, grasp_m[row, :2], min(int(has_left.argmax()), row))


def matching_task(setup: ServoSetup, grasps: list[Grasp]) -> tuple[Task, dict[str, Grasp]] | None:
    """Return the task with one object for each grasp, each of which may have started there."""
    for task in setup.environment.tasks.values():
        for order in permutations(grasps) if len(task.objects) == len(grasps) else ():
            ranges = [item.start_range_m for item in task.objects.values()]
            if all(
                each
                and np.abs(own.xy_m.clip(each[0][:2], each[1][:2]) - own.xy_m).max() < _OUTSIDE_M
                for each, own in zip(ranges, order, strict=True)
            ):
                return task, dict(zip(task.objects, order, strict=True))
    return None


def placed(task: Task, name: str, xy_m: Floats) -> Placement:
    """Return the nearest of the object's usual starts."""
    low_m, high_m = task.objects[name].start_range_m or np.zeros((2, 3))
    x_m, y_m = xy_m.clip(low_m[:2], high_m[:2]).round(4).tolist()
    return Placement(position_m=(x_m, y_m, low_m[2]))


def fitted_xy_m(
    simulator: ServoSimulator,
    log: ServoLog,
    actions: Floats,
    name: str,
    grasp: Grasp,
    rate_hz: float,
) -> Floats:
    """Return the start from which the grasping arm responds most as the log does, in open loop.

    The simulator has to be at the episode's start, with the objects roughly in place.
    """
    from scipy.optimize import minimize  # slow to import

    layout, logged = simulator.layout, log.reset_states
    first, after = max(grasp.touch_row - round(_BEFORE_S * rate_hz), 0), round(_AFTER_S * rate_hz)
    simulator.play(actions[:first], logged)  # so that the objects settle
    rewind, tool = simulator.checkpoint(), f"{grasp.arm}_grasp"
    start = layout.qpos_of([item.joint for item in layout.objects if item.name == name])[0]
    finger = layout.qpos_of(layout.joint_groups[f"{grasp.arm}_gripper"])[0]

    def misfit(xy_m: Floats, last: int) -> float:
        rewind()
        simulator.data.qpos[start : start + 2] = xy_m
        run = simulator.play(actions[first : min(last, log.rows - 1)])
        rows = slice(first, first + len(run.qpos))
        tool_m = Kinematics(layout, run.qpos, run.qvel).position_m(tool)
        errors_m = np.linalg.norm(tool_m - log.states.position_m(tool)[rows], axis=1)
        errors_m += np.abs(run.qpos[:, finger] - logged.qpos[rows, finger])
        return float(np.log(np.nan_to_num(errors_m, nan=1).mean() + _FITS_M / 5))

    def descend(xy_m: Floats, spread_m: float) -> Any:
        simplex = xy_m + spread_m * np.array([[0, 0], [1, 0], [0, 1]])
        options = {"initial_simplex": simplex, "xatol": _EXACT_M, "fatol": 1, "maxfev": _MOST_TRIES}
        return minimize(misfit, xy_m, (grasp.row + after,), "Nelder-Mead", options=options)

    best = descend(grasp.xy_m, _SPREAD_M / 3)
    if best.fun > np.log(_FITS_M):  # the hand may have pushed it before it closed
        grid_m = grasp.xy_m + _SPREAD_M * np.array(list(product(range(-3, 4), repeat=2)))
        near_m = sorted(grid_m, key=lambda xy_m: misfit(xy_m, grasp.touch_row + after // 2))
        touched_m = min(near_m[:_FOLLOWED], key=lambda xy_m: misfit(xy_m, grasp.row + after))
        best = min(best, descend(touched_m, _SPREAD_M / 2), key=lambda fit: fit.fun)
    return np.asarray(best.x)
