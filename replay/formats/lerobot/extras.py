"""Reading the simulator's states, model and settings that RoboCasa keeps under `extras/`."""

import gzip
import os
import zipfile
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.core.errors import Unreadable
from replay.core.files import explain_unopened
from replay.core.limits import Limit
from replay.formats.text import read_json, read_text

_DAMAGE = (OSError, EOFError, KeyError, ValueError, zlib.error, zipfile.BadZipFile)


def extra_files(dataset: Path, episode: int) -> tuple[Path, Path, Path, Path]:
    """Return where the dataset's settings and an episode's settings, states and model would be."""
    extras = dataset / "extras"
    own = extras / f"episode_{episode:06d}"
    settings = extras / "dataset_meta.json"
    return settings, own / "ep_meta.json", own / "states.npz", own / "model.xml.gz"


def read_extras(dataset: Path, episode: int) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Return an episode's further columns and attributes, named as in robosuite's HDF5 files."""
    settings, episode_settings, states, model = extra_files(dataset, episode)
    columns, attributes = {}, {}
    if os.path.lexists(settings):
        stated = read_json(settings)
        if isinstance(stated, dict) and "env_args" in stated:
            attributes["env_args"] = stated["env_args"]
    if os.path.lexists(episode_settings):
        attributes["ep_meta"] = read_text(episode_settings)
    if os.path.lexists(states) and os.path.lexists(model):  # either is of no use alone
        for file in (states, model):
            if cause := explain_unopened(file):
                raise Unreadable(cause)
        columns["states"], attributes["model_file"] = _read_states(states), _read_model(model)
    return columns, attributes


def _read_states(file: Path) -> NDArray[Any]:
    try:
        with zipfile.ZipFile(file) as archive, archive.open("states.npy") as member:
            is_first_version = np.lib.format.read_magic(member) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(member)
            Limit.NUMBERS.check(prod(shape) * -(-dtype.itemsize // 8), file)
            member.seek(0)
            states: NDArray[Any] = np.lib.format.read_array(member, allow_pickle=False)
    except _DAMAGE as error:
        raise Unreadable(f"{file} cannot be read as an array named 'states': {error}") from error
    return np.atleast_2d(states)


def _read_model(file: Path) -> str:
    try:
        with gzip.open(file, "rt", encoding="utf-8-sig") as text:
            xml = text.read(Limit.TEXT_BYTES.most + 1)
    except _DAMAGE as error:
        raise Unreadable(f"{file} cannot be read as compressed text: {error}") from error
    Limit.TEXT_BYTES.check(len(xml), file)
    return xml
