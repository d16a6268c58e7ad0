"""Working out the simulator that made a recording, from its metadata or else from its data."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat

from replay.backends.robosuite.catalog import (
    environment_for_task,
    release_named,
    robosuite_facts,
    unknown_environment,
)
from replay.backends.robosuite.controllers import arm_configs, composite_config, takes_joint_targets
from replay.backends.robosuite.environment import UNNAMED, Release, RobosuiteEnvironment
from replay.backends.robosuite.mobile import KITCHEN_TASK, with_current_names
from replay.backends.robosuite.setup import DEFAULT_RATE_HZ, RobosuiteSetup
from replay.backends.robosuite.task_inference import infer_environment
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.errors import ReplayError, Unreadable, Unverifiable
from replay.core.toml_files import validate
from replay.formats.base import Record
from replay.formats.text import parse_json, read_text

_POSITION_ONLY_WIDTH = 4
_KITCHEN_ASSETS = "robocasa/models/assets/"


class Metadata(BaseModel):
    """`env_args` or `env_info`, flattened. Other keys are arguments of the task."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    env_name: str | None = None
    env_version: str | None = None
    robots: str | list[str] | None = None
    controller_configs: dict[str, Any] | list[dict[str, Any]] | None = None
    control_freq: PositiveFloat | None = None
    reward_scale: float | None = 1.0


@dataclass(frozen=True)
class RecordingClues:
    """The parts of an episode that stand in for missing metadata."""

    action_width: int
    states: Floats | None
    observations: Collection[str]
    object_state_width: int | None


def read_metadata(record: Record) -> Metadata:
    """Return the recording's `env_args` or `env_info`, validated."""
    attributes = record.attributes
    fields = {
        "env_name": attributes.get("env"),
        "env_version": attributes.get("repository_version"),
    }
    key = next((key for key in ("env_args", "env_info") if key in attributes), "env_args")
    origin = f"{record.file}: {key}"
    try:
        stored = attributes.get(key, {})
        stated = dict(stored if isinstance(stored, dict) else parse_json(stored, origin))
        fields |= dict(stated.pop("env_kwargs", {})) | stated
    except (ValueError, TypeError) as error:
        raise Unreadable(f"{origin} is not a JSON object: {error}.") from error
    return validate(Metadata, fields, origin, Unreadable)


def find_setup(
    record: Record,
    metadata: Metadata,
    clues: RecordingClues,
    convention: Convention,
    environment: RobosuiteEnvironment | None,
    assets: Path | None,
    assumed: list[str],
) -> RobosuiteSetup:
    """Return the recording's setup, and append everything that was inferred to `assumed`."""
    stated = convention.recorder
    model_xml = _recorded_xml(record)
    environment = environment or _recorded_environment(metadata, model_xml, clues, assumed)
    asset_dirs = [assets] if assets else []
    if model_xml is None and environment.model is not None:
        model_xml = _read_xml(Path(environment.model))
        asset_dirs.append(Path(environment.model).parent)

    release, basis = _file_release(metadata, model_xml, clues)
    action_releases: tuple[Release, ...]
    if stated.robosuite is not None:
        action_releases = (release_named(stated.robosuite),)
        release = release if basis else action_releases[0]
    else:
        # Tools that re-extract observations write their own version, though the actions are older.
        action_releases = (
            release,
            *(other for other in robosuite_facts().releases if other != release),
        )
        if metadata.env_version is None:
            assumed.append(f"robosuite {release.name}, {basis or 'since nothing states a version'}")

    robots = _robots(stated.robots, metadata, model_xml, environment, assumed)
    recorded = metadata.controller_configs
    is_stated = bool(recorded or convention.controller.type)
    if not recorded:
        position_only = clues.action_width == _POSITION_ONLY_WIDTH * len(robots)
        recorded = {"type": "OSC_POSITION" if position_only else "OSC_POSE"}
        if not is_stated:
            assumed.append(f"robosuite's default {recorded['type']} controller")
    per_robot = recorded if isinstance(recorded, list) else [recorded] * len(robots)
    if len(per_robot) != len(robots):
        raise Unreadable(
            f"{record.file} has {len(per_robot)} controllers for {len(robots)} robots."
        )

    controllers = tuple(composite_config(c, release, convention.controller) for c in per_robot)
    if any(takes_joint_targets(arm) for c in controllers for arm in arm_configs(c).values()):
        action_releases = robosuite_facts().releases[-1:]  # no earlier one has that controller

    rate_hz = stated.rate_hz or metadata.control_freq or record.rate_hz
    is_frame_rate = not (stated.rate_hz or metadata.control_freq) and rate_hz is not None
    setup = RobosuiteSetup(
        environment=environment,
        release=release,
        action_releases=action_releases,
        rate_hz=rate_hz or _rate_hz(clues.states, assumed),
        robots=robots,
        controllers=controllers,
        controller_is_stated=is_stated,
        task_kwargs=dict(metadata.model_extra or {}),
        model_xml=model_xml,
        asset_dirs=tuple(asset_dirs),
        robot_is_assumed=not (stated.robots or metadata.robots or model_xml),
        release_is_guessed=not basis,
        rate_may_be_wrong=is_frame_rate and rate_hz != DEFAULT_RATE_HZ,
    )
    return with_current_names(setup, assumed)


