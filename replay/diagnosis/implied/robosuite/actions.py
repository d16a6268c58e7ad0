"""Faults in robosuite's actions and in its controller's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.columns import split_slice
from replay.conventions.corrections import AnyCorrection, FromTool, Rescale
from replay.core.arrays import Floats
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, single
from replay.diagnosis.implied.robosuite.action_matcher import ActionMatcher
from replay.diagnosis.implied.robosuite.command_solver import CommandSolver
from replay.diagnosis.implied.robosuite.dynamics import DynamicsFit
from replay.diagnosis.implied.search_episode import SearchEpisode, windows

_SOLVED_STEPS = 80  # whose commands are solved, in all episodes together
_NEAR_SHARE, _EXACT_SHARE = 0.6, 2e-3  # errors, as a share of the command
_LARGE_ACTION = 0.2
_KEPT_EXPLANATIONS, _FIT_STARTS = 20, 3
_FITTED_M = 3e-5  # with a smaller typical residual, other gains are not tried

Motions = list[list[Floats]]  # commanded motions in the world frame, by episode, arm and row


def action_explanations(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Solve for the commands, and return explanations of the actions and the controller."""
    solvers = [CommandSolver(episode) for episode in episodes]
    count = _SOLVED_STEPS * (1 + len(solvers[0].dims)) // 2
    _choose_rows(solvers, count)
    if not solvers[0].is_compiled:
        return ActionMatcher(solvers).as_raw_actions()
    fullest = max(solvers, key=lambda solver: len(solver.steps))
    dynamics = DynamicsFit(sorted(solvers, key=lambda solver: solver is not fullest))
    if dynamics.spans_actions:  # each step is slow to simulate, and no fit will be exact
        _choose_rows(solvers, _SOLVED_STEPS // 3)
    matcher = ActionMatcher(solvers)
    if matcher.rotation_width not in ((3, 4, 6, 9) if matcher.arms[0].count == 6 else (0,)):
        return []
    if (order := matcher.order_of_poses()).faults:
        return [
            order + explanation
            for explanation in action_explanations([episode.after(order) for episode in episodes])
        ]
    options = best(_explanations(matcher, solvers), _KEPT_EXPLANATIONS)
    first = dynamics.explanation() + options[0]
    is_settled = all(solver.is_settled for solver in solvers) or dynamics.spans_actions
    is_exact = (
        not options[0].is_poor_fit and _error_share(matcher, solvers, options[0]) < _EXACT_SHARE
    )
    if not is_settled and not is_exact and _fit_together(matcher, solvers, options, dynamics):
        matcher = ActionMatcher(solvers, is_fitted=True)
        options = best(_explanations(matcher, solvers), _KEPT_EXPLANATIONS)
    found = [dynamics.explanation() + explanation for explanation in options]
    is_simpler = len(first.kinds) <= len(found[0].kinds) and first.claims != found[0].claims
    if is_simpler:
        found.append(replace(first, misfit=found[0].misfit + 0.1))
    return best(found)


def _choose_rows(solvers: Sequence[CommandSolver], count: int) -> None:
    chosen = windows(
        [solver.episode for solver in solvers], count, [solver.is_free for solver in solvers]
    )
    for solver, rows in zip(solvers, chosen, strict=True):
        solver.choose(rows)


def _fit_together(
    matcher: ActionMatcher,
    solvers: Sequence[CommandSolver],
    options: list[Explanation],
    dynamics: DynamicsFit,
) -> bool:
    """Fit one map to all steps, from the best first guess. Return whether any was close enough."""
    starts = [*options[:_FIT_STARTS], *_unfitted_starts(options)]
    guesses = [[_world_moves(matcher, solver, start) for solver in solvers] for start in starts]
    guesses += [
        filled
        for motions in guesses[_FIT_STARTS:]
        for filled in _filling_the_range(matcher, motions)
    ]
    guesses.append(
        _regressed(solvers, [_world_moves(matcher, solver, Explanation()) for solver in solvers])
    )
    fullest = int(np.argmax([len(solver.steps) for solver in solvers]))
    errors = [solvers[fullest].error_share(motions[fullest]) for motions in guesses]
    if min(errors) > _NEAR_SHARE:
        return False
    motions = guesses[int(np.argmin(errors))]
    fitted = CommandSolver.restart(solvers, motions, ())
    if fitted.residual_m > _FITTED_M:
        with_gains = CommandSolver.restart(solvers, motions, dynamics.gains)
        if with_gains.residual_m < fitted.residual_m / 2:
            dynamics.adjust(np.exp(with_gains.parameters))
        else:
            dynamics.adjust(np.ones(2))
            CommandSolver.restart(solvers, motions, ())
    return True


def _regressed(solvers: Sequence[CommandSolver], motions: Motions) -> Motions:
    """Return the motions after the affine map that best fits the commands of single steps."""
    moves = [
        np.pad(values, ((0, 0), (0, 0), (0, 1)), constant_values=_LARGE_ACTION)
        for values in motions
    ]
    solved = np.concatenate([solver.commands(0) for solver in solvers], axis=1)
    maps = []
    for stored, commands in zip(np.concatenate(moves, axis=1), solved, strict=True):
        rows = np.isfinite(commands[:, 0] + stored[:, 0])
        maps.append(np.linalg.lstsq(stored[rows], commands[rows], rcond=1e-3)[0])
    return [list(values @ np.array(maps)) for values in moves]


def _filling_the_range(matcher: ActionMatcher, motions: Motions) -> Iterator[Motions]:
    """Yield the motions, rescaled to fill the action range as a saturating policy's do."""
    moves = np.concatenate([np.array(values) for values in motions], axis=1)
    low, high = (
        extreme(np.nan_to_num(moves), axis=1, keepdims=True) for extreme in (np.min, np.max)
    )
    unit = matcher.arms[0].unit
    largest = np.maximum(-low, high).reshape(len(moves), 1, -1, 3).max(axis=3).repeat(3, axis=2)
    for middle, half in ((0 * low, largest), ((high + low) / 2, (high - low) / 2)):
        yield [list((np.array(values) - middle) / (half + 1e-12) * unit) for values in motions]


def _explanations(matcher: ActionMatcher, solvers: Sequence[CommandSolver]) -> list[Explanation]:
    """Return explanations of the actions as deltas and as absolute poses."""
    declared, deltas = matcher.arms[0].declared, matcher.as_deltas()
    if not declared["is_delta"]:
        mode = _mode_fault("deltas", "absolute poses", input_type="delta")
        return [
            *matcher.as_poses(is_in_world=False),
            *(explanation + mode for explanation in deltas),
        ]
    options = [*deltas, *_as_output_limits(matcher, deltas[0])]
    if "normalized" not in deltas[0].kinds and _error_share(matcher, solvers, deltas[0]) < 0.05:
        return options
    poses = matcher.as_poses(is_in_world=False)
    options += [
        explanation + _mode_fault("absolute poses", "deltas", input_type="absolute")
        for explanation in poses
    ]
    if declared["is_in_base_frame"]:
        settings = {"input_type": "absolute", "input_ref_frame": "world"}
        mode = _mode_fault("absolute poses in the world", "deltas", **settings)
        options += [explanation + mode for explanation in matcher.as_poses(is_in_world=True)]
    computed = matcher.as_poses(is_in_world=True, are_computed=True)[0]
    return [*options, computed + _conversion_to_deltas(matcher, solvers[0])]


def _unfitted_starts(options: Sequence[Explanation]) -> list[Explanation]:
    """Return the options without their fitted numbers, and the empty explanation."""
    bare = (option.without_fitted_numbers() for option in options)
    return best((Explanation(), *(replace(option, misfit=0) for option in bare)), _FIT_STARTS + 1)


def _world_moves(
    matcher: ActionMatcher, solver: CommandSolver, explanation: Explanation
) -> list[Floats]:
    """Return the motions that the corrected actions command, by arm and row, in m and rad."""
    episode, rows = solver.episode, solver.log.rows
    corrected = episode.after(explanation)
    first_row = episode.corrected_record.dropped_first
    actions = corrected.corrected_record.read([matcher.column])[first_row:][:rows]
    if episode.convention.columns.action_parts:
        actions = actions[:, matcher.indices]
    actions = np.pad(actions, ((0, rows - len(actions)), (0, 0)))
    stated = corrected.convention.controller
    pairs = zip(matcher.arms, solver.dims, strict=True)
    return [arm.world_moves_of(actions[:, dims], stated, solver) for arm, dims in pairs]


def _error_share(
    matcher: ActionMatcher, solvers: Sequence[CommandSolver], explanation: Explanation
) -> float:
    """Return the relative error of the corrected large commands, as a low quantile of the steps."""
    shares = []
    for solver in solvers:
        moves = _world_moves(matcher, solver, explanation)
        for arm, commanded, solved in zip(matcher.arms, moves, solver.commands(0), strict=True):
            sizes = np.linalg.norm(solved / arm.unit, axis=1)
            errors = np.linalg.norm(
                (np.clip(commanded / arm.unit, *arm.limits) - solved / arm.unit), axis=1
            )
            is_large = sizes > min(_LARGE_ACTION, np.nanmax(sizes, initial=0) / 2)
            shares += list((errors / (sizes + 1e-9))[is_large])
    return float(np.quantile(shares, 0.3)) if shares else 0.0


def _mode_fault(actual: str, declared: str, **settings: str) -> Explanation:
    description, fix = f"{actual}, where {declared} are declared", "replayed as such"
    return single(
        Fault("absolute_vs_delta", ACTIONS, description, fix, (), {"controller": settings})
    )


def _conversion_to_deltas(matcher: ActionMatcher, solver: CommandSolver) -> Explanation:
    """Return the correction for poses that a converter computed from the real, delta actions."""
    corrections: list[AnyCorrection] = []
    for arm, dims in zip(matcher.arms, solver.dims, strict=True):
        starts = (matcher.indices[dim] for dim in dims[::3])
        names = tuple(f"{matcher.column}[{first}:{first + 3}]" for first in starts)
        for name, what, unit in zip(names, ("position", "rotation"), arm.unit[::3], strict=False):
            stated = {"do": f"subtract_tool_{what}", "columns": [name], "unit": unit}
            corrections.append(
                FromTool.model_validate(stated | {"tool": f"{arm.arm.name}_eef_site"})
            )
        corrections += arm.to_declared_axes(names)
    description = "absolute poses, where deltas are declared"
    return single(
        Fault(
            "absolute_vs_delta",
            ACTIONS,
            description,
            "converted to deltas",
            tuple(corrections),
            penalty=1.1,
        )
    )


def _as_output_limits(matcher: ActionMatcher, explanation: Explanation) -> Iterator[Explanation]:
    """Restate a scale fault as the controller's output limits, which apply after clipping."""
    arm = matcher.arms[0]
    if fault := next((f for f in explanation.faults if f.kind == "scale"), None):
        correction, scale = fault.corrections[0], np.ones(len(matcher.arms) * (arm.count + 1))
        assert isinstance(correction, Rescale)
        every = np.arange(len(scale))
        scale[np.concatenate([every[split_slice(name)[1]] for name in correction.columns])] = (
            correction.scale
        )
        limits = arm.declared["output_range"][: arm.count].T * scale[: arm.count]
        low, high = limits.round(9).tolist()
        description = (
            f"The controller's output_max is {', '.join(f'{limit:.4g}' for limit in high)}"
        )
        settings = {"controller": {"output_min": low, "output_max": high}}
        in_controller = Fault(
            "scale", "", description, "with those limits", (), settings, fault.penalty + 0.2
        )
        yield explanation.without("scale") + single(in_controller)
