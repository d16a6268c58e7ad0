"""Replaying one episode both ways and judging it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from replay.arrays import Flags
from replay.compare.bars import Fidelity
from replay.compare.channels import Measurements
from replay.compare.consistency import clock_gap, contradiction
from replay.compare.contacts import Cast, Contacts
from replay.compare.finding import Finding
from replay.compare.steps import Steps
from replay.compare.verdict import Judgement, OpenLoop, Verdict, judge
from replay.episode import Episode
from replay.report.model import Contact, EpisodeResult, Success, summarise
from replay.sim.base import Trajectory, known_gripper
from replay.sim.kinematics import Kinematics
from replay.sim.replayer import Replayer, make_replayer
from replay.sim.success import solved

_WITHIN_REACH_M = 0.1  # of the tool, for an object whose true size is not known


@dataclass(frozen=True)
class Assessment:
    result: EpisodeResult
    replayer: Replayer
    trajectory: Trajectory  # in open loop
    run: OpenLoop


def assess(episode: Episode, open_loop_only: bool = False, position: int = 0) -> Assessment:
    replayer = make_replayer(episode)
    log, layout = replayer.log, replayer.simulator.layout
    cast, fidelity = _cast(replayer), _fidelity(replayer)
    unchecked = list(replayer.unchecked)

    trajectory = replayer.open_loop()
    states = Kinematics(layout, trajectory.qpos, trajectory.qvel)
    contacts = Contacts(cast, trajectory.touches, trajectory.at_limit)
    run = OpenLoop(log.measurements, log.measure(states), contacts, episode.tolerances.model_dump())
    is_unstable = trajectory.unstable

    steps = None
    if open_loop_only:
        findings = run.findings_before_contact(fidelity)
        unchecked.append("the one-step measure, so small faults after the first contact")
    else:
        stepped = replayer.one_step()
        contacts = Contacts(cast, stepped.touches, stepped.at_limit)
        predicted = _measure(replayer, stepped)
        steps = Steps(log.measurements, predicted, contacts, fidelity, _maybe_contact(replayer))
        findings = steps.findings(lambda: _variants(replayer))
        unchecked += [
            f"small faults of {arm}: it has too few steps without contact"
            for arm in steps.arms_hardly_free()
        ]
    findings += _contradictions(replayer, unchecked)

    judgement = judge(run, findings, steps_were_checked=steps is not None)
    if is_unstable.any() and not findings:
        step = int(is_unstable.argmax()) + 1
        judgement = Judgement("unverifiable", f"The physics went unstable at step {step}.", step)
    if doubt := _doubt(replayer, judgement.verdict):
        judgement = judgement._replace(verdict="unverifiable", reason=f"{doubt} {judgement.reason}")

    event = judgement.preceded_by
    result = EpisodeResult(
        id=episode.id,
        position=position,
        steps=len(episode.actions),
        verdict=judgement.verdict,
        reason=judgement.reason,
        first_divergence=judgement.first_divergence,
        contact=Contact(step=event.step, between=event.between) if event else None,
        simulator=replayer.simulator.name,
        open_loop=summarise(run.errors),
        one_step=summarise(steps.errors) if steps else {},
        success=_success(replayer, states, unchecked),
        unchecked=unchecked,
        assumed=replayer.assumed,
    )
    return Assessment(result, replayer, trajectory, run)


def _measure(replayer: Replayer, trajectory: Trajectory) -> Measurements:
    layout = replayer.simulator.layout
    return replayer.log.measure(Kinematics(layout, trajectory.qpos, trajectory.qvel))


def _variants(replayer: Replayer) -> Iterator[Measurements]:
    return (_measure(replayer, trajectory) for trajectory in replayer.one_step_variants())


def _cast(replayer: Replayer) -> Cast:
    layout = replayer.simulator.layout
    model, group_of = layout.model, layout.body_group
    # A sliding finger rests on its limit harmlessly; a linkage's limits shake the whole hand.
    hinged = [j for arm in layout.arms for j in arm.fingers if not layout.is_slide(j)]
    return Cast(
        group_names=layout.group_names,
        arms={arm.name: (arm.group, arm.gripper_group) for arm in layout.arms},
        objects={item.name: group_of[item.body] for item in replayer.log.objects},
        articulations={n: group_of[model.jnt_bodyid[j]] for n, j in layout.articulations.items()},
        joint_names={joint: model.joint(joint).name for joint in [*layout.arm_joints, *hinged]},
    )


def _fidelity(replayer: Replayer) -> Fidelity:
    layout = replayer.simulator.layout
    grippers = {arm.name: known_gripper(layout.model, arm) for arm in layout.arms}
    linkages = {
        name for name, gripper in grippers.items() if gripper and gripper.varies_with_mujoco
    }
    return Fidelity(replayer.log.precision, replayer.fit.posture_is_estimated, frozenset(linkages))


def _maybe_contact(replayer: Replayer) -> Flags:
    setup, log = replayer.episode.setup, replayer.log
    is_near = np.zeros(log.rows, bool)
    if setup.model_xml is None and setup.environment.randomised:
        for arm in replayer.simulator.layout.arms:
            for item in log.objects:
                apart_m = log.states.position_m(f"{arm.name}_eef") - log.states.position_m(
                    item.name
                )
                is_near |= np.linalg.norm(apart_m, axis=1) < _WITHIN_REACH_M
    return is_near


def _contradictions(replayer: Replayer, unchecked: list[str]) -> list[Finding]:
    episode, simulator = replayer.episode, replayer.simulator
    against = "the other observations" if episode.states is None else "the stored states"
    duplicates = replayer.log.duplicates
    found = [contradiction(duplicate, against) for duplicate in duplicates]
    if any(found) and not _has_whole_period(replayer):
        unchecked.append("the observations' timing: at this rate robosuite samples between actions")
        found = [
            contradiction(duplicate.sampled_between_actions(), against)
            for duplicate in duplicates
            if duplicate.kind != "joint_velocities"
        ]
    if episode.states is not None:
        timestep_s = simulator.layout.model.opt.timestep
        times_s = episode.states[:, 0]
        slack_s = timestep_s / 2 + 2 * episode.states_precision * np.abs(times_s).max()
        found.append(clock_gap(times_s, simulator.physics_steps * timestep_s, slack_s))
    return [finding for finding in found if finding is not None]


def _has_whole_period(replayer: Replayer) -> bool:
    simulator = replayer.simulator
    period_s = simulator.physics_steps * simulator.layout.model.opt.timestep
    return bool(np.isclose(period_s * replayer.episode.setup.rate_hz, 1, atol=1e-4))


def _doubt(replayer: Replayer, verdict: Verdict) -> str | None:
    """Why this verdict could be our simulator's doing, if it could."""
    episode, era = replayer.episode, replayer.fit.hidden.era
    setup, environment = episode.setup, episode.setup.environment
    has_model = setup.model_xml is not None
    lacks_shape = not has_model and environment.randomised and not environment.mean_geom_sizes_m
    if lacks_shape and verdict in ("mismatched", "drifted"):
        return f"Supply the episode's XML: only that holds {environment.randomised}."
    if verdict != "mismatched":
        return None
    if replayer.simulator.name != "compiled" and not era.composite:
        return f"This controller of robosuite {era.name} can only be run as 1.5 has it."
    if episode.states is None and not _has_whole_period(replayer):
        return "Supply the states: at this rate robosuite samples observations between actions."
    if not has_model and not era.composite and set(setup.robots) != {"Panda"}:
        return f"Supply the episode's XML: this robot may have changed since robosuite {era.name}."
    return None


def _success(replayer: Replayer, replayed: Kinematics, unchecked: list[str]) -> Success:
    is_solved = solved(replayed)
    logged = replayer.episode.success
    if is_solved is None:
        has_rule = replayer.episode.setup.environment.success is not None
        why = "the model lacks the task's objects" if has_rule else "no rule is known for this task"
        unchecked.append(f"task success: {why}")
        return Success(logged=logged)
    if logged is None and (in_log := solved(replayer.log.states)) is not None:
        logged = bool(in_log.any())
        replayer.assumed.append("the log's success is judged from its poses")
    return Success(logged=logged, replayed=bool(is_solved.any()))
