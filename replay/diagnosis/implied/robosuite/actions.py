"""Faults in robosuite's actions and in its controller's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.columns import split_slice
from replay.conventions.corrections import AnyCorrection, FromTool, Rescale
from replay.core.arrays import Floats
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, single
from replay.diagnosis.implied.robosuite.action_matcher import ActionViews
from replay.diagnosis.implied.robosuite.command_solver import OscProbe
from replay.diagnosis.implied.robosuite.dynamics import Dynamics
from replay.diagnosis.implied.search_episode import SearchEpisode, windows

_STEPS = 80  # whose commands are solved, in all episodes together
_NEAR, _ON = 0.6, 2e-3  # errors, as a share of the command
_LARGE = 0.2
_KEPT, _STARTS = 20, 3
_FITTED_M = 3e-5  # with a smaller typical residual, other gains are not tried

Table = list[list[Floats]]  # commanded motions in the world frame, by episode, arm and row


def action_explanations(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    probes = [OscProbe(specimen) for specimen in specimens]
    count = _STEPS * (1 + len(probes[0].places)) // 2
    _choose(probes, count)
    if not probes[0].is_compiled:
        return ActionViews(probes).as_they_are()
    fullest = max(probes, key=lambda probe: len(probe.steps))
    dynamics = Dynamics(sorted(probes, key=lambda probe: probe is not fullest))
    if dynamics.spans_actions:  # each step is slow to simulate, and no fit will be exact
        _choose(probes, _STEPS // 3)
    views = ActionViews(probes)
    if views.turn_width not in ((3, 4, 6, 9) if views.arms[0].count == 6 else (0,)):
        return []
    if (order := views.order_of_poses()).faults:
        return [order + own for own in action_explanations([s.after(order) for s in specimens])]
    options = best(_explanations(views, probes), _KEPT)
    first, is_settled = dynamics.explanation() + options[0], all(p.is_settled for p in probes)
    is_settled |= dynamics.spans_actions
    is_on = not options[0].is_rough and _miss_share(views, probes, options[0]) < _ON
    if not is_settled and not is_on and _fit_together(views, probes, options, dynamics):
        views = ActionViews(probes, is_fitted=True)
        options = best(_explanations(views, probes), _KEPT)
    found = [dynamics.explanation() + explanation for explanation in options]
    is_plainer = len(first.kinds) <= len(found[0].kinds) and first.claims != found[0].claims
    if is_plainer:
        found.append(replace(first, misfit=found[0].misfit + 0.1))
    return best(found)


def _choose(probes: Sequence[OscProbe], count: int) -> None:
    chosen = windows([probe.specimen for probe in probes], count, [p.is_free for p in probes])
    for probe, rows in zip(probes, chosen, strict=True):
        probe.choose(rows)


def _fit_together(
    views: ActionViews, probes: Sequence[OscProbe], options: list[Explanation], dynamics: Dynamics
) -> bool:
    """From the rough answer that misses least. Whether one was near enough to start from."""
    starts = [*options[:_STARTS], *_bare_forms(options)]
    tables = [[_world_moves(views, probe, own) for probe in probes] for own in starts]
    tables += [own for table in tables[_STARTS:] for own in _filling_the_range(views, table)]
    tables.append(_regressed(probes, [_world_moves(views, p, Explanation()) for p in probes]))
    fullest = int(np.argmax([len(probe.steps) for probe in probes]))
    misses = [probes[fullest].miss_share(table[fullest]) for table in tables]
    if min(misses) > _NEAR:
        return False
    table = tables[int(np.argmin(misses))]
    fitted = OscProbe.restart(probes, table, ())
    if fitted.miss_m > _FITTED_M:
        with_gains = OscProbe.restart(probes, table, dynamics.gains)
        if with_gains.miss_m < fitted.miss_m / 2:
            dynamics.adjust(np.exp(with_gains.extras))
        else:
            dynamics.adjust(np.ones(2))
            OscProbe.restart(probes, table, ())
    return True


def _regressed(probes: Sequence[OscProbe], table: Table) -> Table:
    """Through the linear map that comes nearest to the commands of the single steps."""
    moves = [np.pad(own, ((0, 0), (0, 0), (0, 1)), constant_values=_LARGE) for own in table]
    solved = np.concatenate([probe.commands(0) for probe in probes], axis=1)
    maps = []
    for stored, commands in zip(np.concatenate(moves, axis=1), solved, strict=True):
        rows = np.isfinite(commands[:, 0] + stored[:, 0])
        maps.append(np.linalg.lstsq(stored[rows], commands[rows], rcond=1e-3)[0])
    return [list(own @ np.array(maps)) for own in moves]


def _filling_the_range(views: ActionViews, table: Table) -> Iterator[Table]:
    """A policy that saturates the motors goes from one limit to the other."""
    moves = np.concatenate([np.array(own) for own in table], axis=1)
    low, high = (how(np.nan_to_num(moves), axis=1, keepdims=True) for how in (np.min, np.max))
    unit = views.arms[0].unit
    largest = np.maximum(-low, high).reshape(len(moves), 1, -1, 3).max(axis=3).repeat(3, axis=2)
    for middle, half in ((0 * low, largest), ((high + low) / 2, (high - low) / 2)):
        yield [list((np.array(own) - middle) / (half + 1e-12) * unit) for own in table]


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
    bare = (own.without_fitted_numbers() for own in options)
    return best((Explanation(), *(replace(own, misfit=0) for own in bare)), _STARTS + 1)


def _world_moves(views: ActionViews, probe: OscProbe, explanation: Explanation) -> list[Floats]:
    """What it makes of the stored actions: by arm and row, in metres and radians."""
    specimen, rows = probe.specimen, probe.log.rows
    corrected = specimen.after(explanation)
    actions = corrected.sheet.read([views.column])[specimen.sheet.lost_first :][:rows]
    actions = np.pad(actions, ((0, rows - len(actions)), (0, 0)))
    stated = corrected.convention.controller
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
    words, cure = f"{actual}, where {declared} are declared", "replayed as such"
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
        Fault(
            "absolute_vs_delta",
            ACTIONS,
            words,
            "converted to deltas",
            tuple(corrections),
            price=1.1,
        )
    )


def _as_output_limits(views: ActionViews, explanation: Explanation) -> Iterator[Explanation]:
    """The same scale in the controller, which clips before it scales."""
    arm = views.arms[0]
    if fault := next((f for f in explanation.faults if f.kind == "scale"), None):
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
