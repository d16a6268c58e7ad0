"""Replaying an episode through fitted servos, and holding its poses against its joints."""

from collections.abc import Iterator

from replay.backends.fitted import notes
from replay.backends.fitted.axes import axes_of
from replay.backends.fitted.drawn import DrawnLog, Geometry
from replay.backends.fitted.kinematics import FittedKinematics
from replay.backends.fitted.response_replay import replay_axes
from replay.backends.fitted.setup import FittedSetup
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import Trajectory
from replay.backends.replayer import Replayer
from replay.core.check_inputs import CheckInputs, Conclusion, Limitation, Noise
from replay.core.episode import Episode
from replay.core.errors import Unverifiable
from replay.core.findings import Evidence


class FittedReplayer(Replayer):
    """The servos' replay is plain arrays. A model, given or fitted, adds the tool's pose."""

    episode: Episode[FittedSetup]
    has_dynamics = False

    def __init__(self, episode: Episode[FittedSetup]) -> None:
        self.episode, setup = episode, episode.setup
        self._axes = axes = axes_of(episode, setup.fit.names)
        self._response = replay_axes(
            setup.fit.response, axes, setup.name_in_fit, setup.rate_hz, episode.tolerances
        )
        self._has_response = self._response is not None and self._response.is_evidence
        self.assumed = [*episode.assumed, *notes.fitted_servos(setup, axes)]
        self.unchecked = [notes.NOT_SHOWN_BY_SERVOS] if self._has_response else []
        self.unchecked += notes.unchecked_parts(episode, axes)
        self._kinematics = self._fitted_kinematics()
        if self._response is None and self._kinematics is None:
            raise Unverifiable(notes.why_no_evidence(episode, axes))
        self.unchecked += episode.unchecked
        if self._kinematics and not (setup.fit.given and self._has_response):
            self.log, self.simulator = self._kinematics.log, self._kinematics.simulator
        else:
            self.log = DrawnLog(episode)
            self.simulator = Geometry(self.log.layout)
        if self._kinematics and not self._has_response:
            self.remark = "The model was fitted, and no dynamics were checked."

    def _fitted_kinematics(self) -> FittedKinematics | None:
        why = self.episode.setup.fit.why_no_chain
        if why is None:
            try:
                kinematics = FittedKinematics(self.episode)
            except Unverifiable as error:
                if not self._has_response:
                    raise
                why = str(error)
            else:
                self.assumed += kinematics.assumed
                self.unchecked += [notes.NOT_SHOWN_BY_CHAIN, *kinematics.unchecked]
                return kinematics
        if any(signal.quantity.is_pose for signal in self.episode.signals):
            self.unchecked.append(f"the poses against the joints. {why}")
        return None

    @property
    def evidence(self) -> Evidence:
        if self._has_response:
            return "response"
        return "kinematics" if self._kinematics else "none"

    def reset(self) -> None:
        """Do nothing, since no simulation is under way."""

    def open_loop(self) -> Trajectory:
        if isinstance(self.log, DrawnLog):
            replayed = (
                zip(self._replayed_axes(), self._response.open_loop.T, strict=True)
                if self._response
                else ()
            )
            states = self.log.states_at({part: values for part, values in replayed if part})
        else:
            assert self._kinematics is not None
            states = self._kinematics.log.by_joints
        empty = Trajectory.starting_at(states.layout, self.simulator.data, self.log.rows - 1)
        return empty._replace(qpos=states.qpos, qvel=states.qvel)

    def _replayed_axes(self) -> Iterator[tuple[str, int] | None]:
        """Yield the arm and the index of each column of the response that is a joint."""
        for key, axis in self._axes.items():
            if key in self.episode.setup.fit.response.axes:
                yield (axis.quantity.of, axis.index) if axis.quantity.kind == "joints" else None

    def check_inputs(self, open_loop: Kinematics) -> CheckInputs:
        kinematics = self._kinematics
        return CheckInputs(
            Noise(self.log.precision, has_same_dynamics=False),
            limitations=tuple(self._limitations()),
            commanded_poses=tuple(kinematics.commanded_poses()) if kinematics else (),
            fitted_poses=tuple(kinematics.poses()) if kinematics else (),
            response=self._response,
            warnings=tuple(notes.warnings_of(self.episode, self._axes)),
        )

    def _limitations(self) -> Iterator[Limitation]:
        setup = self.episode.setup
        if self._kinematics:
            yield from self._kinematics.limitations(is_only_evidence=not self._has_response)
        elif not self._has_response:
            reason = notes.why_no_evidence(self.episode, self._axes)
            has_poses = any(signal.quantity.is_pose for signal in self.episode.signals)
            why = f" {setup.fit.why_no_chain}" if has_poses else ""
            yield Limitation(Conclusion.PASS, reason + why)
        if setup.fit.guessed_scales:
            yield Limitation(Conclusion.PASS, notes.why_scale_is_open(setup))
