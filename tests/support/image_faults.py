"""Recordings with images, and faults planted in copies of them. Nothing of the product is used."""

import shutil
from contextlib import closing
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import h5py
import imageio_ffmpeg
import numpy as np
from PIL import Image


def upside_down(frames):
    return frames[:, ::-1]


def mirrored(frames):
    return frames[:, :, ::-1]


def half_turn(frames):
    return frames[:, ::-1, ::-1]


def red_for_blue(frames):
    return frames[..., ::-1]


def late(rows):
    """Row `t` gets the frame of row `t - rows`. Early if negative."""
    return lambda frames: frames[np.clip(np.arange(len(frames)) - rows, 0, len(frames) - 1)]


def applied(frames, faults):
    for fault in faults:
        frames = fault(frames)
    return np.ascontiguousarray(frames)


def in_hdf5(source, target, *faults, only=""):
    """In each dataset of frames, raw or JPEG, whose name holds `only`."""
    shutil.copyfile(source, target)
    with h5py.File(target, "r+") as file:
        names = []
        file.visit(names.append)
        for name in names:
            node = file[name]
            if not isinstance(node, h5py.Dataset) or only not in name:
                continue
            if node.ndim == 4:
                frames = applied(node[()], faults)
            elif name.endswith("/rgb"):
                decoded = np.array([Image.open(BytesIO(bytes(jpeg))) for jpeg in node])
                frames = np.array([_jpeg(frame) for frame in applied(decoded, faults)])
            else:
                continue
            del file[name]
            file[name] = frames
    return Path(target)


def _jpeg(frame):
    stored = BytesIO()
    Image.fromarray(frame).save(stored, "JPEG", quality=90)
    return stored.getvalue()


def read_video(file, width=None):
    """Its frames, and their rate."""
    scale = ["-vf", f"scale={width}:-2"] if width else []
    with closing(imageio_ffmpeg.read_frames(str(file), output_params=scale)) as reader:
        meta = next(reader)
        shape = (*meta["size"][::-1], 3)
        return np.array([np.frombuffer(f, np.uint8).reshape(shape) for f in reader]), meta["fps"]


def record_robosuite(path, task, cameras, size=84, **options):
    """With the frames as robosuite hands them out: in OpenGL's convention, the bottom row first."""
    from tests.support import recorder

    stock_make = recorder.robosuite.make
    seeing = {"has_offscreen_renderer": True, "use_camera_obs": True, "camera_names": cameras}
    seeing |= {"camera_heights": size, "camera_widths": size}
    with patch("robosuite.make", lambda *args, **kwargs: stock_make(*args, **kwargs | seeing)):
        recorder.record(f"{path}.floats", task, **options)
    return in_hdf5(f"{path}.floats", path, lambda frames: frames.astype(np.uint8))


def record_aloha(path, actions, positions, cameras, size=(160, 120)):
    """An ACT file by gym-aloha's own environment and renderer."""
    from gym_aloha.env import AlohaEnv

    from tests.support import aloha_recorder

    env = AlohaEnv("transfer_cube" if len(positions) == 1 else "insertion")._env
    render, env.physics.render = env.physics.render, lambda *args, **kwargs: None
    step, rows = aloha_recorder.start(env, positions), []
    for action in actions:
        row = {key: step.observation[key] for key in ("qpos", "qvel", "env_state")}
        rows.append(row | {f"images/{c}": render(*size[::-1], camera_id=c) for c in cameras})
        step = env.step(action)
    columns = {f"observations/{key}": np.array([row[key] for row in rows]) for key in rows[0]}
    return aloha_recorder.write(path, columns | {"action": np.array(actions)}, sim=True)
