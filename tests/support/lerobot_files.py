"""Writing and editing LeRobot datasets. Nothing of the product is used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

STATE = "observation.state"
_V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"


def cells(values):
    if isinstance(values, np.ndarray) and values.ndim == 2:
        offsets = np.arange(len(values) + 1) * values.shape[1]
        return pa.ListArray.from_arrays(offsets, values.astype(np.float32).ravel())
    return pa.array(values)


def write(folder, episodes, version="v3.0", modality=None, names=None, fps=20, **info):
    folder = Path(folder)
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta").mkdir()
    tables = []
    for index, columns in enumerate(episodes):
        steps = np.arange(len(next(iter(columns.values()))))
        own = {"frame_index": steps, "timestamp": steps / fps, "episode_index": 0 * steps + index}
        tables.append(pa.table({name: cells(v) for name, v in (own | columns).items()}))
    if version == "v3.0":
        pq.write_table(pa.concat_tables(tables), folder / "data/chunk-000/file-000.parquet")
    else:
        for index, table in enumerate(tables):
            pq.write_table(table, folder / _V2_DATA.format(episode_chunk=0, episode_index=index))
    features = {
        name: {"dtype": "float32", "names": (names or {}).get(name)} for name in episodes[0]
    }
    stated = {
        "codebase_version": version,
        "fps": fps,
        "total_episodes": len(episodes),
        "data_path": _V3_DATA if version == "v3.0" else _V2_DATA,
        "features": features,
    }
    (folder / "meta/info.json").write_text(json.dumps(stated | info))
    if modality:
        (folder / "meta/modality.json").write_text(json.dumps(modality))
    return folder


def read(folder):
    """Each episode's state and action."""
    table = pa.concat_tables(map(pq.read_table, sorted(Path(folder).glob("data/*/*.parquet"))))
    index = table["episode_index"].to_numpy()
    columns = {name: np.array(table[name].to_pylist()) for name in (STATE, "action")}
    return [{n: v[index == e] for n, v in columns.items()} for e in np.unique(index)]


def edited(folder, change, **info):
    """A copy without videos, after `change(state, action)` on each episode."""
    episodes, meta = read(folder), Path(folder) / "meta"
    for columns in episodes:
        change(columns[STATE], columns["action"])
    stated = json.loads((meta / "info.json").read_text())
    modality = meta / "modality.json"
    options = {key: stated[key] for key in ("fps", "robot_type")}
    options["modality"] = json.loads(modality.read_text()) if modality.exists() else None
    return write("edited", episodes, **options | info)


def slices(**widths):
    """Entries of a modality.json, side by side. A tuple adds a rotation_type."""
    entries, start = {}, 0
    for name, width in widths.items():
        width, *kind = width if isinstance(width, tuple) else (width,)
        entries[name] = {"start": start, "end": start + width}
        entries[name] |= {"rotation_type": kind[0]} if kind else {}
        start += width
    return entries


def transposed(six):
    first, second = six[:, :3], six[:, 3:]
    return np.stack([first, second, np.cross(first, second)], 2)[:, :2].reshape(-1, 6)
