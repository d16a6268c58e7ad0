"""Plants every kind of convention fault in copies of the real recordings, with seeded parameters.

Nothing of the product is used. A fault takes a `Log` and a random generator; it changes the log,
and says whether it lost information.
"""

import io
import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from tests.helpers import HUMAN, ROBOMIMIC_RLDS, SAC
from tests.support import faults, joint_faults, lerobot_files

OSC = {
    "lift-ph": "robosuite/lift-ph.hdf5",
    "lift-mh": "robosuite/lift-mh-images.hdf5",
    "can-mg": "robosuite/can-mg.hdf5",
    "lift-1.4": "robosuite/lift-1.4.hdf5",
    "handover": "robosuite/two-arm-handover.hdf5",
    "rlds-human": HUMAN,
    "rlds-sac": SAC,
    "rlds-can-mg": ROBOMIMIC_RLDS,
}
JOINT = {
    "robotwin": joint_faults.ROBOTWIN,
    "robotwin-stock": joint_faults.ROBOTWIN,  # without `action`, as RoboTwin writes them
    "aloha-cube": "aloha/sim_transfer_cube_scripted",
    "aloha-human": "aloha/sim_insertion_human",
    "lerobot-aloha": "lerobot/aloha-v3.0",
    "canonical80": "lerobot/canonical80-v3.0",
}
RECORDINGS = OSC | JOINT
FAMILIES = {
    "robosuite HDF5": [name for name in OSC if not name.startswith("rlds")],
    "RLDS": [name for name in OSC if name.startswith("rlds")],
    "RoboTwin": ["robotwin", "robotwin-stock"],
    "ALOHA": ["aloha-cube", "aloha-human"],
    "LeRobot": ["lerobot-aloha", "canonical80"],
}
_UNIT = np.repeat([0.05, 0.5], 3)  # of robosuite's default controller
_WIDE = [*range(6), 16, *range(29, 35), 45]  # the joints and grippers of the 80-wide layout


@dataclass
class Log:
    """The episodes of one recording, each a dict of columns, and what its metadata will say."""

    name: str
    episodes: list
    metadata: dict = field(default_factory=dict)

    @property
    def is_osc(self):
        return self.name in OSC

    @property
    def action(self):
        first = self.episodes[0]
        return next(n for n in ("actions", "action", "joint_action/vector") if n in first)

    @property
    def width(self):
        return self.actions(self.episodes[0]).shape[1]

    @property
    def grippers(self):
        _needs(self.width % 7 == 0)  # a quaternion has moved every place
        return list(range(6, self.width, 7))

    @property
    def arm_places(self):
        return [place for place in range(self.width) if place not in self.grippers]

    def actions(self, columns):
        return (
            columns[self.action][:, _WIDE] if self.name == "canonical80" else columns[self.action]
        )

    def change_actions(self, change, in_poses_too=True):
        """`change(actions, columns)`. RoboTwin's own files repeat the targets, and all change."""
        for columns in self.episodes:
            new = change(self.actions(columns).astype(float), columns)
            if self.name == "canonical80":
                columns[self.action][:, _WIDE] = new
            elif self.name == "robotwin-stock":
                kept = {n: v.copy() for n, v in columns.items() if n.startswith("endpose/")}
                joint_faults.in_all_targets(lambda _, new=new: new)(columns)
                columns.update({} if in_poses_too else kept)
            else:
                columns[self.action] = new

    def change_columns(self, pattern, change):
        for columns in self.episodes:
            for name in [name for name in columns if re.search(pattern, name)]:
                columns[name] = change(
                    columns[name].astype(float)
                    if columns[name].dtype.kind == "f"
                    else columns[name]
                )

    def has(self, pattern):
        return any(re.search(pattern, name) for name in self.episodes[0])

    def state(self, columns):
        """The joints and grippers at which each action is taken."""
        if self.name == "canonical80":
            return columns["observation.state"][:, _WIDE]
        names = ("observations/qpos", "observation.state", "joint_action/vector")
        return columns[next(name for name in names if name in columns)]


class DoesNotApply(Exception):
    pass


def _needs(condition):
    if not condition:
        raise DoesNotApply


def _shifted(values, steps):
    return values[np.clip(np.arange(len(values)) - steps, 0, len(values) - 1)]


def _moving(log):
    """The arm places in which some episode's actions vary."""
    spread = np.max([np.ptp(log.actions(columns), axis=0) for columns in log.episodes], axis=0)
    return [place for place in log.arm_places if spread[place] > 0.1]


