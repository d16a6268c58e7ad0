"""A check of the channel order for grey scenes whose objects are not logged.

Such objects cannot be rendered, so the frames' hues are compared with the colours of each known
task's objects.
"""

import mujoco
import numpy as np

from replay.backends.registry import backend_of, make_visual_scene
from replay.core.arrays import Floats
from replay.core.episode import Setup
from replay.core.errors import ReplayError
from replay.diagnosis.images import colours
from replay.diagnosis.images.matching import APPEARANCE, CameraMatch
from replay.diagnosis.images.outcomes import ImageFault, NoFault, Outcome

_ROW_STRIDE = 6
_MIN_PIXELS = 20  # of each of a task's colours
_MIN_FRACTION = 0.9  # of the tinted pixels, which must have a hue of the palette


def judge_by_palette(match: CameraMatch, setup: Setup) -> Outcome | None:
    """Return the channel order in which the frames show all of a task's colours and no other.

    Return None if both orders do, or neither.
    """
    # A camera that moves may miss one of the objects.
    if match.measure is not APPEARANCE or not match.is_fixed:
        return None
    images = [view.window.images[::_ROW_STRIDE] for view in match.views]
    tinted = [stack[colours.is_tinted(stack)] for stack in images]
    palettes = {name: _palette(s) for name, s in backend_of(setup).possible_scenes(setup).items()}
    as_stored, swapped = (
        [name for name, rgb in palettes.items() if all(_shows(s[:, order], rgb) for s in tinted)]
        for order in ([0, 1, 2], [2, 1, 0])
    )
    if bool(as_stored) == bool(swapped):
        return None
    hues = f"coloured pixels have the hues of the objects of {(as_stored or swapped)[0]}"
    if as_stored:
        return NoFault(f"in RGB order; their {len(tinted[1])} {hues}")
    return ImageFault(
        colours.SWAPPED,
        figures=f"Unless the objects were recoloured: swapped back, their {len(tinted[0])} {hues}, "
        "and as stored those of no task",
        proof=f"on {match.views[1].window}, which the search did not use, the same holds of "
        f"{len(tinted[1])} coloured pixels",
        remedy=colours.REMEDY,
        origin=colours.ORIGIN,
    )


def _palette(setup: Setup) -> Floats:
    """Return the tinted colours of the task's free objects, as (colours, 3)."""
    try:
        model = make_visual_scene(setup).model
    except ReplayError:
        return np.empty((0, 3))
    free_bodies = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    rgb = 255.0 * model.geom_rgba[np.isin(model.body_rootid[model.geom_bodyid], free_bodies), :3]
    return np.unique(rgb[colours.is_tinted(rgb)], axis=0)


def _shows(tinted: Floats, palette: Floats) -> bool:
    """Return whether the pixels have every hue of the palette, and hardly any other."""
    if not len(tinted) or not len(palette):
        return False
    has_hue = colours.has_hue_of(tinted[:, None], palette)
    has_all = has_hue.sum(axis=0).min() >= _MIN_PIXELS
    return bool(has_all and has_hue.any(axis=1).mean() >= _MIN_FRACTION)
