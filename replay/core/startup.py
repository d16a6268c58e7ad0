"""Preparing a process that is ours alone: the command, or a worker."""

import os
from unittest.mock import patch

# The matrices are small, and every core has a process: more threads would only get in the way.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def import_mujoco_without_opengl() -> None:
    """mujoco loads whatever MUJOCO_GL names on import, and fails where that library is absent.

    Videos load it later, for themselves. A user's own program is left alone, since this also
    turns off `mujoco.Renderer`.
    """
    with patch.dict(os.environ, MUJOCO_GL="disable"):
        import mujoco  # noqa: F401
