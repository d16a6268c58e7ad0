"""The video of a policy's run, with the demonstration as a ghost."""

from contextlib import closing
from pathlib import Path

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.registry import make_visual_scene
from replay.backends.replayer import Replayer
from replay.core.arrays import Image
from replay.video import style
from replay.video.camera_placement import choose_views
from replay.video.captions import Caption
from replay.video.gl import require_opengl
from replay.video.layered import LayeredRenderer
from replay.video.renderer import SCENE_SIZE
from replay.video.tracks import unlogged_bodies
from replay.video.writer import rows_per_frame, write_video


def write_rollout_video(replayer: Replayer, run: Kinematics, reason: str, file: Path) -> None:
    require_opengl()
    episode, logged = replayer.episode, replayer.log.states
    visuals, stride = make_visual_scene(episode.setup), rows_per_frame(file, episode.setup.rate_hz)
    caption = Caption(episode.id, None, reason, SCENE_SIZE[0])
    with closing(LayeredRenderer(visuals, SCENE_SIZE, unlogged_bodies(replayer.log))) as renderer:
        views = choose_views(renderer.canvas, [run, logged], SCENE_SIZE, visuals.azimuth_deg)

        def draw(row: int) -> Image:
            ghost_qpos = logged.qpos[min(row, len(logged.qpos) - 1)]
            renderer.aim(views[row], 2, run.qpos[row])
            (image,) = renderer.draw(run.qpos[row], ghost_qpos, [renderer.whole])
            style.draw_badge(image, "solid: the policy; ghost: the demonstration", 0, 10, 14)
            return np.vstack([caption.draw(row, len(views) - 1), image])

        frames = map(draw, range(0, len(views), stride))
        write_video(frames, file, episode.setup.rate_hz / stride, "quick")
