"""An episode's result together with the replay behind it, for videos and the diagnosis."""

from dataclasses import dataclass

from replay.backends.physics.simulator import Trajectory
from replay.backends.replayer import Replayer
from replay.checks.replays import OneStep, OpenLoop
from replay.checks.suite import CheckedEpisode
from replay.core.findings import Finding
from replay.report.model import EpisodeResult


@dataclass(frozen=True)
class Assessment:
    result: EpisodeResult
    replayer: Replayer
    trajectory: Trajectory  # in open loop
    checked: CheckedEpisode
    log_findings: list[Finding]  # of the log alone, without the jumps that the physics makes too

    @property
    def open_loop(self) -> OpenLoop:
        return self.checked.episode.open_loop

    @property
    def one_step(self) -> OneStep | None:
        return self.checked.episode.one_step
