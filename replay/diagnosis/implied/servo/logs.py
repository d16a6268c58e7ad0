"""Access to the parts of a log that only the servo backend has."""

from typing import cast

from replay.backends.log import Log
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.log import ServoLog
from replay.core.arrays import Floats


def servo_log(log: Log) -> ServoLog:
    """Return the log with its real type. Only servo and fitted episodes reach this folder."""
    return cast(ServoLog, log)


def states_from_joints(log: Log) -> Kinematics:
    return servo_log(log).by_joints


def states_at_targets(log: Log, targets: Floats) -> Kinematics:
    return servo_log(log).at_rest_on(targets, slice(None))
