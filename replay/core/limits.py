"""Limits on the sizes that a dataset may declare. Each is far above real use."""

from enum import Enum

from replay.core.errors import Unreadable


class Limit(Enum):
    EPISODES = 10_000_000, "episodes"
    STEPS = 1_000_000, "steps"
    NUMBERS = 250_000_000, "numbers"
    RECORD_BYTES = 2**31, "bytes in a record"  # the most that protobuf can parse
    PARQUET_VALUES = 1_000_000_000, "values in a parquet column"
    HDF5_MEMBERS = 100_000, "groups and arrays"
    PIXELS = 8192 * 8192, "pixels"
    TEXT_BYTES = 2**28, "bytes of text"
    NESTING = 100, "levels of nesting"
    TEMPLATE_FIELDS = 8, "fields in a path"
    MODEL_ELEMENTS = 1_000_000, "elements"
    PHYSICS_STEPS = 10_000, "physics steps an action"
    SOLVER_ITERATIONS = 100_000, "solver iterations"

    def __init__(self, most: int, unit: str) -> None:
        self.most, self.unit = most, unit

    def check(self, count: float, subject: object) -> None:
        """Raise if a declared size is over the limit. Call it before allocating that much."""
        if not count <= self.most:
            raise Unreadable(f"{subject} is past the limit of {self.most:,} {self.unit}.")


def check_physics_steps(rate_hz: float, timestep_s: float) -> None:
    """Raise if one action would take too many physics steps."""
    subject = f"A rate of {rate_hz:g} Hz, at a timestep of {timestep_s:g} s,"
    Limit.PHYSICS_STEPS.check(1 / rate_hz / timestep_s, subject)
