"""The four ways round that a frame can be stored. Each undoes itself."""

from enum import Enum

import numpy as np

from replay.core.arrays import Floats


class Flip(Enum):
    NONE = ()
    VERTICAL = (1,)
    HORIZONTAL = (2,)
    BOTH = (1, 2)

    def of(self, stack: Floats) -> Floats:
        return np.flip(stack, self.value)
