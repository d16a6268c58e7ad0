"""The causes that a diagnosis can name, one in each module. See docs/diagnose.md."""

from replay.diagnosis.hypotheses.axis_sign import AxisSign
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.hypotheses.clipped import Clipped
from replay.diagnosis.hypotheses.column_order import ColumnOrder
from replay.diagnosis.hypotheses.copied_state import CopiedState
from replay.diagnosis.hypotheses.deltas import Deltas
from replay.diagnosis.hypotheses.dropped_steps import DroppedSteps
from replay.diagnosis.hypotheses.frame import OtherFrame
from replay.diagnosis.hypotheses.gripper import GripperMap
from replay.diagnosis.hypotheses.normalized import Normalized
from replay.diagnosis.hypotheses.rotation_encoding import RotationEncoding
from replay.diagnosis.hypotheses.row_order import RowOrder
from replay.diagnosis.hypotheses.scale import Scale
from replay.diagnosis.hypotheses.smoothed import Smoothed
from replay.diagnosis.hypotheses.stale import StaleObservations
from replay.diagnosis.hypotheses.start_state import StartState
from replay.diagnosis.hypotheses.subsampled import Subsampled
from replay.diagnosis.hypotheses.time_shift import TimeShift
from replay.diagnosis.hypotheses.units import Units

# Of two losses that both fit, the earlier one is named.
HYPOTHESES: tuple[Hypothesis, ...] = (
    TimeShift(),
    ColumnOrder(),
    AxisSign(),
    Units(),
    Scale(),
    Normalized(),
    Clipped(),
    Smoothed(),
    OtherFrame(),
    RotationEncoding(),
    GripperMap(),
    Deltas(),
    StartState(),
    StaleObservations(),
    CopiedState(),
    RowOrder(),
    DroppedSteps(),
    Subsampled(),
)