def _tool(columns):
    """The logged position and rotation of robosuite's hand."""
    group = "obs" if "obs/robot0_eef_pos" in columns else "observation"
    _needs(f"{group}/robot0_eef_pos" in columns)
    return columns[f"{group}/robot0_eef_pos"], Rotation.from_quat(
        columns[f"{group}/robot0_eef_quat"]
    )


def _any_turn(random):
    if random.random() < 0.7:
        yaw_deg = random.choice([90, -90, random.uniform(10, 170), -random.uniform(10, 170)])
        return Rotation.from_euler("z", yaw_deg, degrees=True)
    return Rotation.random(random_state=random)


def _each_vector(actions, change):
    for first in (7 * arm + own for arm in range(actions.shape[1] // 7) for own in (0, 3)):
        actions[:, first : first + 3] = change(actions[:, first : first + 3])
    return actions


def actions_shifted(log, random):
    steps = random.choice([1, 1, -1, -1, 2, -2, 3])
    if log.name == "canonical80":
        log.change_columns("^action$", lambda values: _shifted(values, steps))
    else:
        log.change_actions(lambda actions, _: _shifted(actions, steps))


def observations_shifted(log, random):
    pattern = r"^obs/|^endpose/.*endpose|^observations/qpos"
    _needs(log.has(pattern))
    steps = random.choice([1, -1, 2])
    log.change_columns(pattern, lambda values: _shifted(values, steps))


def rate_misstated(log, random):
    _needs(log.name == "lerobot-aloha" or (log.is_osc and not log.name.startswith("rlds")))
    log.metadata["rate_hz"] = int(random.choice([10, 25, 40, 100]))


def subsampled(log, random):
    _needs(log.name not in ("robotwin-stock", "canonical80", "rlds-can-mg"))
    stride = random.choice([2, 2, 3])
    log.change_columns("", lambda values: values[::stride])
    return "lossy"


def rows_dropped(log, random):
    _needs(log.name != "robotwin-stock")
    for columns in log.episodes:
        actions = log.actions(columns)[:, log.arm_places]
        busy = np.abs(actions if log.is_osc else np.gradient(actions, axis=0)).max(axis=1)[4:-4]
        count = max(1, round(len(actions) * random.uniform(0.01, 0.05)))
        rows = (
            4 + random.choice(len(busy), count, replace=False, p=busy / busy.sum())
            if busy.any()
            else []
        )
        for name in columns:
            columns[name] = np.delete(columns[name], rows, axis=0)
    return "lossy"


def absolute_poses(log, random):
    _needs(log.is_osc)

    def change(actions, columns):
        position, hand = _tool(columns)
        moves = np.clip(actions[:, :6], -1, 1) * _UNIT
        site = hand * Rotation.from_euler("z", -90, degrees=True)
        turn = (Rotation.from_rotvec(moves[:, 3:]) * site).as_rotvec()
        return np.hstack([position + moves[:, :3], turn, actions[:, 6:]])

    log.change_actions(change)


def joint_deltas(log, random):
    _needs(not log.is_osc)
    from_state = log.name != "robotwin-stock" and random.random() < 0.7
    places = log.arm_places if random.random() < 0.7 or not from_state else slice(None)

    def change(actions, columns):
        start = log.state(columns)
        before = start if from_state else np.vstack([start[:1], actions[:-1]])
        actions[:, places] -= before[:, places]
        return actions

    log.change_actions(change)


def scaled(log, random):
    factor = random.choice([random.uniform(0.3, 0.92), random.uniform(1.08, 2.5)])
    places = [log.arm_places, slice(None), [p for p in log.arm_places if p % 7 < 3]]
    places = places[random.integers(3 if log.is_osc else 2)]

    def change(actions, _):
        actions[:, places] *= factor
        return actions

    log.change_actions(change)


def normalized(log, random):
    every = np.vstack([log.actions(columns) for columns in log.episodes]).astype(float)
    low, high = np.quantile(every, [0.01, 0.99], axis=0)
    centre, spread = [
        (every.mean(axis=0), every.std(axis=0)),
        ((every.max(axis=0) + every.min(axis=0)) / 2, np.ptp(every, axis=0) / 2),
        (every.min(axis=0), np.ptp(every, axis=0)),
        ((high + low) / 2, (high - low) / 2),
    ][random.integers(4)]
    spread = np.where(spread > 1e-6, spread, 1)
    if random.random() < 0.5:
        centre[log.grippers], spread[log.grippers] = 0, 1
    log.change_actions(lambda actions, _: (actions - centre) / spread)


def clipped(log, random):
    _needs(log.name in ("lift-ph", "lift-mh", "can-mg", "handover", "aloha-human"))
    every = np.vstack([log.actions(columns) for columns in log.episodes])
    share = random.uniform(0.02, 0.04)
    low, high = np.quantile(every, [share, 1 - share], axis=0)
    low[log.grippers], high[log.grippers] = -np.inf, np.inf
    log.change_actions(lambda actions, _: np.clip(actions, low, high))
    return "lossy"


def action_units(log, random):
    factors = np.ones(log.width)
    if log.is_osc:
        options = [_UNIT, _UNIT * np.repeat([1000, 180 / np.pi], 3), np.repeat([1, 90 / np.pi], 3)]
        factors[log.arm_places] = np.tile(options[random.integers(3)], log.width // 7)
    else:
        factors[log.arm_places] = 180 / np.pi
    log.change_actions(lambda actions, _: actions * factors)


def observation_units(log, random):
    factor = random.choice([1000, 100])
    if log.is_osc:
        _needs(log.has("eef_pos"))
        log.change_columns("/robot0_eef_pos$", lambda values: factor * values)
    elif log.has("endpose"):
        log.change_columns("_endpose", lambda poses: np.c_[factor * poses[:, :3], poses[:, 3:]])
    else:
        _needs(log.name != "canonical80")
        degrees = np.where(np.arange(14) % 7 == 6, 1, 180 / np.pi)
        both = "|^action$" if random.random() < 0.5 else ""
        log.change_columns(f"qpos|observation.state{both}", lambda values: values * degrees)


def euler_actions(log, random):
    _needs(log.is_osc and log.name != "lift-1.4")  # a keyboard turns about one axis at a time
    axes = random.choice(["xyz", "XYZ", "zyx"])
    is_wide = random.random() < 0.3 and not log.name.startswith("rlds")

    def change(actions, _):
        arms = []
        for arm in np.split(actions, log.width_before // 7, axis=1):
            turn = Rotation.from_rotvec(0.5 * arm[:, 3:6])
            own = turn.as_quat() if is_wide else 2 * turn.as_euler(axes)
            arms += [arm[:, :3], own, arm[:, 6:]]
        return np.hstack(arms)

    log.width_before = log.width
    log.change_actions(change)


def observed_rotations(log, random):
    if log.name == "canonical80":
        for columns in log.episodes:
            for name, first in ((n, f) for n in ("observation.state", "action") for f in (10, 39)):
                own = columns[name][:, first : first + 6]
                own[:] = lerobot_files.transposed(own)
    elif log.has("endpose"):

        def as_euler(poses):
            return np.hstack(
                [poses[:, :3], Rotation.from_quat(poses[:, [4, 5, 6, 3]]).as_euler("xyz")]
            )

        log.change_columns("_endpose", as_euler)
    else:
        _needs(log.has("^obs/"))
        how = [
            Rotation.as_rotvec,
            lambda turn: turn.as_euler("xyz"),
            lambda turn: turn.inv().as_quat(),
        ]
        encode = how[random.integers(3)]
        log.change_columns("/robot0_eef_quat$", lambda xyzw: encode(Rotation.from_quat(xyzw)))


def quaternion_order(log, random):
    if log.has("endpose"):
        log.change_columns("_endpose", lambda poses: poses[:, [0, 1, 2, 4, 5, 6, 3]])
    else:
        _needs(log.has("eef_quat"))
        pattern = random.choice(["/robot0_eef_quat$", "_quat$"])
        log.change_columns(pattern, lambda xyzw: xyzw[:, [3, 0, 1, 2]])


def action_frame(log, random):
    _needs(log.is_osc)
    if log.has("eef_quat") and random.random() < 0.3:
        log.change_actions(lambda a, columns: _each_vector(a, _tool(columns)[1].inv().apply))
    else:
        turn = _any_turn(random)
        log.change_actions(lambda actions, _: _each_vector(actions, turn.apply))


def observation_frame(log, random):
    turn, origin = _any_turn(random), random.uniform(-0.7, 0.7, 3)
    if random.random() < 0.3:
        turn = Rotation.identity()
    if log.has("endpose"):

        def moved(poses):
            xyzw = (turn * Rotation.from_quat(poses[:, [4, 5, 6, 3]])).as_quat()
            return np.hstack([turn.apply(poses[:, :3]) + origin, xyzw[:, [3, 0, 1, 2]]])

        def at_the_grasp(poses):
            poses[:, :3] += Rotation.from_quat(poses[:, [4, 5, 6, 3]]).apply([0.12, 0, 0])
            return poses

        log.change_columns("_endpose", moved if random.random() < 0.7 else at_the_grasp)
    else:
        _needs(log.has("eef_pos"))
        log.change_columns("/robot0_eef_pos$", lambda position: turn.apply(position) + origin)
        log.change_columns("/robot0_eef_quat$", lambda q: (turn * Rotation.from_quat(q)).as_quat())


def axis_sign(log, random):
    moving = _moving(log)
    _needs(moving)
    signs = np.ones(log.width)
    signs[random.choice(moving, min(random.choice([1, 1, 2]), len(moving)), replace=False)] = -1
    log.change_actions(lambda actions, _: actions * signs)


def column_order(log, random):
    order, moving = np.arange(log.width), _moving(log)
    _needs(len(moving) > 1)
    option = random.integers(3)
    if option == 0:
        pair = random.choice(moving, 2, replace=False)
        order[pair] = pair[::-1]
    elif option == 1:  # each gripper first
        order = np.roll(order.reshape(-1, 7), 1, axis=1).ravel()
    else:  # the arms swapped, or the rotation first
        order = np.roll(order, 7) if log.width == 14 else order[[3, 4, 5, 0, 1, 2, 6]]
    log.change_actions(lambda actions, _: actions[:, order], in_poses_too=False)


def gripper(log, random):
    options = (
        [(-1, 0), (-0.5, 0.5), (0.5, 0.5)] if log.is_osc else [(-1, 1), (2, -1), (100, 0), (-2, 1)]
    )
    if log.name == "robotwin-stock":  # no finger is measured, so only the range can show
        options = options[1:3]
    scale, offset = options[random.integers(len(options))]

    def change(actions, _):
        actions[:, log.grippers] = scale * actions[:, log.grippers] + offset
        return actions

    log.change_actions(change)


def gains_misstated(log, random):
    _needs(log.is_osc and not log.name.startswith("rlds"))
    if random.random() < 0.6:
        log.metadata["kp"] = round(
            150 * random.choice([random.uniform(0.3, 0.8), random.uniform(1.3, 2.5)])
        )
    else:
        log.metadata["damping_ratio"] = round(
            random.choice([random.uniform(0.4, 0.8), random.uniform(1.3, 2)]), 2
        )


def start_state(log, random):
    for columns in log.episodes:
        nudge = random.choice([-1, 1], 6) * random.uniform(0.03, 0.1, 6)
        if "states" in columns:
            first = (
                10
                if random.random() < 0.5 and log.name != "handover" and "can" not in log.name
                else 1
            )
            columns["states"][0, first : first + 2] += nudge[:2]
        elif "observation/Can_pos" in columns:
            columns["observation/Can_pos"][0, :2] += nudge[:2]
        elif "endpose/left_endpose" in columns:
            columns["endpose/left_endpose"][0, :3] += nudge[:3]
        else:
            columns["observations/qpos" if "aloha-" in log.name else "observation.state"][
                0, :6
            ] += nudge


def smooth_noise(log, random):
    def change(actions, _):
        times = np.linspace(0, 1, len(actions))[:, None, None]
        waves = np.sin(
            random.uniform(2, 25, (3, log.width)) * times + random.uniform(0, 7, (3, log.width))
        )
        return actions.mean(axis=0) + np.maximum(actions.std(axis=0), 0.1) * waves.sum(axis=1) / 2

    log.change_actions(change)
    return "lossy"


def other_episodes(log, random):
    """A recording of one episode gets its own, backwards."""
    others = [log.actions(columns).copy() for columns in log.episodes]
    others = iter([*others[1:], others[0]] if len(others) > 1 else [others[0][::-1]])
    log.change_actions(lambda actions, _: np.resize(next(others), actions.shape))
    return "lossy"


# In the order in which a converter would make them.
KINDS = {
    start_state: "start_state",
    absolute_poses: "absolute_vs_delta",
    joint_deltas: "absolute_vs_delta",
    action_frame: "frame",
    observation_frame: "frame",
    euler_actions: "rotation_encoding",
    observed_rotations: "rotation_encoding",
    quaternion_order: "quaternion_order",
    gripper: "gripper",
    axis_sign: "axis_sign",
    action_units: "units",
    observation_units: "units",
    scaled: "scale",
    clipped: "normalized",
    normalized: "normalized",
    column_order: "column_order",
    actions_shifted: "time_shift",
    observations_shifted: "time_shift",
    rate_misstated: "control_rate",
    gains_misstated: "controller_gains",
    rows_dropped: "dropped_steps",
    subsampled: "control_rate",
    smooth_noise: "unexplained",
    other_episodes: "unexplained",
}


def load(data, name):
    source = data / RECORDINGS[name]
    episodes = []
    if name.startswith("rlds"):
        with tempfile.TemporaryDirectory() as folder:
            faults.copy_rlds(
                source, Path(folder) / "copy", lambda columns: episodes.append(dict(columns))
            )
    elif name in OSC:
        with h5py.File(source) as file:
            ids = _demos(file)
        faults.copy_hdf5(source, io.BytesIO(), lambda c: episodes.append(dict(c)), episodes=ids)
    elif (source / "meta").is_dir():
        episodes = lerobot_files.read(source)
    else:
        episodes = [joint_faults.read(file) for file in sorted(source.glob("*.hdf5"))]
        for columns in episodes:
            joint_faults.without(columns, "rgb", "pointcloud")
            if name == "robotwin-stock":
                del columns["action"]
    return Log(name, episodes)


def _demos(file):
    """Of the long recordings, the three shortest."""
    return sorted(file["data"], key=lambda name: len(file["data"][name]["actions"]))[:3]


def save(log, data, target):
    source, episodes = data / RECORDINGS[log.name], iter(log.episodes)

    def replace(columns):
        new = next(episodes)
        for name, values in new.items():
            columns[name] = (
                values.astype(columns[name].dtype)
                if name in columns and columns[name].dtype.kind != "f"
                else values
            )

    if log.name.startswith("rlds"):
        return faults.copy_rlds(source, target, replace)
    if log.is_osc:
        with h5py.File(source) as file:
            ids, attributes = _demos(file), _stating(dict(file["data"].attrs), log.metadata)
        return faults.copy_hdf5(
            source, target.with_suffix(".hdf5"), replace, episodes=ids, attributes=attributes
        )
    if (source / "meta").is_dir():
        info, modality = (source / "meta" / name for name in ("info.json", "modality.json"))
        info = json.loads(info.read_text())
        options = {
            "fps": log.metadata.get("rate_hz", info["fps"]),
            "robot_type": info["robot_type"],
        }
        options["modality"] = json.loads(modality.read_text()) if modality.exists() else None
        return lerobot_files.write(target, log.episodes, **options)
    target.mkdir()
    for file, columns in zip(sorted(source.glob("*.hdf5")), log.episodes, strict=True):
        with h5py.File(file) as original:
            joint_faults.write(target / file.name, columns, **original.attrs)
    return target


def _stating(attributes, metadata):
    if not metadata:
        return {}
    key = "env_info" if "env_info" in attributes else "env_args"
    stated = json.loads(attributes.get(key, '{"env_kwargs": {}}'))
    kwargs = stated.get("env_kwargs", stated)
    if "rate_hz" in metadata:
        kwargs["control_freq"] = metadata["rate_hz"]
    if gains := {name: value for name, value in metadata.items() if name != "rate_hz"}:
        kwargs.setdefault("controller_configs", {"type": "OSC_POSE"}).update(gains)
    return {key: json.dumps(stated)}


def plant(data, name, chosen, seed, target, episodes=None):
    """The faulty copy, and whether information was lost. `episodes` are the positions to change."""
    log, random = load(data, name), np.random.default_rng(seed)
    part = log if episodes is None else Log(name, [log.episodes[index] for index in episodes])
    losses = [fault(part, random) for fault in sorted(chosen, key=list(KINDS).index)]
    return save(log, data, Path(target)), any(losses)


def can_pair(first, second):
    """Two kinds that can both be told afterwards, and of which the second can follow the first."""
    kinds, pair = {KINDS[first], KINDS[second]}, {first, second}
    if len(kinds) == 1 or "unexplained" in kinds or kinds <= {"scale", "units", "normalized"}:
        return False  # a line after a line is one line
    if (normalized in pair and pair & {gripper}) or pair == {subsampled, rows_dropped}:
        return False
    # These read a column in its declared form, or change its width.
    return not (euler_actions in pair and absolute_poses in pair) and pair != {
        observed_rotations,
        quaternion_order,
    }
