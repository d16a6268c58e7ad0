"""The four orientations in which a frame can be stored."""

from enum import Enum

import numpy as np

from replay.core.arrays import Floats


class Flip(Enum):
    """A flip, which is its own inverse. Its value holds the axes that it reverses in a stack."""

    NONE = ()
    VERTICAL = (1,)
    HORIZONTAL = (2,)
    BOTH = (1, 2)

    def apply(self, stack: Floats) -> Floats:
        return np.flip(stack, self.value)
