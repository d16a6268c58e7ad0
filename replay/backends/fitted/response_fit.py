"""The servos that were fitted to a dataset, as a saved environment holds them."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from replay.core.toml_files import Table


class ServoFit(Table):
    """One axis's response: `target = gain * command + offset`, followed as `servo.py` describes."""

    gain: float = 1.0
    offset: float = 0.0
    delay_rows: float = Field(default=1.0, ge=0, le=1e6)
    lag_rows: NonNegativeFloat = 0.0
    momentum: float = Field(default=0.0, ge=0, lt=1)
    deadband: NonNegativeFloat = 0.0
    top_speed: PositiveFloat | None = None  # in one row


class AxisFit(Table):
    """What the sample showed of one axis, in radians, metres or its column's own unit."""

    servos: tuple[ServoFit, ...] = Field(min_length=1)  # one for each half of the sample
    span: NonNegativeFloat  # of its values
    low_stop: float | None = None
    high_stop: float | None = None
    is_seen_to_follow: bool = True  # else its dynamics are those of the other axes
    has_own_unit: bool = False
    copied_row: float | None = None
    usual_error: NonNegativeFloat = 0.0  # the 99th percentile in open loop, of a usual episode
    roughness: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)


class ResponseFit(Table):
    """The `[response]` table. The keys of `axes` are those of `CommandedAxis.key`."""

    axes: dict[str, AxisFit] = {}
    lag_spread_rows: NonNegativeFloat | None = None  # a single episode does not show it
    usual_skip: NonNegativeFloat = 0.0
    blended: tuple[str, ...] = Field(
        default=(), exclude=True
    )  # axes whose commands are two states' mean
    # The episodes of the first half. The second half's servos replay them, and the first half's
    # replay all others.
    first_half: tuple[str, ...] = Field(default=(), exclude=True)
    is_of_one_episode: bool = Field(default=False, exclude=True)  # its two halves are of rows
