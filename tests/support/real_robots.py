"""Rewriting LeRobot datasets of real robots, with faults or in another layout.

Nothing of the product is used.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import lerobot_files as files

STATE, ACTION = "observation.state", "action"
_USUAL_NAMES = {"state": STATE, "actions": ACTION}


@dataclass(frozen=True)
class RealDataset:
    episodes: list  # each a dict of (rows, width) arrays, by column
    names: dict  # by column
    fps: float
    robot_type: str | None = None
    modality: dict | None = None

    @classmethod
    def read(cls, folder):
        folder = Path(folder)
        info = json.loads((folder / "meta/info.json").read_text())
        table = pa.concat_tables(map(pq.read_table, sorted(folder.glob("data/*/*.parquet"))))
        index, modality = table["episode_index"].to_numpy(), folder / "meta/modality.json"
        kept = [n for n in table.column_names if n.startswith(("observation", "action", "state"))]
        columns = {
            _USUAL_NAMES.get(name, name): np.array(table[name].to_pylist()).reshape(len(index), -1)
            for name in kept
        }
        names = {_USUAL_NAMES.get(name, name): info["features"][name].get("names") for name in kept}
        return cls(
            [{name: rows[index == e] for name, rows in columns.items()} for e in np.unique(index)],
            {name: None if own is None else np.ravel(own).tolist() for name, own in names.items()},
            info["fps"],
            info.get("robot_type"),
            json.loads(modality.read_text()) if modality.exists() else None,
        )

    def write(self, folder="dataset"):
        options = {"fps": self.fps, "robot_type": self.robot_type}
        return files.write(folder, self.episodes, "v3.0", self.modality, self.names, **options)

    def write_hdf5(self, folder, state, action, **attributes):
        """Write a file for each episode, with the two columns under those names."""
        Path(folder).mkdir()
        for index, episode in enumerate(self.episodes):
            with h5py.File(f"{folder}/episode_{index}.hdf5", "w") as file:
                file.update({state: episode[STATE], action: episode[ACTION]})
                file.attrs.update(attributes)
        return folder

    def only(self, episodes):
        return replace(self, episodes=[self.episodes[index] for index in episodes])

    def changed(self, change, episodes=None):
        """`change(state, action)` returns the two arrays anew."""
        changed = list(self.episodes)
        for index in range(len(changed)) if episodes is None else episodes:
            state, action = change(changed[index][STATE].copy(), changed[index][ACTION].copy())
            changed[index] = changed[index] | {STATE: state, ACTION: action}
        return replace(self, episodes=changed)

    def without_names(self):
        return replace(self, names={}, modality=None)

    def rotated(self, state_by, action_by):
        """Move the first entries of the state, and of each action of a chunk, to the end."""
        width = self.episodes[0][STATE].shape[1]

        def roll(values, by):
            is_chunk = values.shape[1] > width and values.shape[1] % width == 0
            parts = values.reshape(len(values), -1, width if is_chunk else values.shape[1])
            return np.roll(parts, -by, axis=2).reshape(values.shape)

        names, modality = dict(self.names), self.modality and dict(self.modality)
        for column, key, by in ((STATE, "state", state_by), (ACTION, "action", action_by)):
            if names.get(column):
                names[column] = np.roll(names[column], -by).tolist()
            if modality:
                modality[key] = {
                    name: part | {"start": start, "end": start + part["end"] - part["start"]}
                    for name, part in modality[key].items()
                    for start in [(part["start"] - by) % width]
                }
        moved = self.changed(lambda state, action: (roll(state, state_by), roll(action, action_by)))
        return replace(moved, names=names, modality=modality)


def shifted(rows):
    """The actions come that many rows late, or early for a negative number."""

    def change(state, action):
        return state, action[np.clip(np.arange(len(action)) - rows, 0, len(action) - 1)]

    return change


def scaled(joints, factor, offset=0):
    def change(state, action):
        action[:, joints] = factor * action[:, joints] + offset
        return state, action

    return change


def swapped(first, second):
    def change(state, action):
        action[:, first], action[:, second] = action[:, second].copy(), action[:, first].copy()
        return state, action

    return change


def without_row(row):
    return lambda state, action: (np.delete(state, row, 0), np.delete(action, row, 0))


def fast_rows(state, joints):
    """The tenth of the rows on which a joint moves fastest, but for the episode's ends."""
    speeds = np.abs(np.gradient(state[:, joints], axis=0)).max(axis=1)
    rows = np.flatnonzero(speeds >= np.quantile(speeds, 0.9))
    return rows[(rows > 10) & (rows < len(state) - 10)]


def random_fault(kind, state, joints, random):
    """Return a fault of one of `FAULTS`, in joints or on a row that are drawn at random."""
    first, second = random.choice(joints, 2, replace=False)
    return {
        "two rows off": shifted(random.choice([-2, 2])),
        "one row off": shifted(random.choice([-1, 1])),
        "a joint negated": scaled(first, -1),
        "two joints swapped": swapped(first, second),
        "a frame lost in fast motion": without_row(random.choice(fast_rows(state, joints))),
    }[kind]


FAULTS = (
    "two rows off",
    "a joint negated",
    "two joints swapped",
    "a frame lost in fast motion",
    "one row off",
)
