"""Process-wide settings for the command and its workers, never for a user's own program."""

import os
from unittest.mock import patch

# The matrices are small and each core runs its own process, so BLAS threads would only compete.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def import_mujoco_without_opengl() -> None:
    """Import mujoco without the OpenGL library that MUJOCO_GL names, which may be absent.

    The video code loads OpenGL itself when it needs it. This also disables `mujoco.Renderer`.
    """
    with patch.dict(os.environ, MUJOCO_GL="disable"):
        import mujoco  # noqa: F401
