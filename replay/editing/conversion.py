"""Converting one episode, into the changes that a writer stores."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from replay.backends.actions import ConvertedActions, Target
from replay.backends.registry import backend_of
from replay.conventions.columns import as_table, is_numeric
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.schema import Columns
from replay.core.arrays import Floats, Ints
from replay.core.errors import NoOpenGL, ReplayError, Unreadable, Unverifiable
from replay.formats.base import Record
from replay.formats.dataset import Entry
from replay.formats.done_flags import DONE_FLAGS
from replay.formats.writers import can_hold_new_images
from replay.pipeline.job import Outcome
from replay.pipeline.load import Loader
from replay.report.model import Conversion

if TYPE_CHECKING:
    from replay.backends.following import Motion

_JPEG_LENGTHS = "compress_len"  # ACT's, which goes with its frames


@dataclass
class EpisodeChanges:
    """The new columns of an episode. They are a writer's `RecordChanges`."""

    changed: dict[str, NDArray[Any]] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    source_rows: Ints | None = None
    dropped_first: int = 0
    dropped_last: int = 0

    def as_stored(self, column: str) -> NDArray[Any]:
        return self.changed[column]

    def kept(self, count: int) -> slice:
        return slice(None)

    def store(self, record: Record, name: str, table: Floats) -> None:
        """Add a table in the shape and the precision of the column that it replaces."""
        old = record.columns[name]
        is_as_wide = table.shape[1] == np.prod(old.shape[1:])
        values = table.reshape(-1, *old.shape[1:]) if is_as_wide else table
        is_exact = old.dtype.kind == "f" or np.array_equal(values.astype(old.dtype), values)
        self.changed[name] = values.astype(old.dtype if is_exact else np.float32)


class ConvertedEpisode(BaseModel):
    """What became of an episode. Its changes wait in a file."""

    id: str
    position: int
    video: None = None
    failure: str | None = None
    largest_delta: float = 1.0
    conversion: Conversion | None = None  # if its actions were solved for
    notes: list[str] = []


@dataclass(frozen=True)
class ConversionJob:
    loader: Loader
    target: Target
    folder: Path  # where the changes wait until all episodes are converted
    video_dir: Path = Path("videos")

    def run(self, entry: Entry, saved_fingerprint: str | None = None) -> Outcome:
        name = entry.full_id(entry.source.label(entry.index).id)
        result = ConvertedEpisode(id=name, position=entry.position)
        try:
            changes, actions = self._convert(entry, result)
        except (Unreadable, Unverifiable) as error:
            result.failure = str(error)
        else:
            with self._file(entry).open("wb") as file:
                pickle.dump((changes, replace(actions, columns={}, motion=None)), file)
        return Outcome(result)

    def stored(self, entry: Entry) -> tuple[EpisodeChanges, ConvertedActions]:
        """Return what `run` left in this run's own folder."""
        with self._file(entry).open("rb") as file:
            changes, actions = pickle.load(file)
        return changes, actions

    def _file(self, entry: Entry) -> Path:
        return self.folder / str(entry.position)

    def video_file(self, result: ConvertedEpisode) -> None:
        return None

    def lost(self, episode_id: str, position: int, cause: str) -> ConvertedEpisode:
        return ConvertedEpisode(id=episode_id, position=position, failure=f"Its worker {cause}.")

    def _convert(
        self, entry: Entry, result: ConvertedEpisode
    ) -> tuple[EpisodeChanges, ConvertedActions]:
        corrected = self.loader.correct(entry, entry.source.read(entry.index))
        if corrected.dropped_first or corrected.dropped_last:
            raise ReplayError("The convention drops rows. Run replay fix, and convert its copy.")
        record = corrected.record()
        episode = replace(self.loader.decode(entry, record), is_corrected=bool(corrected.changed))
        columns = self.loader.resolve(entry, record).convention.columns
        actions = backend_of(episode.setup).convert(episode, record, columns, self.target)
        changes = EpisodeChanges({name: corrected.as_stored(name) for name in corrected.changed})
        result.largest_delta = actions.largest
        if (motion := actions.motion) is None:
            for name, table in actions.columns.items():  # whose last row may be padding
                padding = len(record.columns[name]) - len(table)
                changes.store(record, name, np.pad(table, ((0, padding), (0, 0)), "edge"))
        else:
            result.conversion = Conversion(
                tool_mm=motion.tool_mm, object_mm=motion.object_mm, was_solved=motion.was_solved
            )
            new = _NewMotion(record, columns, motion, changes)
            result.notes += new.add_columns(actions.columns)
            result.notes += new.add_images(can_hold_new_images(entry.source))
        own = {part.partition("[")[0] for part in episode.other_columns}
        own |= {name for name in record.columns if name.startswith(("action_dict/", "actions_abs"))}
        own = {n for n in own if n in record.columns and record.columns[n].dtype.kind == "f"}
        if stale := {n for n in own - {*actions.columns, *changes.removed} if "action" in n}:
            changes.removed |= stale
            result.notes.append(f"Left out, as forms of the old actions: {_listed(stale)}.")
        _subtract_states(record, changes, actions)
        changes.changed = {n: v for n, v in changes.changed.items() if n not in changes.removed}
        return changes, actions


def _listed(names: set[str] | list[str]) -> str:
    return ", ".join(sorted(names))


