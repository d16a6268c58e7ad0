"""The explanations that are worth a replay, for episodes that fail alike."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from replay.conventions import rotations
from replay.conventions.corrections import Reencode
from replay.diagnosis.bench import Bench, Case
from replay.diagnosis.evidence import (
    osc_actions,
    robosuite_observations,
    servo_actions,
    servo_observations,
)
from replay.diagnosis.evidence.servo_dynamics import dynamics_explanations
from replay.diagnosis.evidence.specimen import Specimen
from replay.diagnosis.explanation import Explanation, Fault, best, rate_fault, single
from replay.diagnosis.matching.turns import encoding_words
from replay.episode import RobosuiteSetup, ServoSetup
from replay.errors import Unreadable, Unverifiable, WrongWidth

_TRIED_ROOTS, _NEAR_COST = 3, 20.0
_MATCHING_STEPS = 600  # what the fits cost, in steps of a verification
_MOST_WIDTHS = 12


def usual_rate(bench: Bench, case: Case) -> Explanation:
    """The robot's own, if another is stated. Solved joint targets absorb a wrong rate."""
    specimen = Specimen(bench, case, Explanation())
    with suppress(Unreadable, Unverifiable):
        setup = specimen.episode.setup
        if isinstance(setup, ServoSetup) and servo_observations.is_exact(specimen):
            usual_hz = setup.environment.rate_hz
            return Explanation((rate_fault(usual_hz, setup.rate_hz),) * (usual_hz != setup.rate_hz))
    return Explanation()


def candidates(bench: Bench, cases: Sequence[Case], start: Explanation) -> list[Explanation]:
    """The cheapest first. An episode that cannot be read under any of them has none."""
    specimens = [Specimen(bench, case, start) for case in cases]
    bench.steps_spent += _MATCHING_STEPS
    with suppress(Unreadable, Unverifiable):
        widths = _widths(specimens)
        own = _candidates([specimen.after(widths) for specimen in specimens])
        return [start + widths + explanation for explanation in own]
    return []


def _candidates(specimens: Sequence[Specimen]) -> list[Explanation]:
    options: list[Explanation] = []
    if isinstance(specimens[0].episode.setup, RobosuiteSetup):
        roots = robosuite_observations.observation_explanations(specimens)
        if specimens[0].episode.states is not None:  # then the actions need no observation
            actions = osc_actions.action_explanations(specimens) or [Explanation()]
            return best(own + root for root in roots for own in actions)
        for root in roots[:1]:
            actions = osc_actions.action_explanations([own.after(root) for own in specimens])
            options += [root + own for own in actions]
            options += [other + actions[0] for other in roots[1:] if actions]
        return best(options)
    specimens = _like_the_first(specimens)
    return _with_actions(specimens, servo_observations.observation_explanations(specimens))


def _like_the_first(specimens: Sequence[Specimen]) -> list[Specimen]:
    """A part that is all zeros is taken for unused, so equal columns can hold other parts."""

    def parts(specimen: Specimen) -> object:
        episode = specimen.episode
        return [*episode.setup.commands], [signal.quantity for signal in episode.signals]

    return [own for own in specimens if parts(own) == parts(specimens[0])]


def with_other_joints(bench: Bench, cases: Sequence[Case]) -> list[Explanation]:
    """That take the actions as right and the measured joints as wrong, where both are replayed."""
    specimens = [Specimen(bench, case, Explanation()) for case in cases]
    with suppress(Unreadable, Unverifiable):
        is_servo = not isinstance(specimens[0].episode.setup, RobosuiteSetup)
        if is_servo and servo_observations.is_exact(specimens[0]):
            specimens = _like_the_first(specimens)
            return _with_actions(specimens, servo_observations.by_replay(specimens))
    return []


def _with_actions(specimens: Sequence[Specimen], roots: list[Explanation]) -> list[Explanation]:
    options: list[Explanation] = []
    for root in (own for own in roots[:_TRIED_ROOTS] if own.cost < roots[0].cost + _NEAR_COST):
        with suppress(Unreadable, Unverifiable):
            corrected = _like_the_first([own.after(root) for own in specimens])
            options += [root + own for own in servo_actions.action_explanations(corrected)]
    return best(options)


def with_other_dynamics(
    bench: Bench, case: Case, tried: Sequence[Explanation]
) -> Iterator[Explanation]:
    """A wrong rate looks a little like a shift or a scale, so those are also left out."""
    starts = [Explanation()]
    for own in tried[:1]:
        plain = own.without("time_shift")
        starts += [plain.without("scale", "normalized"), own]
    for start in best(starts):
        specimen = Specimen(bench, case, start)
        with suppress(Unreadable, Unverifiable):
            setup = specimen.episode.setup
            if not isinstance(setup, RobosuiteSetup) and servo_observations.is_exact(specimen):
                yield from (
                    replace(start, misfit=0) + own for own in best(dynamics_explanations(specimen))
                )


def _widths(specimens: Sequence[Specimen]) -> Explanation:
    """Rotations that have another encoding's width, each under the reading that fits it best."""
    columns: list[WrongWidth] = []
    while len(columns) < _MOST_WIDTHS:
        try:
            _ = specimens[0].after(_reencoded(columns, None)).episode
            break
        except WrongWidth as error:
            if not _encodings(error):
                raise
            columns.append(error)
    if not columns:
        return Explanation()

    def misfit(encoding: str) -> float:
        specimen = specimens[0].after(_reencoded(columns, encoding))
        return specimen.rotation_misfit_rad()

    return _reencoded(columns, min(_encodings(columns[0]), key=misfit))


def _encodings(error: WrongWidth) -> list[str]:
    width = error.own.stop - error.own.start
    return [name for name in rotations.ENCODINGS if rotations.width_of(name) == width]


def _reencoded(columns: Sequence[WrongWidth], encoding: str | None) -> Explanation:
    total = Explanation()
    for error in columns:
        own = encoding if encoding in _encodings(error) else _encodings(error)[0]
        name = f"{error.column}[{error.own.start}:{error.own.stop}]"
        words = f"{encoding_words(str(own))}, where {encoding_words(error.encoding)} are declared"
        correction = Reencode(columns=(name,), stored_as=str(own), to=error.encoding)
        total += single(
            Fault("rotation_encoding", f"'{error.column}'", words, "converted", (correction,))
        )
    return total
