"""The logged state of each row, either stored in full or rebuilt from observations."""

import numpy as np

from replay.backends.physics.kinematics import can_evaluate
from replay.backends.physics.layout import FreeObject
from replay.backends.physics.simulator import ResetStates
from replay.backends.robosuite.hidden_joints import follow_poses
from replay.backends.robosuite.layout import RobosuiteLayout
from replay.backends.robosuite.sampling import LAGS
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import HiddenState, RobosuiteSimulator
from replay.backends.robosuite.task_inference import PARKED_BEYOND_M
from replay.core import quaternions
from replay.core.arrays import Floats, Ints
from replay.core.episode import Episode
from replay.core.errors import MissingScene, UnexpectedShape, Unreadable
from replay.core.poses import Poses
from replay.core.quantity import Quantity

_PARKED_AT_M = 10.0


def logged_states(
    episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator
) -> tuple[ResetStates, list[str]]:
    """Return the episode's state on each row, and the arms whose joints had to be solved for."""
    if episode.states is None:
        rebuilder = _StateRebuilder(episode, simulator)
        return rebuilder.reset_states, rebuilder.solved_arms
    model = simulator.layout.model
    width = episode.states.shape[1]
    if width != 1 + model.nq + model.nv + model.na and width != 1 + model.nq + model.nv:
        cause = f"The states are {width} wide, and the model's are {1 + model.nq + model.nv}"
        if episode.setup.model_xml is not None:
            raise Unreadable(f"{cause}.")
        raise UnexpectedShape(
            f"{cause}. Name the task with --env. A convention file can name the robots."
        )
    qpos, qvel = np.split(episode.states[:, 1 : 1 + model.nq + model.nv], [model.nq], axis=1)
    everything = np.ones(model.nq, bool), np.ones(model.nv, bool)
    return ResetStates(qpos.copy(), qvel.copy(), *everything, np.zeros(model.nv)), []


def logged_poses(
    episode: Episode[RobosuiteSetup], arm: str, may_lack_rows: bool = False
) -> Poses | None:
    """Return the observed poses of an arm's tool, if both position and rotation are logged."""
    whole = {
        s.quantity: s.values
        for s in reversed(episode.signals)
        if may_lack_rows or not np.isnan(s.values).any()
    }
    position_m, wxyz = (
        whole.get(Quantity(kind=k, of=f"{arm}_eef")) for k in ("position", "rotation")
    )
    return None if position_m is None or wxyz is None else Poses(position_m, wxyz)


def parked_objects(layout: RobosuiteLayout, reset_states: ResetStates) -> list[FreeObject]:
    """Return the objects that robosuite has moved far outside the scene."""
    parked = []
    for item in layout.objects:
        start = layout.model.jnt_qposadr[item.joint]
        distance_m = np.abs(reset_states.qpos[:, start : start + 2])
        if (
            layout.is_free(item.joint)
            and (np.abs(distance_m[0] - _PARKED_AT_M) < PARKED_BEYOND_M).all()
        ):
            parked.append(item)
    return parked


