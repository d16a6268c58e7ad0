"""Compiling an `MjSpec`, with MuJoCo's errors turned into one-line messages."""

import mujoco

from replay.core.errors import Unverifiable


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    try:
        return spec.compile()
    except ValueError as error:
        raise Unverifiable(
            f"The model does not compile on MuJoCo {mujoco.__version__}: {one_line(error)}"
        ) from error


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
