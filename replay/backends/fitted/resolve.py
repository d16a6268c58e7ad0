"""Deciding once for a dataset what its columns mean, and fitting its robot to a sample."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from replay.backends.fitted.axes import CommandedAxis, EntryNames, axes_of
from replay.backends.fitted.chain_fitting import ChainFit, fit_chains, with_saved_chains
from replay.backends.fitted.environment import FittedEnvironment, ModelFile
from replay.backends.fitted.model import save_environment
from replay.backends.fitted.response_fit import ResponseFit
from replay.backends.fitted.setup import DatasetFit
from replay.backends.servo.decode import decode_servo
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.resolve import ServoResolved, tables_with_joints, with_arms_of
from replay.backends.servo.setup import ServoSetup
from replay.conventions.columns import as_table, split_slice
from replay.conventions.inference.infer import Reading, infer
from replay.conventions.inference.slots import entry_names
from replay.conventions.schema import Convention
from replay.core.episode import Episode
from replay.core.errors import Unreadable, Unverifiable
from replay.formats.base import Record

_USUAL_RATE_HZ = 30.0
_RATE_ATTRIBUTES = ("fps", "frame_rate", "rate_hz", "control_freq")


@dataclass(frozen=True)
class FittedResolved(ServoResolved):
    """How a dataset is read, with what was fitted to it."""

    fit: DatasetFit = field(default_factory=DatasetFit)

    @property
    def is_empty(self) -> bool:
        return not self.fit.response.axes and self.fit.why_no_chain is not None

    @property
    def convention_to_write(self) -> Convention:
        if not self.fit.chains:
            return self.convention
        poses = self.convention.poses.model_copy(update={"frame": None})  # a fit absorbs the frame
        return self.convention.model_copy(update={"poses": poses})

    @property
    def save_environment(self) -> Callable[[Path], None] | None:
        is_saved_already = self.fit.why_no_chain is None and not self.fit.chains
        if self.is_empty or is_saved_already:
            return None
        return partial(save_environment, self.environment, self.fit.response)


def name_in_fit(record: Record) -> str:
    return f"{record.file.name}/{record.id}"


def resolve_unknown_robot(
    sample: Sequence[Record], stated: Convention, given: ServoEnvironment | ModelFile | None
) -> FittedResolved:
    """Infer the tables that the convention leaves empty, and fit the robot that they describe."""
    stated, rate_hz, assumed = _with_rate(stated, sample[0])
    readings = list(_readings(sample, stated, rate_hz))
    conventions = [convention for convention, _ in readings]
    is_saved = isinstance(given, ServoEnvironment) and not given.has_dynamics
    if isinstance(given, ServoEnvironment) and is_saved and given.model:
        chain_fit = with_saved_chains(sample, conventions, given)
    else:
        if isinstance(given, ServoEnvironment) and is_saved:
            conventions = [with_arms_of(given, sample, convention) for convention in conventions]
        chain_fit = fit_chains(sample, conventions, rate_hz)
    reading = readings[chain_fit.choice][1]
    tables = tables_with_joints(sample, chain_fit.convention)
    episodes = dict(_decoded(sample, chain_fit, tables))
    names = _entry_names(sample[0], chain_fit.convention)
    axes = {name: axes_of(episode, names) for name, episode in episodes.items()}
    assumed += [*reading.assumed, *chain_fit.assumed]
    fit = DatasetFit(
        _response(axes, rate_hz, given, assumed),
        names,
        chain_fit.chains,
        chain_fit.why_none,
        chain_fit.poses_disagree,
        guessed_scales=tuple(reading.guessed_scales),
    )
    if given is not None and not is_saved and episodes:
        from replay.backends.fitted.given_robot import match_robot  # it imports MuJoCo

        robot, note = match_robot(
            given, _joint_names(next(iter(episodes.values())), names), rate_hz
        )
        fit, assumed = replace(fit, given=robot), [*assumed, note]
    return FittedResolved(
        chain_fit.convention, chain_fit.environment, tuple(assumed), reading.bases, tables, fit
    )


def _with_rate(convention: Convention, record: Record) -> tuple[Convention, float, list[str]]:
    """Return the convention with a rate if the format states none, that rate, and a note on it."""
    if rate_hz := convention.recorder.rate_hz or record.rate_hz:
        return convention, rate_hz, []
    for name in _RATE_ATTRIBUTES:
        with suppress(TypeError, ValueError, KeyError):
            if 0 < (rate_hz := float(record.attributes[name])) < 1e4:
                return convention.with_recorder(rate_hz=rate_hz), rate_hz, []
    note = f"the rate is {_USUAL_RATE_HZ:g} Hz, since no file states one"
    return convention.with_recorder(rate_hz=_USUAL_RATE_HZ), _USUAL_RATE_HZ, [note]


def _readings(
    sample: Sequence[Record], stated: Convention, rate_hz: float
) -> Iterator[tuple[Convention, Reading]]:
    """Yield each way to read the dataset, the likeliest first. A stated table stays as it is."""
    if stated.observations and stated.actions:
        yield stated, Reading()
        return
    inference = infer(sample, rate_hz, stated.columns.actions)
    columns: dict[str, object] = {"actions": inference.action_column or stated.columns.actions}
    columns |= {"chunk_length": inference.chunk_length} if inference.chunk_length > 1 else {}
    for reading in inference.readings:
        update = {
            "observations": stated.observations or reading.observations,
            "actions": stated.actions or reading.actions,
            "columns": stated.columns.model_copy(update=columns),
        }
        is_mixed = stated.observations or stated.actions
        yield stated.model_copy(update=update), Reading() if is_mixed else reading


def _decoded(
    sample: Sequence[Record], chain_fit: ChainFit, tables: Sequence[str]
) -> Iterator[tuple[str, Episode[ServoSetup]]]:
    for record in sample:
        with suppress(Unreadable, Unverifiable):  # reported when that episode is verified
            episode = decode_servo(
                record, chain_fit.convention, chain_fit.environment, True, tables
            )
            yield name_in_fit(record), episode


def _entry_names(record: Record, convention: Convention) -> EntryNames:
    columns = {split_slice(key)[0] for key in convention.observations} & set(record.columns)
    with suppress(Unreadable):
        widths = {column: as_table(record, column).shape[1] for column in sorted(columns)}
        return {column: entry_names(record, column, width) for column, width in widths.items()}
    return {}


def _joint_names(episode: Episode[ServoSetup], names: EntryNames) -> dict[str, list[str]]:
    """Return the names of each arm's joints."""
    arms: dict[str, list[str]] = {}
    for signal in episode.signals:
        if signal.quantity.kind == "joints" and signal.quantity.of != "lift":
            origins = map(signal.origin_of, range(signal.values.shape[1]))
            own = [names[o.column][o.start] if o and o.column in names else "" for o in origins]
            arms.setdefault(signal.quantity.of, own)
    return arms


def _response(
    sample: Mapping[str, Mapping[str, CommandedAxis]],
    rate_hz: float,
    given: ServoEnvironment | ModelFile | None,
    assumed: list[str],
) -> ResponseFit:
    """Return the saved servos if they are for these axes, and otherwise fit new ones."""
    if not any(sample.values()):
        return ResponseFit()
    # SciPy and numba are slow to import.
    from replay.backends.fitted.response_fitting import copied_rows, fit_response

    if isinstance(given, FittedEnvironment) and given.response.axes:
        saved, copies = given.response.axes, copied_rows(list(sample.values()), rate_hz)
        arms = {
            key for axes in sample.values() for key, axis in axes.items() if not axis.is_gripper
        }
        if given.rate_hz == rate_hz and all(
            key in saved and (saved[key].copied_row is None) == (key not in copies) for key in arms
        ):
            assumed.append(f"the servos are those that were saved in {given.name}")
            return given.response
        assumed.append(f"the servos of {given.name} are not used: they are for other actions")
    return fit_response(sample, rate_hz)
