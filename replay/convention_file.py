"""Writing how a dataset is read as a convention file, for its user to correct."""

from pathlib import Path
from typing import Any

import tomli_w

from replay.files import atomic_path
from replay.resolving import Resolved

_HEADER = """\
# How replay-harness reads this dataset. Correct it, and pass it with --config.
# kind: joints, gripper, position, rotation, pose, twist, or values for what is not understood.
# of: an arm, its tool <arm>_eef, lift or base. Optional: encoding, scale (to metres or radians),
# and is_delta. Under [poses]: frame, rotation_6d, euler_axes and drive_arms.
"""


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_line(key, own) for key, own in value.items())} }}"
    return " ".join(tomli_w.dumps({"v": value}).removeprefix("v = ").strip().splitlines())


def _line(key: str, value: Any) -> str:
    return f"{tomli_w.dumps({key: 0}).removesuffix(' = 0' + chr(10))} = {_inline(value)}"


def write_convention(resolved: Resolved, file: Path) -> None:
    """A part to a line, which TOML writers would spread over a table each."""
    data = resolved.convention.model_dump(exclude_defaults=True)
    if resolved.chains:  # a fit takes any frame
        data.get("poses", {}).pop("frame", None)
    if (env := data.get("recorder", {}).get("env")) and Path(env).exists():
        data["recorder"]["env"] = str(Path(env).resolve())
    tables = {name: own for name, own in data.items() if isinstance(own, dict)}
    lines = [_line(key, value) for key, value in data.items() if key not in tables]
    for name, table in tables.items():
        if table:
            lines += ["", f"[{name}]", *(_line(key, value) for key, value in table.items())]
    with atomic_path(file) as partial:
        partial.write_text(_HEADER + "\n".join(lines) + "\n", encoding="utf-8")
