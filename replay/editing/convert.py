"""The public function `replay.convert`, which writes a copy with another form of actions."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from replay.api import verify
from replay.backends.actions import ActionForm, ConvertedActions, Target
from replay.conventions.schema import Controller, Convention
from replay.conventions.writing import write_pinned_convention
from replay.core.errors import ReplayError, choices_hint
from replay.core.files import atomic_path, check_writable, remove_abandoned, scratch_folder
from replay.core.text import plural
from replay.editing.conversion import ConversionJob, ConvertedEpisode, EpisodeChanges
from replay.editing.destination import check_paths, convention_path, stated_settings
from replay.editing.joint_deltas import state_in_modality, without_deltas
from replay.editing.tree import copy_tree
from replay.formats import writers
from replay.formats.base import Source
from replay.formats.dataset import Dataset, Entry
from replay.formats.hub import whole_copy
from replay.pipeline.episodes import RunOptions, run_episodes
from replay.pipeline.journal import Results, open_journal
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.workers import Workload
from replay.report.commands import command
from replay.report.model import Conversion, EpisodeResult, Report
from replay.report.writing import REPORT_FILE, write_report

_MOST_RATE_HZ = 1000


def convert(
    path: AnyPath,
    *,
    to: ActionForm,
    out: AnyPath,
    rate_hz: float | None = None,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    report: AnyPath | None = None,
    jobs: int | None = 1,
    progress: bool = False,
) -> Report:
    """Write a copy whose actions have another form, as `replay convert` does, and verify it.

    If `report` is given, report.json, report.html and keep.txt are written into that folder.
    """
    if to not in get_args(ActionForm):
        raise ReplayError(f"to cannot be '{to}'. {choices_hint(str(to), get_args(ActionForm))}")
    if rate_hz is not None and not 1 <= rate_hz <= _MOST_RATE_HZ:
        raise ReplayError(f"The rate must be from 1 to {_MOST_RATE_HZ} Hz.")
    options = RunOptions(jobs=jobs, progress=progress, stays_in_process=jobs == 1)
    source, target, loader = whole_copy(Path(path)), Path(out), Loader.of(config, env, assets)
    dataset = Dataset(source)
    check_paths(source, target, dataset)
    if report is not None:
        check_writable(Path(report))
    remove_abandoned(target)
    loader.resolve_datasets(dataset.entries)
    with scratch_folder(target) as folder, open_journal(None, [], ConvertedEpisode) as journal:
        job = ConversionJob(loader, Target(to, rate_hz and float(rate_hz)), folder)
        run_episodes(journal, Workload(job, dataset.entries), source, options)
        results: list[ConvertedEpisode] = list(Results(journal, dataset.entries))
        copy = _Copy(job, dataset, results)
        with atomic_path(target) as partial_copy:
            remaining = copy.write(source, partial_copy)
    convention, given = None, loader.options.keys() & {"env", "assets"}
    remaining = remaining.with_recorder(**dict.fromkeys(given))
    if stated_settings(remaining) or remaining.corrections:
        convention = convention_path(target)
        first = 0 if remaining.corrections else next(iter(stated_settings(remaining)))
        write_pinned_convention(remaining, convention, {first: f"How to read {target.name}."}, [])
        flags = loader.options | {"config": str(convention)}
        copy.notes.append(
            "The format has no words for all of the conversion. "
            f"To verify the copy: {command('verify', str(target), flags)}"
        )
    verified = verify(
        target, config=convention, env=env, assets=assets, jobs=jobs, progress=progress
    )
    converted = [result for result in results if result.failure is None]
    for episode, result in zip(verified.episodes, converted, strict=True):
        episode.conversion = result.conversion or _by_own_log(episode)
    verified.notes += [*copy.notes, _summary(verified.episodes)]
    if report is not None:
        write_report(verified, Path(report, REPORT_FILE))
    return verified


def _by_own_log(episode: EpisodeResult) -> Conversion:
    """Compare an episode that still holds its original's log."""
    tool, objects = (episode.open_loop.get(f"{what}_position_mm") for what in ("eef", "object"))
    return Conversion(
        tool_mm=tool.max if tool else None,
        object_mm=objects.max if objects else None,
        was_solved=episode.success.logged,
    )


