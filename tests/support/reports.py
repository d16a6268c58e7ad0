"""Reports made from synthetic results."""

import numpy as np

from replay.core.channels import Channel
from replay.core.tolerances import Tolerances
from replay.report.curves import Curves
from replay.report.model import EpisodeResult, Report, summarise

MARKUP = '</script><!--<img src=x onerror="window.ran=1"><u>&amp;{{ 7*7 }}\''
TOOL = Channel("eef_position_mm", "robot0")
CHANNELS = [
    *(Channel(k, "robot0") for k in (TOOL.kind, "eef_rotation_deg", "joint_rad", "gripper_mm")),
    *(Channel(k, "cube") for k in ("object_position_mm", "object_rotation_deg")),
]


def result_of(position, verdict, open_loop=None, one_step=None, **fields):
    open_loop, one_step = open_loop or {}, one_step or {}
    return EpisodeResult(
        **{"id": f"demo_{position}", "reason": f"Reason {position}."} | fields,
        position=position,
        verdict=verdict,
        open_loop=summarise(open_loop),
        one_step=summarise(one_step),
        curves=Curves.of(open_loop, one_step),
        tolerances=Tolerances().model_dump(),
    )


def report_of(episodes, **fields):
    return Report(**{"path": "data"} | fields, versions={}, tolerances={}, episodes=episodes)


def synthetic_report(count, steps=400):
    """Every tenth episode is mismatched, and each strays further than the one before it."""
    random, episodes = np.random.default_rng(0), []
    for position in range(count):
        ramp = np.linspace(0, 1, steps + 1) ** 2 * (1 + position / 100)
        verdict = "mismatched" if position % 10 == 3 else "reproduced"
        episodes.append(
            result_of(
                position,
                verdict,
                {c: ramp * (1 if c == TOOL else random.uniform(0, 0.1)) for c in CHANNELS},
                {c: random.lognormal(-6, 1, steps + 1) for c in CHANNELS},
                steps=steps,
                first_divergence=steps // 2 if verdict == "mismatched" else None,
                reason=f"The tool of episode {position} ends {ramp[-1]:.2f} mm from its log.",
                assumed=["the controller's gains are the defaults"],
            )
        )
    return report_of(episodes)
