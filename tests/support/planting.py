"""Plants every kind of convention fault in copies of the real recordings.

Nothing of the product is used. Calling a fault with its parameters, as in `scaled(factor=0.7)`,
gives a `Fault` that `plant` applies. `benchmarks.random_faults` draws the parameters at random.
"""

import io
import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from tests.helpers import HUMAN, ROBOMIMIC_RLDS, SAC
from tests.support import faults, joint_faults, lerobot_files
from tests.support.real_robots import RealDataset

OSC = {
    "lift-ph": "robosuite/lift-ph.hdf5",
    "lift-mh": "robosuite/lift-mh-images.hdf5",
    "can-mg": "robosuite/can-mg.hdf5",
    "lift-1.4": "robosuite/lift-1.4.hdf5",
    "handover": "robosuite/two-arm-handover.hdf5",
    "rlds-human": HUMAN,
    "rlds-sac": SAC,
    "rlds-can-mg": ROBOMIMIC_RLDS,
    "can-1.4": "../field/robosuite/can-1.4.hdf5",
    "ur5e-drawer": "../field/robosuite/ur5e-drawer.hdf5",
    "popcorn": "../field/libero/teleop/popcorn.hdf5",
    "pose-only": "../field/cases/pose-only.hdf5",
    "libero-groot": "../field/libero/lerobot-groot",
    "libero-openpi": "../field/libero/lerobot-openpi",
}
JOINT = {
    "robotwin": joint_faults.ROBOTWIN,
    "robotwin-stock": joint_faults.ROBOTWIN,  # without `action`, as RoboTwin writes them
    "aloha-cube": "aloha/sim_transfer_cube_scripted",
    "aloha-human": "aloha/sim_insertion_human",
    "lerobot-aloha": "lerobot/aloha-v3.0",
    "canonical80": "lerobot/canonical80-v3.0",
}
# Real robots, each with the number of its arms' joints. What follows them is left as it is.
REAL = {
    "so101": ("../field/lerobot/so101", 5),
    "cr5": ("../field/lerobot/cr5-velocities", 6),
    "g1": ("lerobot/g1-v2.1", 14),
}
RECORDINGS = OSC | JOINT | {name: path for name, (path, _) in REAL.items()}
OSC_STEP = np.repeat([0.05, 0.5], 3)  # metres and radians for an action of 1, by default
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
    def states_its_controller(self):
        return self.is_osc and not self.name.startswith(("rlds", "libero"))

    @property
    def action(self):
        first = self.episodes[0]
        return next(n for n in ("actions", "action", "joint_action/vector") if n in first)

    @property
    def width(self):
        return self.actions(self.episodes[0]).shape[1]

    @property
    def is_real(self):
        return self.name in REAL

    @property
    def grippers(self):
        if self.is_real:
            return list(range(REAL[self.name][1], self.width))
        needs(self.width % 7 == 0)  # a quaternion has moved every column
        return list(range(6, self.width, 7))

    @property
    def arm_columns(self):
        return [index for index in range(self.width) if index not in self.grippers]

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
    """The recording lacks what the fault would change."""


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str  # of the cause that a diagnosis should name
    is_lossy: bool  # no convention can undo it
    apply: Callable[[Log], None]


def fault(kind, is_lossy=False):
    """Turn `change(log, **parameters)` into a function from the parameters to a `Fault`."""

    def decorate(change):
        @wraps(change)
        def make(**parameters):
            return Fault(change.__name__, kind, is_lossy, partial(change, **parameters))

        make.kind, make.is_lossy = kind, is_lossy
        return make

    return decorate


def yaw(angle_deg):
    return Rotation.from_euler("z", angle_deg, degrees=True)


def rotation_deg(axis_angle_deg):
    return Rotation.from_rotvec(axis_angle_deg, degrees=True)


def case_id(value):
    """Return a test id for a list of faults, and leave any other value to pytest."""
    return "+".join(each.name for each in value) if isinstance(value, list) else None


def needs(condition):
    if not condition:
        raise DoesNotApply


def shifted(values, steps):
    return values[np.clip(np.arange(len(values)) - steps, 0, len(values) - 1)]


