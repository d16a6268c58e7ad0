"""The fault of a misstated rate, which several backends can find."""

from replay.conventions.corrections import Rescale
from replay.diagnosis.explanation import Fault


def rate_fault(rate_hz: float, declared_hz: float, clock: Rescale | None = None) -> Fault:
    """`clock` corrects the timestamps of the states."""
    description = f"The recording runs at {rate_hz:.4g} Hz, and not at {declared_hz:.4g}"
    description += " as the timestamps in its states say" if clock else ""
    settings = {"recorder": {"rate_hz": rate_hz}}
    return Fault(
        "control_rate",
        "",
        description,
        "at that rate",
        (clock,) if clock else (),
        settings=settings,
    )