def _read_xml(file: Path, failure: type[ReplayError] = ReplayError) -> str:
    try:
        return read_text(file)
    except Unreadable as error:
        raise failure(f"The model {error}") from error


def _recorded_xml(record: Record) -> str | None:
    """Return the episode's XML, which is stored inline or as the name of a file in `models/`."""
    stored = record.attributes.get("model_file")
    if not isinstance(stored, str) or not stored.strip():
        return None
    if "<" in stored:
        return stored
    return _read_xml(record.file.parent / "models" / Path(stored).name, Unverifiable)


def _recorded_environment(
    metadata: Metadata,
    model_xml: str | None,
    clues: RecordingClues,
    assumed: list[str],
) -> RobosuiteEnvironment:
    if metadata.env_name:
        named = environment_for_task(metadata.env_name)
        if _KITCHEN_ASSETS not in (model_xml or ""):
            return named
        # RoboCasa has hundreds of tasks, so it is known by its assets.
        return environment_for_task(KITCHEN_TASK).model_copy(
            update={"robosuite_task": metadata.env_name}
        )
    first_state = None if clues.states is None else clues.states[0]
    width = clues.object_state_width
    if environment := infer_environment(model_xml, first_state, clues.observations, width):
        assumed.append(f"the task is {environment.robosuite_task}, judging by its objects")
        return environment
    return unknown_environment()


def _file_release(
    metadata: Metadata, model_xml: str | None, clues: RecordingClues
) -> tuple[Release, str]:
    """Return the release whose names and layout the file has, and the evidence for it."""
    releases = robosuite_facts().releases
    if match := re.match(r"v?(\d+)\.(\d+)", metadata.env_version or ""):
        version = (int(match[1]), int(match[2]))
        older = [
            release for release in releases if tuple(map(int, release.name.split("."))) <= version
        ]
        return (older[-1] if older else releases[0]), "as stated"
    if model_xml is not None:
        if re.search(r'"gripper\d+_(right|left)_grip_site"', model_xml) and "_center" in model_xml:
            return release_named("1.5"), "judging by the names in its XML"
        # Only the MuJoCo releases that robosuite 1.4 runs on write this attribute or OBJ meshes.
        is_recent = "autolimits" in model_xml or '.obj"' in model_xml
        return release_named("1.4" if is_recent else "1.2"), "judging by its XML"
    if "body_parts" in json.dumps(metadata.controller_configs):
        return release_named("1.5"), "judging by its controller config"
    if any(name.endswith(("_eef_quat_site", "_joint_acc")) for name in clues.observations):
        return release_named("1.5"), "judging by its observations"
    return releases[0], ""


def _robots(
    chosen: tuple[str, ...] | None,
    metadata: Metadata,
    model_xml: str | None,
    environment: RobosuiteEnvironment,
    assumed: list[str],
) -> tuple[str, ...]:
    if named := chosen or metadata.robots:
        return (named,) if isinstance(named, str) else tuple(named)
    if model_xml is None:
        assumed.append("the robot is a Panda")
        return ("Panda",) * environment.arms
    return tuple(_robots_in(model_xml).values())


def _robots_in(model_xml: str) -> Mapping[str, str]:
    """Return each robot's name by its number, recognised from its first joint."""
    first_joints: dict[str, str] = {}
    for number, joint in re.findall(r'<joint\b[^<>]*?\bname="robot(\d+)_([^"]+)"', model_xml):
        first_joints.setdefault(number, joint)
    known = {robot.first_joint: robot.name for robot in reversed(robosuite_facts().robots)}
    return {number: known.get(joint, UNNAMED) for number, joint in first_joints.items()}


def _rate_hz(states: Floats | None, assumed: list[str]) -> float:
    """Infer the control rate from the states' time column, or else use robosuite's default."""
    gaps_s = np.zeros(0) if states is None else np.diff(states[:, 0]).round(4)
    period_s = float(np.median(gaps_s[:5])) if len(gaps_s) else 0
    if period_s > 0:  # most rows may follow idle steps that were filtered out
        shorter_s, counts = np.unique(
            gaps_s[(gaps_s > 0) & (gaps_s < 0.6 * period_s)], return_counts=True
        )
        period_s = float(shorter_s[counts > 2].min(initial=period_s))
    rate_hz = round(1 / period_s, 4) if period_s > 0 else DEFAULT_RATE_HZ
    basis = "from the states' clock" if period_s > 0 else "robosuite's default"
    assumed.append(f"{rate_hz:g} Hz, {basis}")
    return rate_hz
