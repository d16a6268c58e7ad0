"""Colours where a grey scene's objects are not logged: by those that its tasks' objects have."""

import mujoco
import numpy as np

from replay.backends.registry import backend_of, make_visual_scene
from replay.core.arrays import Floats
from replay.core.episode import Setup
from replay.core.errors import ReplayError
from replay.diagnosis.images import colours
from replay.diagnosis.images.matching import LOOKS, CameraMatch
from replay.diagnosis.images.outcomes import ImageFault, Outcome, Sound

_EVERY_ROWS = 6
_FEWEST_PIXELS = 20  # of each of a task's colours
_LEAST_SHARE = 0.9


def judge_by_palette(match: CameraMatch, setup: Setup) -> Outcome | None:
    """None unless the frames show all of a task's colours and no other, in one order only."""
    # A camera that moves may miss one of the objects.
    if match.evidence is not LOOKS or not match.is_fixed:
        return None
    pictures = [take.stretch.pictures[::_EVERY_ROWS] for take in match.takes]
    seen = [own[colours.is_tinted(own)] for own in pictures]
    palettes = {name: _palette(s) for name, s in backend_of(setup).possible_scenes(setup).items()}
    as_stored, swapped = (
        [name for name, own in palettes.items() if all(_shows(s[:, order], own) for s in seen)]
        for order in ([0, 1, 2], [2, 1, 0])
    )
    if bool(as_stored) == bool(swapped):
        return None
    hues = f"coloured pixels have the hues of the objects of {(as_stored or swapped)[0]}"
    if as_stored:
        return Sound(f"in RGB order; their {len(seen[1])} {hues}")
    return ImageFault(
        colours.SWAPPED,
        figures=f"Unless the objects were recoloured: swapped back, their {len(seen[0])} {hues}, "
        "and as stored those of no task",
        proof=f"on {match.takes[1].stretch}, which the search did not use, the same holds of "
        f"{len(seen[1])} coloured pixels",
        remedy=colours.REMEDY,
        origin=colours.ORIGIN,
    )


def _palette(setup: Setup) -> Floats:
    """(colours, 3), of the task's free objects."""
    try:
        model = make_visual_scene(setup).model
    except ReplayError:
        return np.empty((0, 3))
    free = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    own = 255.0 * model.geom_rgba[np.isin(model.body_rootid[model.geom_bodyid], free), :3]
    return np.unique(own[colours.is_tinted(own)], axis=0)


def _shows(seen: Floats, palette: Floats) -> bool:
    if not len(seen) or not len(palette):
        return False
    has_hue = colours.has_hue_of(seen[:, None], palette)
    has_all = has_hue.sum(axis=0).min() >= _FEWEST_PIXELS
    return bool(has_all and has_hue.any(axis=1).mean() >= _LEAST_SHARE)
