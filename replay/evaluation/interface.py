"""What a policy sees and gives: the dataset's own observations and actions."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from replay.backends.observer import Observer
from replay.backends.physics.kinematics import Kinematics
from replay.backends.registry import backend_of
from replay.backends.replayer import Replayer
from replay.conventions.columns import is_numeric
from replay.conventions.schema import Columns
from replay.core.arrays import Floats
from replay.evaluation.functions import PolicyError
from replay.formats.base import Record
from replay.video.cameras import Cameras

_GROUP = re.compile(r"^(obs|observations?)/")
_OBSERVED = re.compile(r"^(obs|observations?)[/.]")


class Observations:
    """Gives each state as the dataset would have stored it. Close it after use."""

    def __init__(
        self,
        replayer: Replayer,
        record: Record,
        columns: Columns,
        cameras: Sequence[str] | None,
        task: str | None,
    ) -> None:
        """Without `cameras`, all the logged ones that the model has are rendered."""
        episode, following = replayer.episode, f"{columns.next_observations}/"
        understood = {signal.origin.column for signal in episode.signals if signal.origin}
        names = [
            name
            for name in record.columns
            if (name in understood or _OBSERVED.match(name)) and not name.startswith(following)
            if is_numeric(record, name) and len(record.columns[name]) >= len(episode.actions)
        ]
        self._observer = Observer(replayer, record, names)
        self._forms = {n: (_GROUP.sub("", n), record.columns[n][0]) for n in names}
        self._constants = {"task": task} if task else {}
        self._states_key = None if names or episode.states is None else columns.states
        self._first_s = 0.0 if episode.states is None else episode.states[0, 0]
        self._rate_hz, self._cameras = episode.setup.rate_hz, Cameras(episode.setup)
        self.close, self.missing = self._cameras.close, list(self._observer.unknown)
        loaders = {
            n: load for n, load in record.image_loaders.items() if not n.startswith(following)
        }
        first_qpos = replayer.log.states.qpos[0]
        if cameras is None:
            add = self._cameras.add_logged
            self.missing += [n for n, load in loaders.items() if not add(n, load, first_qpos)]
        else:
            self._cameras.add_named(cameras, loaders, first_qpos)

    def of(self, states: Kinematics, commands: Floats, step: int) -> dict[str, Any]:
        """Return the observation of the last state. Some observations use the one before it."""
        observation: dict[str, Any] = dict(self._constants)
        for name, table in self._observer.columns(states, commands).items():
            key, stored = self._forms[name]
            observation[key] = table[-1].reshape(stored.shape).astype(stored.dtype)
        if self._states_key:
            time_s = self._first_s + step / self._rate_hz
            observation[self._states_key] = np.r_[time_s, states.qpos[-1], states.qvel[-1]]
        frames = self._cameras.draw(states.qpos[-1])
        return observation | {_GROUP.sub("", name): frame for name, frame in frames.items()}


class Actions:
    """Turns actions as the dataset stores them into the simulator's."""

    def __init__(self, replayer: Replayer, record: Record, columns: Columns) -> None:
        episode = replayer.episode
        parts = backend_of(episode.setup).action_parts(episode, columns)
        starts, self._width = {}, 0
        for name in dict.fromkeys(part.origin.column for part in parts):
            own = max(part.origin.stop for part in parts if part.origin.column == name)
            if name in record.columns and not episode.model_free.chunks:
                own = int(np.prod(record.columns[name].shape[1:]))
            starts[name], self._width = self._width, self._width + own
        self._stored = np.array([starts[p.origin.column] + p.origin.start for p in parts])
        self._indices = np.array([part.at for part in parts])
        self._scales = np.array([part.origin.scale for part in parts])
        self._offsets = np.array([part.offset for part in parts])
        self._uncommanded = episode.actions[:1]
        signals = {signal.quantity: signal for signal in reversed(episode.signals)}
        self._deltas = [
            (part.at, read, part.counts_from[1])
            for part in parts
            if part.counts_from and (read := replayer.log.reader_of(signals[part.counts_from[0]]))
        ]

    def checked(self, given: Any) -> Floats:
        """Return what a policy gave as a table, with a row for each action."""
        try:
            values = np.array(given.tolist() if hasattr(given, "tolist") else given, dtype=float)
        except (TypeError, ValueError):
            values = np.zeros(())
        chunk = np.atleast_2d(values[0] if values.ndim == 3 and len(values) == 1 else values)
        if chunk.shape[1:] != (self._width,) or not len(chunk):
            what = f"the shape {values.shape}" if values.ndim else f"a {type(given).__name__}"
            raise PolicyError(
                f"The policy returned {what}. An action has {self._width} numbers, and a chunk "
                "has a row for each action."
            )
        if not np.isfinite(chunk).all():
            raise PolicyError("The policy returned an action that is NaN or infinite.")
        return chunk

    def played(self, stored: Floats, states: Kinematics, commands: Floats) -> Floats:
        """Return the simulator's action for a stored one, at the last of the states."""
        action = self._uncommanded.copy()
        action[0, self._indices] = self._scales * stored[self._stored] + self._offsets
        for index, read, state_index in self._deltas:
            action[0, index] += read(states, commands)[-1, state_index]
        return action