class _StateRebuilder:
    """Rebuilds the states from observed joint positions and object poses."""

    def __init__(self, episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator) -> None:
        layout = self._layout = simulator.layout
        model = layout.model
        self._logged: dict[Quantity, Floats] = {}
        for signal in episode.signals:
            is_whole = not np.isnan(signal.values).any()
            if is_whole and can_evaluate(layout, signal.quantity, signal.values.shape[1]):
                self._logged.setdefault(signal.quantity, signal.values)
        rows = len(episode.signals[0].values) if episode.signals else 0
        self._default_qpos = simulator.nominal_qpos(model.qpos0)
        self.reset_states = ResetStates.none(model)._replace(
            qpos=np.tile(model.qpos0, (rows, 1)), qvel=np.zeros((rows, model.nv))
        )
        for name, joints in layout.joint_groups.items():
            self._fill_joints(name, joints)
        joints_lag_steps = LAGS[episode.setup.pose_lag_steps or 0].joints
        self.reset_states.qpos_lag_s[:] = joints_lag_steps * model.opt.timestep
        self.solved_arms: list[str] = []
        if not episode.setup.has_objects and simulator.name == "compiled":
            self._solve_joints(episode, simulator)
        missing = [
            name
            for name, joints in layout.joint_groups.items()
            if not self.reset_states.has_qpos[layout.qpos_of(joints)].all()
        ]
        missing += [item.name for item in layout.objects if not self._fill_object(item)]
        if missing:
            raise MissingScene(
                "No state is stored, and the observations do not give the start of "
                f"{', '.join(missing)}. Supply the states, or "
                "the joint positions and object poses. Or name the task with --env."
            )

    def _solve_joints(
        self, episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator
    ) -> None:
        """Fill in the joints of the arms that log only their tool's pose."""
        layout, states, setup = self._layout, self.reset_states, episode.setup
        arms = [arm for arm in layout.arms if not states.has_qpos[layout.qpos_of(arm.joints)].all()]
        poses = {arm.name: pose for arm in arms if (pose := logged_poses(episode, arm.name))}
        if not poses:
            return
        actions, lag_s = episode.actions, (setup.pose_lag_steps or 0) * layout.model.opt.timestep
        if actions.shape[1] != len(simulator.action_low):  # that is reported later
            actions = np.zeros((len(actions), len(simulator.action_low)))
        hidden = HiddenState.at_rest(setup.action_releases[0], self._default_qpos, len(layout.arms))
        solved = follow_poses(simulator, poses, actions, hidden, lag_s)[0]
        for arm in (arm for arm in arms if arm.name in poses):
            qpos = layout.qpos_of(arm.joints)
            states.qpos[:, qpos], states.has_qpos[qpos] = solved[:, qpos], True
            states.qpos_lag_s[layout.dofs_of(arm.joints)] = lag_s
        self.solved_arms = list(poses)

    def _fill_joints(self, name: str, joints: Ints) -> None:
        positions, sine, cosine, velocities = (
            self._logged.get(Quantity(kind=kind, of=name))
            for kind in ("joints", "joints_sin", "joints_cos", "joint_velocities")
        )
        qpos, dofs = self._layout.qpos_of(joints), self._layout.dofs_of(joints)
        if positions is None and sine is not None and cosine is not None:
            positions = self._unwrap_angles(joints, np.arctan2(sine, cosine))
        if positions is not None:
            self.reset_states.qpos[:, qpos], self.reset_states.has_qpos[qpos] = positions, True
        if velocities is not None:
            self.reset_states.qvel[:, dofs], self.reset_states.has_qvel[dofs] = velocities, True

    def _unwrap_angles(self, joints: Ints, wrapped_rad: Floats) -> Floats:
        """Unwrap angles to start within each joint's range, or else near its default angle."""
        low, high = self._layout.model.jnt_range[joints].T
        is_unique = (high > low) & (high - low < 2 * np.pi)
        default_rad = self._default_qpos[self._layout.qpos_of(joints)]
        near_rad = np.where(is_unique, (low + high) / 2, default_rad)
        return np.unwrap(np.vstack([near_rad, wrapped_rad]), axis=0)[1:]

    def _fill_object(self, item: FreeObject) -> bool:
        """Fill in the object's pose, and return whether it is known."""
        layout, reset_states = self._layout, self.reset_states
        start = layout.model.jnt_qposadr[item.joint]
        for name, frame in layout.frames.items():
            position_m = self._logged.get(Quantity(kind="position", of=name))
            wxyz = self._logged.get(Quantity(kind="rotation", of=name))
            is_on_object = frame.origin_body == item.body and layout.is_free(item.joint)
            if is_on_object and position_m is not None and wxyz is not None:
                wxyz = quaternions.multiply(wxyz, quaternions.inverse(frame.axes_in_body_wxyz))
                position_m = position_m - quaternions.rotate(wxyz, frame.origin_in_body_m)
                reset_states.qpos[:, start : start + 7] = np.hstack([position_m, wxyz])
                reset_states.has_qpos[start : start + 7] = True
                return True
        if item.name in layout.environment.parked:
            reset_states.qpos[:, start : start + 3] = _PARKED_AT_M
            return True
        return False
