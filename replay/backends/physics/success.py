"""Evaluating an environment's success rule on a sequence of states."""

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.success_rules import Lifted, Opened, Placed, Stacked, Touching
from replay.core.arrays import Flags, Floats, Ints
from replay.core.quantity import Quantity


def solved(states: Kinematics) -> Flags | None:
    """Return whether the task is solved on each row.

    The result is None if there is no rule, or if the model lacks a part that the rule names.
    """
    try:
        match rule := states.layout.success:
            case Lifted():
                return _height_m(states, rule.object) > rule.height_m
            case Stacked():
                return _stacked(states, rule)
            case Placed():
                return _placed(states, rule)
            case Touching():
                return _touching(states, rule)
            case Opened():
                return states.value(Quantity(kind="joints", of=rule.joint))[:, 0] > rule.angle_rad
    except KeyError:
        pass
    return None


def _height_m(states: Kinematics, name: str) -> Floats:
    """Return an object's height above the table."""
    top = states.layout.model.site("table_top")
    table_m = states.body_position_m(top.bodyid[0])[:, 2] + top.pos[2]
    return states.position_m(name)[:, 2] - table_m


def _placed(states: Kinematics, rule: Placed) -> Flags:
    conditions = []
    for name, region in rule.regions.items():
        position_m = states.position_m(name)
        local_m = position_m - states.body_position_m(states.layout.model.body(region.body).id)
        conditions.append(((local_m > region.low_m) & (local_m < region.high_m)).all(axis=1))
        for arm in states.layout.arms:
            distance_m = np.linalg.norm(position_m - states.position_m(f"{arm.name}_eef"), axis=1)
            conditions.append(distance_m > rule.clearance_m)
    return np.logical_and.reduce(conditions)


def _contacts(states: Kinematics, row: int) -> Ints:
    """Return the pairs of geoms that are in contact on a row, as (contacts, 2)."""
    model, data = states.layout.model, states.layout.scratch
    data.qpos[:] = states.qpos[row]
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    return np.array(data.contact.geom)


def _touching(states: Kinematics, rule: Touching) -> Flags:
    model = states.layout.model
    first, second = (model.geom(name).id for name in rule.geoms)
    avoided = model.geom(rule.clear_of).id if rule.clear_of else None
    is_touching = np.zeros(len(states.qpos), bool)
    for row in range(len(is_touching)):
        geoms = _contacts(states, row)
        touched = set(geoms[:, ::-1][geoms == first])
        is_touching[row] = second in touched and avoided not in touched
    return is_touching


def _stacked(states: Kinematics, rule: Stacked) -> Flags:
    """Return where the object is off the table, touches the other, and is not gripped."""
    layout, model = states.layout, states.layout.model
    top, bottom = (layout.frames[name].origin_body for name in (rule.object, rule.on))
    is_stacked = _height_m(states, rule.object) > rule.height_m
    for row in np.flatnonzero(is_stacked):
        geoms = _contacts(states, row)
        touched = set(geoms[:, ::-1][model.geom_bodyid[geoms] == top])
        pads = sum("pad" in model.geom(geom).name for geom in touched)
        is_stacked[row] = pads < 2 and any(model.geom_bodyid[geom] == bottom for geom in touched)
    return is_stacked
