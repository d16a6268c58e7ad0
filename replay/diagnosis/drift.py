"""The reason why a sound episode drifts from its log in open loop."""

from importlib.metadata import version

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.checks.contacts import ContactLevel, EventKind
from replay.checks.thresholds import STEP_LIMITS
from replay.core.channels import Channel, errors_between
from replay.report.assessment import Assessment
from replay.report.model import Drift

_NUDGE_RAD = 1e-6
_AS_FAR_SHARE = 0.3  # of the replay's distance from the log
_INEXACT_MM = STEP_LIMITS["eef_position_mm"].free
_PUBLIC_MUJOCO = (3, 3)  # the last version whose box contacts match the public recordings


def explain_drift(assessment: Assessment) -> Drift:
    """Test whether the drift is chaos, by comparing it with that of a slightly moved start."""
    row, channel = assessment.open_loop.departures()[0]
    drift = float(np.nanmax(assessment.open_loop.errors[channel]))
    events = assessment.open_loop.contacts.unlogged.values()
    if any(event.kind is EventKind.UNLOGGED_OBJECT and event.step <= row for event in events):
        message = "The robot likely met an object that the replay lacks, since none is logged."
        return Drift(message=message, nudge_diverges_as_far=False, mujoco_is_likely=False)
    nudged = _nudged(assessment, channel, _AS_FAR_SHARE * drift)
    as_far = nudged > _AS_FAR_SHARE * drift
    message = (
        f"A nudge of {_NUDGE_RAD:g} rad at the start moves {channel} by {channel.amount(nudged)}, "
        f"and the log is {channel.amount(drift)} away: "
    )
    is_likely = False
    if as_far:
        message += "contact amplifies rounding, and no replay would stay with it."
    elif assessment.one_step and not assessment.one_step.noise.has_same_dynamics:
        message += "the cause is not chaos, but that another engine made the recording."
    else:
        is_likely = _contacts_differ(assessment)
        message += (
            "chaos alone does not explain that."
            if is_likely
            else "so small a nudge does not show the cause."
        )
    installed = version("mujoco")
    is_old = assessment.replayer.is_from_older_mujoco
    if is_old and tuple(map(int, installed.split(".")[:2])) > _PUBLIC_MUJOCO:
        is_likely = True
        message += (
            f" The installed MuJoCo {installed} is a likely reason: from 3.4 on, box contacts "
            "differ from those of older recordings. Try 3.3.7."
        )
    elif is_likely:
        message += (
            f" The installed MuJoCo {installed} is a likely reason: single steps agree without "
            "contact and not with it, so the recorder's version solved contacts differently."
        )
    return Drift(message=message, nudge_diverges_as_far=as_far, mujoco_is_likely=is_likely)


def _nudged(assessment: Assessment, channel: Channel, far_enough: float) -> float:
    """Return how far a nudge of the starting joints moves a channel, in the channel's unit."""
    replayer, farthest = assessment.replayer, 0.0
    simulator, layout = replayer.simulator, replayer.simulator.layout
    for sign in (1, -1):
        replayer.reset()
        simulator.data.qpos[layout.qpos_of(layout.arm_joints)] += sign * _NUDGE_RAD
        run = simulator.play(replayer.episode.actions)
        nudged = replayer.log.measure(Kinematics(layout, run.qpos, run.qvel))
        apart = errors_between({channel: assessment.open_loop.replayed[channel]}, nudged)[channel]
        if (farthest := max(farthest, float(np.nanmax(apart)))) > far_enough:
            break
    return farthest


def _contacts_differ(assessment: Assessment) -> bool:
    """Return whether any step with contact is less exact than a free step has to be."""
    steps = assessment.one_step
    return steps is not None and any(
        (steps.errors[channel][levels != ContactLevel.FREE] > _INEXACT_MM).any()
        for channel, levels in steps.contact_levels.items()
        if channel.unit == "mm"
    )