def tool_of(columns):
    """The logged position and rotation of robosuite's hand."""
    if (state := columns.get("observation.state")) is not None:
        return state[:, :3], Rotation.from_rotvec(state[:, 3:6])
    group = "obs" if "obs/robot0_eef_pos" in columns else "observation"
    needs(f"{group}/robot0_eef_pos" in columns)
    return columns[f"{group}/robot0_eef_pos"], Rotation.from_quat(
        columns[f"{group}/robot0_eef_quat"]
    )


def _each_vector(actions, change):
    for first in (7 * arm + own for arm in range(actions.shape[1] // 7) for own in (0, 3)):
        actions[:, first : first + 3] = change(actions[:, first : first + 3])
    return actions


@fault("time_shift")
def actions_shifted(log, steps):
    if log.name == "canonical80":
        log.change_columns("^action$", lambda values: shifted(values, steps))
    elif log.is_real:  # fitted servos absorb a shift that all episodes share
        log.episodes[0][log.action] = shifted(log.episodes[0][log.action], 2 * steps)
    else:
        log.change_actions(lambda actions, _: shifted(actions, steps))


@fault("time_shift")
def observations_shifted(log, steps):
    pattern = r"^obs/|^endpose/.*endpose|^observations/qpos"
    needs(log.has(pattern))
    log.change_columns(pattern, lambda values: shifted(values, steps))


@fault("control_rate")
def rate_misstated(log, rate_hz):
    needs(log.name == "lerobot-aloha" or log.states_its_controller)
    log.metadata["rate_hz"] = rate_hz


@fault("control_rate", is_lossy=True)
def subsampled(log, stride):
    needs(log.name not in ("robotwin-stock", "canonical80", "rlds-can-mg", *REAL))
    log.change_columns("", lambda values: values[::stride])


@fault("dropped_steps", is_lossy=True)
def rows_dropped(log, rows):
    """Remove rows. `rows` holds a list for each episode."""
    needs(log.name != "robotwin-stock")
    for columns, own in zip(log.episodes, rows, strict=True):
        for name in columns:
            columns[name] = np.delete(columns[name], own, axis=0)


@fault("absolute_vs_delta")
def absolute_poses(log):
    needs(log.is_osc)

    def change(actions, columns):
        position, hand = tool_of(columns)
        moves = np.clip(actions[:, :6], -1, 1) * OSC_STEP
        turn = (Rotation.from_rotvec(moves[:, 3:]) * (hand * yaw(-90))).as_rotvec()
        return np.hstack([position + moves[:, :3], turn, actions[:, 6:]])

    log.change_actions(change)


@fault("absolute_vs_delta")
def joint_deltas(log, from_state, with_grippers=False):
    """Subtract the state from each action, or else the previous action."""
    needs(not log.is_osc and not log.is_real)  # a real robot's are read as what they are
    indices = slice(None) if with_grippers else log.arm_columns

    def change(actions, columns):
        start = log.state(columns)
        before = start if from_state else np.vstack([start[:1], actions[:-1]])
        actions[:, indices] -= before[:, indices]
        return actions

    log.change_actions(change)


@fault("scale")
def scaled(log, factor, part):
    indices = {
        "arms": log.arm_columns,
        "all": slice(None),
        "positions": [index for index in log.arm_columns if index % 7 < 3],
    }[part]

    def change(actions, _):
        actions[:, indices] *= factor
        return actions

    log.change_actions(change)


@fault("normalized")
def normalized(log, to, with_grippers):
    every = np.vstack([log.actions(columns) for columns in log.episodes]).astype(float)
    low, high = np.quantile(every, [0.01, 0.99], axis=0)
    centre, spread = {
        "z-scores": (every.mean(axis=0), every.std(axis=0)),
        "-1 to 1": ((every.max(axis=0) + every.min(axis=0)) / 2, np.ptp(every, axis=0) / 2),
        "0 to 1": (every.min(axis=0), np.ptp(every, axis=0)),
        "quantiles": ((high + low) / 2, (high - low) / 2),
    }[to]
    spread = np.where(spread > 1e-6, spread, 1)
    if not with_grippers:
        centre[log.grippers], spread[log.grippers] = 0, 1
    log.change_actions(lambda actions, _: (actions - centre) / spread)


@fault("normalized", is_lossy=True)
def clipped(log, share):
    """Clip that share of the arms' actions at either end."""
    needs(log.name in ("lift-ph", "lift-mh", "can-mg", "handover", "aloha-human"))
    every = np.vstack([log.actions(columns) for columns in log.episodes])
    low, high = np.quantile(every, [share, 1 - share], axis=0)
    low[log.grippers], high[log.grippers] = -np.inf, np.inf
    log.change_actions(lambda actions, _: np.clip(actions, low, high))


@fault("units")
def action_units(log, units):
    """Store the actions in other units. Joint targets can only be in "degrees"."""
    factors = np.ones(log.width)
    if log.is_osc:
        of_one_arm = {
            "metres and radians": OSC_STEP,
            "millimetres and degrees": OSC_STEP * np.repeat([1000, 180 / np.pi], 3),
            "degrees": np.repeat([1, 90 / np.pi], 3),
        }[units]
        factors[log.arm_columns] = np.tile(of_one_arm, log.width // 7)
    else:
        needs(units == "degrees" and log.name != "cr5")
        factors[log.arm_columns] = np.pi / 180 if log.name == "so101" else 180 / np.pi
    log.change_actions(lambda actions, _: actions * factors)


@fault("units")
def observation_units(log, per_metre=1000, with_actions=False):
    """Scale the tool's position. Where only joints are logged, store those in degrees."""
    if log.is_osc:
        needs(log.has("eef_pos"))
        log.change_columns("/robot0_eef_pos$", lambda values: per_metre * values)
    elif log.has("endpose"):
        log.change_columns("_endpose", lambda poses: np.c_[per_metre * poses[:, :3], poses[:, 3:]])
    else:
        needs(log.name != "canonical80" and not log.is_real)
        degrees = np.where(np.arange(14) % 7 == 6, 1, 180 / np.pi)
        pattern = "qpos|observation.state" + ("|^action$" if with_actions else "")
        log.change_columns(pattern, lambda values: values * degrees)


@fault("rotation_encoding")
def euler_actions(log, axes):
    """Store the actions' rotations as Euler angles about SciPy's `axes`, or as a "quaternion"."""
    needs(log.is_osc and log.name != "lift-1.4")  # a keyboard turns about one axis at a time
    arm_count = log.width // 7

    def change(actions, _):
        arms = []
        for arm in np.split(actions, arm_count, axis=1):
            turn = Rotation.from_rotvec(0.5 * arm[:, 3:6])
            own = turn.as_quat() if axes == "quaternion" else 2 * turn.as_euler(axes)
            arms += [arm[:, :3], own, arm[:, 6:]]
        return np.hstack(arms)

    log.change_actions(change)


@fault("rotation_encoding")
def observed_rotations(log, encoding):
    """Store the tool's logged rotation in another encoding. A 6D one can only be "transposed"."""
    needs((encoding == "transposed") == (log.name == "canonical80"))
    if encoding == "transposed":
        for columns in log.episodes:
            for name, first in ((n, f) for n in ("observation.state", "action") for f in (10, 39)):
                own = columns[name][:, first : first + 6]
                own[:] = lerobot_files.transposed(own)
        return
    encode = {
        "axis-angle": Rotation.as_rotvec,
        "euler": lambda turn: turn.as_euler("xyz"),
        "inverse": lambda turn: turn.inv().as_quat(),
    }[encoding]
    if log.has("endpose"):
        log.change_columns(
            "_endpose",
            lambda poses: np.c_[poses[:, :3], encode(Rotation.from_quat(poses[:, [4, 5, 6, 3]]))],
        )
    else:
        needs(log.has("^obs/"))
        log.change_columns("/robot0_eef_quat$", lambda xyzw: encode(Rotation.from_quat(xyzw)))


@fault("quaternion_order")
def quaternion_order(log, with_objects=False):
    if log.has("endpose"):
        log.change_columns("_endpose", lambda poses: poses[:, [0, 1, 2, 4, 5, 6, 3]])
    else:
        needs(log.has("eef_quat"))
        pattern = "_quat$" if with_objects else "/robot0_eef_quat$"
        log.change_columns(pattern, lambda xyzw: xyzw[:, [3, 0, 1, 2]])


@fault("frame")
def action_frame(log, turn):
    """Turn the actions by a `Rotation`, or with "tool" into the tool's own axes."""
    needs(log.is_osc)
    if turn == "tool":
        log.change_actions(lambda a, columns: _each_vector(a, tool_of(columns)[1].inv().apply))
    else:
        log.change_actions(lambda actions, _: _each_vector(actions, turn.apply))


@fault("frame")
def observation_frame(log, turn=None, origin_m=None, at_grasp=False):
    """Log the tool in another frame, or with `at_grasp` log RoboTwin's point of grasp instead."""
    if log.has("endpose"):

        def moved(poses):
            xyzw = (turn * Rotation.from_quat(poses[:, [4, 5, 6, 3]])).as_quat()
            return np.hstack([turn.apply(poses[:, :3]) + origin_m, xyzw[:, [3, 0, 1, 2]]])

        def at_the_grasp(poses):
            poses[:, :3] += Rotation.from_quat(poses[:, [4, 5, 6, 3]]).apply([0.12, 0, 0])
            return poses

        log.change_columns("_endpose", at_the_grasp if at_grasp else moved)
    else:
        needs(log.has("eef_pos"))
        log.change_columns("/robot0_eef_pos$", lambda position: turn.apply(position) + origin_m)
        log.change_columns("/robot0_eef_quat$", lambda q: (turn * Rotation.from_quat(q)).as_quat())


@fault("axis_sign")
def axis_sign(log, indices):
    signs = np.ones(log.width)
    signs[indices] = -1
    log.change_actions(lambda actions, _: actions * signs)


@fault("column_order")
def column_order(log, order):
    log.change_actions(lambda actions, _: actions[:, order], in_poses_too=False)


@fault("gripper")
def gripper(log, scale, offset):
    needs(not log.is_real)  # whose gripper may have a unit of its own

    def change(actions, _):
        actions[:, log.grippers] = scale * actions[:, log.grippers] + offset
        return actions

    log.change_actions(change)


@fault("controller_gains")
def gains_misstated(log, **gains):
    needs(log.states_its_controller)
    log.metadata |= gains


@fault("start_state")
def start_state(log, offsets):
    """Change each episode's first row. `offsets` holds a column, an index and amounts for each."""
    for columns, (name, first, amounts) in zip(log.episodes, offsets, strict=True):
        columns[name][0, first : first + len(amounts)] += amounts


@fault("unexplained", is_lossy=True)
def smooth_noise(log, waves):
    """Replace the actions by three sines. `waves` is (episodes, frequency and phase, 3, width)."""
    waves = iter(waves)

    def change(actions, _):
        frequencies, phases = next(waves)
        sines = np.sin(frequencies * np.linspace(0, 1, len(actions))[:, None, None] + phases)
        return actions.mean(axis=0) + np.maximum(actions.std(axis=0), 0.1) * sines.sum(axis=1) / 2

    log.change_actions(change)


@fault("unexplained", is_lossy=True)
def other_episodes(log):
    """Give each episode the next one's actions. A single episode gets its own, backwards."""
    others = [log.actions(columns).copy() for columns in log.episodes]
    others = iter([*others[1:], others[0]] if len(others) > 1 else [others[0][::-1]])
    log.change_actions(lambda actions, _: np.resize(next(others), actions.shape))


def load(data, name):
    source = data / RECORDINGS[name]
    episodes = []
    if name.startswith("rlds"):
        with tempfile.TemporaryDirectory() as folder:
            faults.copy_rlds(
                source, Path(folder) / "copy", lambda columns: episodes.append(dict(columns))
            )
    elif (source / "meta").is_dir():
        episodes = RealDataset.read(source).episodes[: 6 if name in REAL else 3]
        episodes = [
            {n: columns[n] for n in (lerobot_files.STATE, "action")} for columns in episodes
        ]
    elif name in OSC:
        with h5py.File(source) as file:
            ids = _demos(file)
        faults.copy_hdf5(source, io.BytesIO(), lambda c: episodes.append(dict(c)), episodes=ids)
    else:
        episodes = [joint_faults.read(file) for file in sorted(source.glob("*.hdf5"))]
        for columns in episodes:
            joint_faults.without(columns, "rgb", "pointcloud")
            if name == "robotwin-stock":
                del columns["action"]
    return Log(name, episodes)


def _demos(file):
    """Return the names of the three shortest episodes."""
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
    if log.is_osc and source.is_file():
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
        options["names"] = RealDataset.read(source).names if log.is_real else None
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


def plant(data, name, chosen, target, episodes=None):
    """Write a copy with the faults, applied in order. `episodes` are the positions to change."""
    log = load(data, name)
    part = log if episodes is None else Log(name, [log.episodes[index] for index in episodes])
    for each in chosen:
        each.apply(part)
    return save(log, data, Path(target))
