"""The step that replays one episode in open loop and step by step, and builds its result."""

from dataclasses import replace

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import Trajectory
from replay.backends.physics.success import solved
from replay.backends.registry import make_replayer
from replay.backends.replayer import Replayer
from replay.checks.contacts import ContactGroups, Contacts
from replay.checks.motion import without_simulated_jumps
from replay.checks.replays import OneStep, OpenLoop, ReplayedEpisode
from replay.checks.second_run import leaves_states, with_second_run
from replay.checks.suite import CheckedEpisode, run_checks, unlogged_events
from replay.checks.unseen_contacts import first_unseen_event
from replay.checks.verdict import judge
from replay.core.channels import Channel, Measurements
from replay.core.episode import Episode
from replay.core.findings import FindingKind, NotChecked, ValueWarning, WarningKind
from replay.report.assessment import Assessment
from replay.report.model import AllowedSteps, Contact, EpisodeResult, Success, summarise


def assess(episode: Episode, open_loop_only: bool = False, position: int = 0) -> Assessment:
    """Replay an episode, run the checks on it, and return its result with the replay."""
    replayer = make_replayer(episode)
    assumed, unchecked = list(replayer.assumed), list(replayer.unchecked)
    if any(finding.kind is FindingKind.DISCONTINUITY for finding in episode.consistency_errors):
        open_loop_only = False  # only single steps tell a hard knock from a lost row
    if open_loop_only and (replayer.has_dynamics or replayer.evidence == "response"):
        unchecked.append("the one-step measure, so small faults after the first contact")

    trajectory, states, checked = _replay_and_check(replayer, open_loop_only)
    certain = without_simulated_jumps(episode.consistency_errors, checked)
    if replayer.has_second_run and leaves_states(checked):
        second = _replay_and_check(replayer.second_run(), open_loop_only)[2]
        checked = with_second_run(checked, second)
    replayed = checked.episode
    verdict, reason, first_divergence, event = judge(certain, checked)

    unchecked += [note for (note,) in checked.of_type(NotChecked)]
    warnings = [*checked.of_type(ValueWarning), *episode.warnings]
    success = _success(replayer, states, assumed, unchecked, warnings)
    result = EpisodeResult(
        id=episode.id,
        position=position,
        steps=len(episode.actions),
        verdict=verdict,
        reason=f"{reason} {replayer.remark}".strip(),
        first_divergence=first_divergence,
        contact=Contact(step=event.step, between=event.between) if event else None,
        evidence=replayer.evidence,
        environment=replayer.episode.setup.environment_name,
        robot=replayer.episode.setup.robot_name,
        source=episode.source_id,
        simulator=replayer.simulator.name,
        open_loop=summarise(replayed.open_loop.errors),
        one_step=summarise(replayed.one_step.errors) if replayed.one_step else {},
        success=success,
        unchecked=unchecked,
        assumed=assumed,
        warnings=list(map(str, warnings)),
        allowances={
            allowance.key: AllowedSteps(count=len(rows), first=rows[0], reason=allowance.value)
            for allowance, rows in checked.rows_by_allowance().items()
        },
        tolerances=episode.tolerances.model_dump() | _fitted_tolerances(replayed),
    )
    return Assessment(result, replayer, trajectory, checked, certain)


def _replay_and_check(
    replayer: Replayer, open_loop_only: bool
) -> tuple[Trajectory, Kinematics, CheckedEpisode]:
    has_one_step = replayer.has_dynamics and not open_loop_only
    trajectory, stepped = replayer.both_replays() if has_one_step else (replayer.open_loop(), None)
    states = Kinematics(replayer.simulator.layout, trajectory.qpos, trajectory.qvel)
    replayed = _replayed_episode(replayer, trajectory, states, stepped)
    return trajectory, states, run_checks(_with_response(replayed, not open_loop_only))


def _with_response(episode: ReplayedEpisode, with_one_step: bool) -> ReplayedEpisode:
    """Add the channels of fitted servos, which replay outside any model."""
    response, run = episode.inputs.response, episode.open_loop
    if response is None or not response.is_evidence:
        return episode
    logged, replayed = map(response.by_channel, (response.logged, response.open_loop))
    run = replace(run, logged={**run.logged, **logged}, replayed={**run.replayed, **replayed})
    if not with_one_step:
        return replace(episode, open_loop=run)
    predicted = response.by_channel(response.one_step)
    steps = OneStep(logged, predicted, run.contacts, episode.inputs.noise)
    return replace(episode, open_loop=run, one_step=steps)