def _subtract_states(record: Record, changes: EpisodeChanges, actions: ConvertedActions) -> None:
    if actions.added_states:
        names = {
            n.partition("[")[0]
            for each in actions.added_states
            for n in (*each.columns, *each.state)
        }
        columns = {name: changes.changed.get(name, record.columns[name]) for name in names}
        deltas = CorrectedRecord(replace(record, columns=columns))
        for each in actions.added_states:
            each.model_copy(update={"do": "subtract_state"}).apply(deltas)
        changes.changed |= {name: deltas.as_stored(name) for name in deltas.changed}


class _NewMotion:
    """Replaces all that an episode stores of its motion with that of a replay."""

    def __init__(
        self, record: Record, columns: Columns, motion: "Motion", changes: EpisodeChanges
    ) -> None:
        self._record, self._columns, self._motion, self._changes = record, columns, motion, changes
        old_steps = len(motion.replayer.episode.actions)
        self._more_rows = len(motion.actions) - old_steps
        self._by_step = [
            n for n, v in record.columns.items() if len(v) in (old_steps, old_steps + 1)
        ]
        self._rows = min(len(record.columns[name]) for name in self._by_step)
        changes.source_rows, changes.dropped_last = self._source_rows(self._rows), -self._more_rows

    def _source_rows(self, count: int) -> Ints:
        stride = self._motion.replayer.episode.setup.rate_hz / self._motion.rate_hz
        return np.minimum(np.arange(count + self._more_rows) * stride + 0.5, count - 1).astype(int)

    def _store(self, name: str, table: Floats, lead_rows: int = 0) -> None:
        rows = np.arange(len(self._record.columns[name]) + self._more_rows) + lead_rows
        self._changes.store(self._record, name, table[np.minimum(rows, len(table) - 1)])

    def add_columns(self, actions: dict[str, Floats]) -> Iterator[str]:
        """Store each column that has a row for each step, and yield notes on the others."""
        from replay.backends.observer import Observer

        record, motion, episode = self._record, self._motion, self._motion.replayer.episode
        new = actions | self._outcomes()
        if episode.states is not None:
            times_s = episode.states[0, 0] + np.arange(len(motion.states.qpos)) / motion.rate_hz
            new[self._columns.states] = np.c_[times_s, motion.states.qpos, motion.states.qvel]
        others = [name for name in self._by_step if name not in new]
        # Flags, counters and rewards are no observations, and are taken from the nearest row.
        kept = [n for n in others if not _is_measured(n, record.columns[n])]
        observer = Observer(motion.replayer, record, [name for name in others if name not in kept])
        first = motion.replayer.log.commands
        commands = np.vstack([motion.actions[:1] if first is None else first[:1], motion.actions])
        for name, table in (new | observer.columns(motion.states, commands)).items():
            self._store(name, table, observer.lead_rows.get(name, 0))
        for name in kept:
            rows = self._source_rows(len(record.columns[name]))
            rows[-1] = -1 if name in DONE_FLAGS else rows[-1]
            if is_numeric(record, name) or self._more_rows:
                self._changes.changed[name] = record.columns[name][rows]
        if rewards := [
            name for name in kept if "reward" in name and np.ptp(as_table(record, name))
        ]:
            yield f"Kept from the original, at the same times: {_listed(rewards)}."
        if observer.unknown:
            self._changes.removed.update(observer.unknown)
            yield f"Left out, since the replay cannot compute them: {_listed(observer.unknown)}."

    def _outcomes(self) -> dict[str, Floats]:
        """Return a success flag and a sparse reward, by the task's rule."""
        from replay.backends.physics.success import solved

        names = {self._columns.success, self._columns.rewards}.intersection(self._by_step)
        if (is_solved := solved(self._motion.states)) is None:
            return {}
        tables = {name: as_table(self._record, name) for name in names}
        flags = (name for name, table in tables.items() if np.isin(table, (0, 1)).all())
        return dict.fromkeys(flags, is_solved[1:, None].astype(float))

    def add_images(self, can_hold: bool) -> Iterator[str]:
        """Render the logged cameras anew, or else leave them out."""
        loaders, drawn = self._record.image_loaders, list[str]()
        if loaders and can_hold:
            with suppress(NoOpenGL):
                drawn = self._render(dict(loaders))
        if lost := [name for name in loaders if name not in drawn]:
            self._changes.removed.update(lost)
            yield f"Left out, since they show the old motion: {_listed(lost)}."
        if drawn:
            yield f"Rendered anew: {_listed(drawn)}."
        self._changes.removed.add(_JPEG_LENGTHS)

    def _render(self, loaders: dict[str, Callable[[int], Any]]) -> list[str]:
        from replay.video.cameras import Cameras

        replayer, qpos = self._motion.replayer, self._motion.states.qpos
        if not replayer.log.objects or _JPEG_LENGTHS in self._record.columns:
            return []
        origins = [signal.origin for signal in replayer.episode.signals if signal.origin]
        # A frame belongs to the row of the observations that are stored in its group.
        leads = {origin.column.partition("/")[0]: origin.lead_rows for origin in origins}
        with closing(Cameras(replayer.episode.setup)) as cameras:
            names = [
                name for name, load in loaders.items() if cameras.add_logged(name, load, qpos[0])
            ]
            frames = [cameras.draw(row) for row in qpos]
        for name in names:
            rows = np.arange(self._rows + self._more_rows) + leads.get(name.partition("/")[0], 0)
            rows = np.minimum(rows, len(frames) - 1)
            self._changes.changed[name] = np.array([frames[row][name] for row in rows])
        return names


def _is_measured(name: str, values: NDArray[Any]) -> bool:
    is_outcome = any(word in name for word in ("reward", "done", "success"))
    return values.dtype.kind == "f" and bool(values.size) and not is_outcome
