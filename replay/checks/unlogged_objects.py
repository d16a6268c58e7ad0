"""What no unlogged object explains, on steps whose bars are wide because one may be there."""

from collections.abc import Iterator, Mapping

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.core.channels import Channel, errors_between, motion
from replay.core.findings import Finding

_FEWEST_STEPS = 20
_NARROWER_MM, _NARROWER_SHARE = 1.0, 0.25
_TELLING_MM, _CLEARLY_BETTER = 0.1, 8.0
_TURNING_DEG, _STEADY_SHARE, _ASTRAY_SHARE = 0.2, 0.98, 0.6


def fingers_too_narrow(
    channel: Channel, logged_m: Floats, predicted_m: Floats, is_unseen: Flags
) -> Iterator[Finding]:
    """What fingers hold keeps them apart. Only a passing knock pushes them together."""
    rows = np.flatnonzero(is_unseen & (1000 * (predicted_m - logged_m)[:, 0] > _NARROWER_MM))
    if len(rows) >= max(_FEWEST_STEPS, _NARROWER_SHARE * is_unseen.sum()):
        yield Finding(
            int(rows[0]),
            f"The actions do not explain the log: on {len(rows)} steps from step {rows[0]} on, "
            f"{channel} is further closed than they leave it.",
        )


def out_of_step(
    channel: Channel, errors_mm: Floats, shifted: Mapping[str, Floats]
) -> Iterator[Finding]:
    """`shifted` has the same errors with the actions a step earlier, and a step later."""
    for how, other_mm in shifted.items():
        is_better = errors_mm > np.maximum(_CLEARLY_BETTER * other_mm, _TELLING_MM)
        is_worse = other_mm > np.maximum(_CLEARLY_BETTER * errors_mm, _TELLING_MM)
        # The stretch that leads up to the most evidence for the shift, net of that against it.
        balance = np.cumsum(is_better.astype(int) - is_worse)
        gained = balance - np.minimum.accumulate(balance)
        if gained.max() >= _FEWEST_STEPS:
            first = int(np.flatnonzero(gained[: gained.argmax()] == 0)[-1]) + 1
            yield Finding(
                first,
                f"The actions do not explain the log: from step {first} on, they fit {channel} "
                f"far better when taken a step {how}.",
            )


def turns_astray(channel: Channel, logged_wxyz: Floats, errors_deg: Floats) -> Iterator[Finding]:
    """An object turns little in a step, so a wrong axis stays under any bar for contact."""
    turned_deg = motion(channel, logged_wxyz)
    # One that rattles in a grip goes nowhere, and no replay follows that.
    onward = errors_between({channel: logged_wxyz[:-2]}, {channel: logged_wxyz[2:]})[channel]
    is_steady = np.pad(onward > _STEADY_SHARE * (turned_deg[1:-1] + turned_deg[2:]), 1)
    turning = np.flatnonzero(is_steady & (turned_deg > _TURNING_DEG))
    astray = turning[errors_deg[turning] > turned_deg[turning] / 2]
    if len(astray) >= max(_FEWEST_STEPS, _ASTRAY_SHARE * len(turning)):
        yield Finding(
            int(astray[0]),
            f"The actions do not explain the log: on {len(astray)} of the {len(turning)} steps on "
            f"which it changes, {channel} misses by over half of that change.",
        )
