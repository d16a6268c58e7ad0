"""Replaying one episode both ways and judging it."""

from collections.abc import Iterator
from dataclasses import dataclass

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.success import solved
from replay.backends.registry import make_replayer
from replay.backends.replayer import Replayer
from replay.backends.simulator import Trajectory
from replay.checks.contacts import ContactGroups, Contacts
from replay.checks.one_step import OneStep
from replay.checks.verdict import Judgement, OpenLoop, judge
from replay.core.channels import Channel, Measurements
from replay.core.episode import Episode
from replay.report.model import Contact, EpisodeResult, Success, summarise


@dataclass(frozen=True)
class Assessment:
    result: EpisodeResult
    replayer: Replayer
    trajectory: Trajectory  # in open loop
    run: OpenLoop
    steps: OneStep | None = None


def assess(episode: Episode, open_loop_only: bool = False, position: int = 0) -> Assessment:
    replayer = make_replayer(episode)
    log, layout = replayer.log, replayer.simulator.layout
    cast, noise = _cast(replayer), replayer.noise()
    assumed, unchecked = list(replayer.assumed), list(replayer.unchecked)

    trajectory = replayer.open_loop()
    states = Kinematics(layout, trajectory.qpos, trajectory.qvel)
    unseen = replayer.unseen_events(states)
    contacts = Contacts(cast, trajectory.touches, trajectory.at_limit, unseen)
    run = OpenLoop(
        log.measurements, log.measure(states), contacts, episode.tolerances.by_channel_kind()
    )
    is_unstable = trajectory.unstable.copy()

    steps = None
    if not replayer.has_dynamics:
        findings = []
    elif open_loop_only:
        findings = run.findings_before_contact(noise)
        unchecked.append("the one-step measure, so small faults after the first contact")
    else:
        stepped = replayer.one_step()
        contacts = Contacts(cast, stepped.touches, stepped.at_limit, unseen)
        is_unstable[: len(stepped.unstable)] |= stepped.unstable
        predicted = _measure(replayer, stepped)
        steps = OneStep(log.measurements, predicted, contacts, noise, replayer.maybe_contact())
        findings = steps.findings(lambda: _variants(replayer))
        unchecked += [
            f"small faults of {arm}: it has too few steps without contact"
            for arm in steps.arms_hardly_free()
        ]
    findings += replayer.findings(states, steps.errors if steps else None, unchecked)

    judgement = judge(run, findings, steps_were_checked=steps is not None)
    step = int(is_unstable.argmax()) + 1
    if is_unstable.any() and not any(finding.step < step for finding in findings):
        judgement = Judgement("unverifiable", f"The physics went unstable at step {step}.", step)
    if episode.flaws:  # they show without a model, so no doubt about ours can excuse them
        judgement = judge(run, episode.flaws, steps_were_checked=False)
    elif doubt := replayer.doubt(judgement.verdict, bool(findings)):
        judgement = judgement._replace(verdict="unverifiable", reason=f"{doubt} {judgement.reason}")

    event = judgement.preceded_by
    result = EpisodeResult(
        id=episode.id,
        position=position,
        steps=len(episode.actions),
        verdict=judgement.verdict,
        reason=f"{judgement.reason} {replayer.remark}".strip(),
        first_divergence=judgement.first_divergence,
        contact=Contact(step=event.step, between=event.between) if event else None,
        simulator=replayer.simulator.name,
        open_loop=summarise(run.errors),
        one_step=summarise(steps.errors) if steps else {},
        success=_success(replayer, states, assumed, unchecked),
        unchecked=unchecked,
        assumed=assumed,
        warnings=replayer.warnings(),
        tolerances=episode.tolerances.model_dump(),
    )
    return Assessment(result, replayer, trajectory, run, steps)


def _measure(replayer: Replayer, trajectory: Trajectory) -> Measurements:
    layout = replayer.simulator.layout
    return replayer.log.measure(Kinematics(layout, trajectory.qpos, trajectory.qvel))


def _variants(replayer: Replayer) -> Iterator[Measurements]:
    return (_measure(replayer, trajectory) for trajectory in replayer.one_step_variants())


def _cast(replayer: Replayer) -> ContactGroups:
    layout = replayer.simulator.layout
    model, group_of = layout.model, layout.body_group
    # A sliding finger rests on its limit harmlessly; a linkage's limits shake the whole hand.
    hinged = [j for arm in layout.arms for j in arm.fingers if not layout.is_slide(j)]
    return ContactGroups(
        group_names=layout.group_names,
        arms={arm.name: (arm.group, arm.gripper_group) for arm in layout.arms},
        objects={item.name: group_of[item.body] for item in replayer.log.objects},
        articulations={n: group_of[model.jnt_bodyid[j]] for n, j in layout.articulations.items()},
        joint_names={joint: model.joint(joint).name for joint in [*layout.arm_joints, *hinged]},
    )


def _success(
    replayer: Replayer, replayed: Kinematics, assumed: list[str], unchecked: list[str]
) -> Success:
    is_solved = solved(replayed)
    log, logged = replayer.log, replayer.episode.success
    if is_solved is None:
        has_rule = replayed.layout.success is not None
        why = "the model lacks the task's objects" if has_rule else "no rule is known for this task"
        unchecked.append(f"task success: {why}")
        return Success(logged=logged)
    is_logged = all(Channel("object_position_mm", o.name) in log.measurements for o in log.objects)
    if logged is None and is_logged and (in_log := solved(log.states)) is not None:
        logged = bool(in_log.any())
        assumed.append("the log's success is judged from its poses")
    return Success(logged=logged, replayed=bool(is_solved.any()))
