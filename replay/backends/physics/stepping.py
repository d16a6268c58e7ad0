"""Compiled helpers that set and record the state around a physics step."""

import zlib
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numba import njit

from replay.backends.physics.layout import Layout
from replay.backends.physics.libmujoco import Physics, mj_integratePos
from replay.backends.physics.simulator import ResetStates, Trajectory
from replay.core.arrays import Floats, Ints

# Without numba's runtime, code cannot allocate arrays, and compiles in half the time. Division by
# zero gives NaN, which MuJoCo reports as unstable physics.
compiled = partial(njit, _nrt=False, no_cfunc_wrapper=True, error_model="numpy")


def source_checksum(*others: ModuleType) -> int:
    """Return a checksum of this file and `others`, for a compiled loop to hold in its closure.

    numba recompiles when a function's own file or closure changes, but not when a callee does.
    """
    files = [__file__, *(str(module.__file__) for module in others)]
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in files))


class ContactMonitor(NamedTuple):
    """The lookup tables that `note_events` needs to record contacts and joint limits."""

    geom_group: Ints
    limited_joints: Ints
    limited_qpos: Ints
    limited_range: Floats

    @classmethod
    def of(cls, layout: Layout) -> "ContactMonitor":
        model = layout.model
        fingers = np.concatenate([arm.fingers for arm in layout.arms])
        scalar = np.array([*layout.arm_joints, *fingers, *layout.articulations.values()], np.int64)
        joints = scalar[model.jnt_limited[scalar].astype(bool)]
        groups = layout.body_group[model.geom_bodyid].astype(np.int64)
        return cls(groups, joints, layout.qpos_of(joints), model.jnt_range[joints])


@compiled(cache=True)
def set_state(physics: Physics, reset_states: ResetStates, row: int) -> None:
    """Set the positions and velocities that the log holds to their values in `row`."""
    for index in range(len(physics.qpos)):
        if reset_states.has_qpos[index]:
            physics.qpos[index] = reset_states.qpos[row, index]
    lag_offset = physics.jacobian[0]  # as scratch space
    has_lag = False
    for dof in range(len(physics.qvel)):
        if reset_states.has_qvel[dof]:
            physics.qvel[dof] = reset_states.qvel[row, dof]
        lag_offset[dof] = physics.qvel[dof] * reset_states.qpos_lag_s[dof]
        has_lag |= lag_offset[dof] != 0
    if has_lag:
        mj_integratePos(physics.model, physics.qpos.ctypes.data, lag_offset.ctypes.data, 1.0)


@compiled(cache=True)
def note_events(physics: Physics, monitor: ContactMonitor, out: Trajectory, step: int) -> None:
    """Record which groups of bodies touch and which joints are beyond a limit."""
    for contact in range(min(physics.contact_count[0], len(physics.contact_geoms))):
        first = monitor.geom_group[physics.contact_geoms[contact, 0]]
        second = monitor.geom_group[physics.contact_geoms[contact, 1]]
        out.touches[step, first, second] = out.touches[step, second, first] = True
    for index in range(len(monitor.limited_joints)):
        position = physics.qpos[monitor.limited_qpos[index]]
        if not monitor.limited_range[index, 0] <= position <= monitor.limited_range[index, 1]:
            out.at_limit[step, monitor.limited_joints[index]] = True


@compiled(cache=True)
def note_state(physics: Physics, out: Trajectory, step: int) -> None:
    """Record the state after `step`, and whether MuJoCo warned during it."""
    for index in range(len(physics.qpos)):
        out.qpos[step + 1, index] = physics.qpos[index]
    for dof in range(len(physics.qvel)):
        out.qvel[step + 1, dof] = physics.qvel[dof]
    for kind in range(len(physics.warning_counts)):
        out.unstable[step] |= physics.warning_counts[kind] > 0
        physics.warning_counts[kind] = 0