def _fitted_tolerances(episode: ReplayedEpisode) -> dict[str, float]:
    response = episode.inputs.response
    return response.tolerances if response and response.is_evidence else {}


def _replayed_episode(
    replayer: Replayer, run: Trajectory, states: Kinematics, stepped: Trajectory | None
) -> ReplayedEpisode:
    """Turn the open-loop `run`, and a one-step replay, into the arrays that the checks take."""
    log, layout = replayer.log, replayer.simulator.layout

    def measure(trajectory: Trajectory) -> Measurements:
        return log.measure(Kinematics(layout, trajectory.qpos, trajectory.qvel))

    inputs, groups = replayer.check_inputs(states), _contact_groups(replayer)
    if stated_hz := replayer.episode.stated_rate_hz:
        inputs = replace(inputs, stated_rate_hz=(stated_hz, replayer.episode.setup.rate_hz))
    replayed, tolerances = log.measure(states), replayer.episode.tolerances.by_channel_kind()
    unlogged = dict(unlogged_events(inputs, log.measurements, replayed, tolerances))
    contacts = Contacts(groups, run.touches, run.at_limit, unlogged)
    open_loop = OpenLoop(log.measurements, replayed, contacts, tolerances)

    one_step, is_unstable = None, run.unstable.copy()
    if stepped is not None:
        is_unstable[: len(stepped.unstable)] |= stepped.unstable
        one_step = OneStep(
            log.measurements,
            measure(stepped),
            Contacts(groups, stepped.touches, stepped.at_limit, unlogged),
            inputs.noise,
            perturbed=lambda: map(measure, replayer.perturbed_one_steps()),
            with_lag=lambda lag_rows: measure(replayer.one_step(lag_rows)),
            with_negated=lambda index: measure(replayer.one_step(negated=index)),
        )
    unseen = {arm.name: first_unseen_event(arm, open_loop, one_step) for arm in inputs.arms_alone}
    if unseen:
        open_loop = replace(open_loop, contacts=replace(contacts, unlogged=unseen))
    unstable_step = int(is_unstable.argmax()) + 1 if is_unstable.any() else None
    return ReplayedEpisode(inputs, open_loop, one_step, unstable_step)


def _contact_groups(replayer: Replayer) -> ContactGroups:
    layout = replayer.simulator.layout
    model, group_of = layout.model, layout.body_group
    # A sliding finger at its joint limit is harmless. A linkage at its limit shakes the hand.
    hinged = [j for arm in layout.arms for j in arm.fingers if not layout.is_slide(j)]
    return ContactGroups(
        names=layout.group_names,
        arms={arm.name: (arm.group, arm.gripper_group) for arm in layout.arms},
        objects={item.name: group_of[item.body] for item in replayer.log.objects},
        articulations={n: group_of[model.jnt_bodyid[j]] for n, j in layout.articulations.items()},
        joint_names={joint: model.joint(joint).name for joint in [*layout.arm_joints, *hinged]},
    )


def _success(
    replayer: Replayer,
    replayed: Kinematics,
    assumed: list[str],
    unchecked: list[str],
    warnings: list[ValueWarning],
) -> Success:
    """Return whether the log and the replay solve the task. Add notes to the lists."""
    is_solved = solved(replayed)
    log, logged = replayer.log, replayer.episode.success
    if is_solved is None:
        has_rule = replayed.layout.success is not None
        reason = (
            "the model lacks the task's objects" if has_rule else "no rule is known for this task"
        )
        unchecked.append(f"task success: {reason}")
        return Success(logged=logged)
    is_logged = all(Channel("object_position_mm", o.name) in log.measurements for o in log.objects)
    if is_logged and (in_log := solved(log.states)) is not None:
        if logged is None:
            logged = bool(in_log.any())
            assumed.append("the log's success is judged from its poses")
        elif logged and not in_log.any() and not is_solved[-1]:  # the last row may not be logged
            details = "the log claims success, and its poses never solve the task"
            warnings.append(ValueWarning(WarningKind.SUCCESS, details))
    return Success(logged=logged, replayed=bool(is_solved.any()))