def _summary(episodes: Sequence[EpisodeResult]) -> str:
    own = [(each.conversion, each.success.replayed) for each in episodes if each.conversion]
    distances_mm = [each.tool_mm for each, _ in own if each.tool_mm is not None]
    solved = [is_solved for each, is_solved in own if each.was_solved and is_solved is not None]
    text = f"{plural(len(episodes), 'episode')} converted."
    if distances_mm:
        text += f" The replayed tools stay within {max(distances_mm):.3g} mm of the original's."
    if all(is_solved is None for _, is_solved in own):
        return f"{text} Whether they solve their task is not known."
    if not solved:
        count = sum(bool(is_solved) for _, is_solved in own)
        return f"{text} No original is known to solve its task, and the copy solves {count}."
    return f"{text} Of the {len(solved)} that solved the task, the copy still solves {sum(solved)}."


class _Copy:
    """Writes the converted episodes, and collects notes for the user."""

    def __init__(
        self, job: ConversionJob, dataset: Dataset, results: list[ConvertedEpisode]
    ) -> None:
        self._job, self._results = job, results
        self._entries: dict[Source, list[Entry]] = {source: [] for source in dataset.sources}
        for entry in dataset.entries:
            self._entries[entry.source].append(entry)
        self.notes = list(dict.fromkeys(note for result in results for note in result.notes))
        if failed := [result for result in results if result.failure]:
            example = f"In {failed[0].id}: {failed[0].failure}"
            sources = {dataset.entries[result.position].source for result in failed}
            if len(failed) == len(results) or not all(map(writers.can_lose_episodes, sources)):
                raise ReplayError(
                    f"{len(failed)} of {plural(len(results), 'episode')} cannot be converted, "
                    f"so nothing was written. {example}"
                )
            self.notes.append(
                f"{len(failed)} of the {len(results)} episodes cannot be converted, and are left "
                f"out: {', '.join(result.id for result in failed)}. {example}"
            )
        self._limit = max(math.ceil(result.largest_delta) for result in results)
        if self._limit > 1:
            self.notes.append(
                f"Some deltas exceed 1, so the controller's range is now -{self._limit} to "
                f"{self._limit}, at the same scale."
            )

    def _changes(self, entry: Entry) -> EpisodeChanges:
        return self._job.stored(entry)[0]

    def write(self, path: Path, target: Path) -> Convention:
        """Write the copy, and return what it cannot state of itself."""
        is_new_motion = any(result.conversion for result in self._results)
        if path.is_dir():
            videos = [writers.video_files(source) for source in self._entries if is_new_motion]
            copy_tree(path, target, {source.path for source in self._entries}.union(*videos))
        conventions = []
        for source, entries in self._entries.items():
            failed = [entry for entry in entries if self._results[entry.position].failure]
            if len(failed) == len(entries):
                continue
            actions = self._job.stored(next(e for e in entries if e not in failed))[1]
            restate = actions.restate_within and actions.restate_within(max(self._limit, 1))
            destination, rate_hz = target / source.path.relative_to(path), self._job.target.rate_hz
            self.notes += writers.write_copy(
                source,
                destination,
                [partial(self._changes, entry) for entry in entries],
                restate,
                rate_hz if is_new_motion else None,
                [source.label(entry.index).id for entry in failed],
            )
            conventions.append(self._remaining(source, destination, actions))
        return conventions[0]

    def _remaining(self, source: Source, copy: Path, actions: ConvertedActions) -> Convention:
        changes = without_deltas(self._job.loader.changes, actions.absolute_origins)
        is_stated = state_in_modality(copy, actions)
        update = {"corrections": () if is_stated else actions.added_states}
        changes = changes.model_copy(update=update | {"controller": Controller()})
        if actions.restate_within or writers.can_hold_rate(source):
            return changes.with_recorder(rate_hz=None)
        return changes.with_recorder(rate_hz=self._job.target.rate_hz or changes.recorder.rate_hz)
