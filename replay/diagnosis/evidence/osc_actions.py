"""Faults in robosuite's actions and in its controller's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.arrays import Floats
from replay.conventions.columns import split_slice
from replay.conventions.corrections import AnyCorrection, FromTool, Rescale
from replay.diagnosis.evidence.osc_dynamics import Dynamics
from replay.diagnosis.evidence.osc_probe import OscProbe
from replay.diagnosis.evidence.osc_views import ActionViews
from replay.diagnosis.evidence.specimen import Specimen, windows
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, single

_STEPS = 80  # in all, of which the commands are solved
_NEAR, _ON = 0.6, 2e-3  # a miss, as a share of the command
_LARGE = 0.2  # an action
_KEPT, _STARTS = 20, 3


def action_explanations(specimens: Sequence[Specimen]) -> list[Explanation]:
    probes = [OscProbe(specimen) for specimen in specimens]
    count = _STEPS * (1 + len(probes[0].places)) // 2
    for probe, rows in zip(
        probes, windows(specimens, count, [p.is_free for p in probes]), strict=True
    ):
        probe.choose(rows)
    if not probes[0].is_compiled:
        return ActionViews(probes).as_they_are()
    fullest = max(probes, key=lambda probe: len(probe.steps))
    dynamics = Dynamics(sorted(probes, key=lambda probe: probe is not fullest))
    views = ActionViews(probes)
    if views.turn_width not in ((3, 4, 6, 9) if views.arms[0].count == 6 else (0,)):
        return []
    options = best(_explanations(views, probes), _KEPT)
    first, is_settled = dynamics.explanation() + options[0], all(p.is_settled for p in probes)
    for with_gains in () if is_settled else (False, True):
        # Saturated motors hide part of each action. From a rough answer, all steps together tell.
        if not options[0].is_rough and _miss_share(views, probes, options[0]) < _ON:
            break
        starts = [*options[:_STARTS], *_bare_forms(options)]
        tables = [[_world_moves(views, probe, own) for probe in probes] for own in starts]
        misses = [fullest.miss_share(table[probes.index(fullest)]) for table in tables]
        if not _ON / 10 < min(misses) < _NEAR:
            break
        factors = OscProbe.restart(
            probes, tables[int(np.argmin(misses))], dynamics.gains * with_gains
        )
        if with_gains:
            dynamics.adjust(factors)
        views = ActionViews(probes, is_fitted=True)
        options = best(_explanations(views, probes), _KEPT)
    found = [dynamics.explanation() + explanation for explanation in options]
    return best(
        [
            *found,
            *[replace(first, misfit=found[0].misfit)] * (len(first.kinds) <= len(found[0].kinds)),
        ]
    )


def _explanations(views: ActionViews, probes: Sequence[OscProbe]) -> list[Explanation]:
    declared, deltas = views.arms[0].declared, views.as_deltas()
    if not declared["is_delta"]:
        mode = _mode("deltas", "absolute poses", input_type="delta")
        return [*views.as_poses(is_in_world=False), *(own + mode for own in deltas)]
    options = [*deltas, *_as_output_limits(views, deltas[0])]
    if "normalized" not in deltas[0].kinds and _miss_share(views, probes, deltas[0]) < 0.05:
        return options
    poses = views.as_poses(is_in_world=False)
    options += [own + _mode("absolute poses", "deltas", input_type="absolute") for own in poses]
    if declared["is_in_base_frame"]:
        settings = {"input_type": "absolute", "input_ref_frame": "world"}
        mode = _mode("absolute poses in the world", "deltas", **settings)
        options += [own + mode for own in views.as_poses(is_in_world=True)]
    computed = views.as_poses(is_in_world=True, are_computed=True)[0]
    return [*options, computed + _made_deltas(views, probes[0])]


def _bare_forms(options: Sequence[Explanation]) -> list[Explanation]:
    """Each without the numbers that were fitted to it, which noise may have led astray."""
    bare = (own.without("scale").without("normalized").without("frame") for own in options)
    return best((replace(own, misfit=0) for own in bare), _STARTS)


def _world_moves(views: ActionViews, probe: OscProbe, explanation: Explanation) -> list[Floats]:
    """What it makes of the stored actions: by arm and row, in metres and radians."""
    specimen, rows = probe.specimen, probe.log.rows
    corrected = specimen.after(explanation)
    actions = corrected.sheet.read([views.column])[specimen.sheet.lost_first :][:rows]
    actions, stated = (
        np.pad(actions, ((0, rows - len(actions)), (0, 0))),
        corrected.convention.controller,
    )
    pairs = zip(views.arms, probe.places, strict=True)
    return [arm.world_moves_of(actions[:, places], stated, probe) for arm, places in pairs]


def _miss_share(views: ActionViews, probes: Sequence[OscProbe], explanation: Explanation) -> float:
    """How far its large commands are from the implied ones, on the better third of the steps."""
    shares = []
    for probe in probes:
        moves = _world_moves(views, probe, explanation)
        for arm, own, solved in zip(views.arms, moves, probe.commands(0), strict=True):
            sizes = np.linalg.norm(solved / arm.unit, axis=1)
            misses = np.linalg.norm(
                (np.clip(own / arm.unit, *arm.limits) - solved / arm.unit), axis=1
            )
            shares += list(
                (misses / (sizes + 1e-9))[sizes > min(_LARGE, np.nanmax(sizes, initial=0) / 2)]
            )
    return float(np.quantile(shares, 0.3)) if shares else 0.0


def _mode(actual: str, declared: str, **settings: str) -> Explanation:
    words, cure = f"{actual}, where {declared} are declared", "played as such"
    return single(Fault("absolute_vs_delta", ACTIONS, words, cure, (), {"controller": settings}))


def _made_deltas(views: ActionViews, probe: OscProbe) -> Explanation:
    """For poses that were computed from deltas, and that no controller was ever given."""
    corrections: list[AnyCorrection] = []
    for arm, places in zip(views.arms, probe.places, strict=True):
        names = tuple(f"{views.column}[{first}:{first + 3}]" for first in places[::3])
        for name, what, unit in zip(names, ("position", "rotation"), arm.unit[::3], strict=False):
            stated = {"do": f"subtract_tool_{what}", "columns": [name], "unit": unit}
            corrections.append(
                FromTool.model_validate(stated | {"tool": f"{arm.arm.name}_eef_site"})
            )
        corrections += arm.to_declared_axes(names)
    words = "absolute poses, where deltas are declared"
    return single(
        Fault("absolute_vs_delta", ACTIONS, words, "made deltas", tuple(corrections), price=1.1)
    )


def _as_output_limits(views: ActionViews, explanation: Explanation) -> Iterator[Explanation]:
    """The same scale in the controller, which clips before it scales."""
    arm = views.arms[0]
    for fault in [fault for fault in explanation.faults if fault.kind == "scale"][:1]:
        correction, scale = fault.corrections[0], np.ones(len(views.arms) * (arm.count + 1))
        assert isinstance(correction, Rescale)
        every = np.arange(len(scale))
        scale[np.concatenate([every[split_slice(name)[1]] for name in correction.columns])] = (
            correction.scale
        )
        limits = arm.declared["output_range"][: arm.count].T * scale[: arm.count]
        low, high = limits.round(9).tolist()
        words = f"The controller's output_max is {', '.join(f'{own:.4g}' for own in high)}"
        settings = {"controller": {"output_min": low, "output_max": high}}
        twin = Fault("scale", "", words, "with those limits", (), settings, fault.price + 0.2)
        yield explanation.without("scale") + single(twin)
