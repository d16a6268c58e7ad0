"""The divergence video's speed against stock robosuite in the same run, and its memory.

python -m benchmarks.video [speed|memory]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import imageio.v2 as imageio
import numpy as np

from benchmarks.speed import pin_to_one_core
from replay import read_episodes
from replay.backends.robosuite.stock_env import import_robosuite, quietly
from replay.demo.pick_and_place import record_pick_and_place, write_episode
from replay.pipeline.assess import assess
from replay.pipeline.render import render
from replay.video.divergence import write_divergence_video

WIDTH, HEIGHT, CAMERA = 640, 480, "frontview"
REPEATS = 3
WRONG_SCALE = 0.85  # so that the ghost stands apart
# Peak memory in kB: of the process itself, and of its ffmpeg. `ru_maxrss` would be inherited.
PEAKS = """
import re, sys, threading, time
from pathlib import Path
from replay.pipeline.render import render

def peak(pid):
    return int(re.search(r"VmHWM:\\s+(\\d+)", Path(f"/proc/{pid}/status").read_text())[1])

def watch():
    while True:
        time.sleep(0.1)
        for pid in children.read_text().split():
            try:
                if "ffmpeg" in Path(f"/proc/{pid}/comm").read_text():
                    encoder.append(peak(pid))
            except (OSError, TypeError):
                pass

encoder, children = [0], Path(f"/proc/self/task/{threading.get_native_id()}/children")
threading.Thread(target=watch, daemon=True).start()
render(sys.argv[1], out=sys.argv[2])
print(peak("self"), max(encoder))
"""


def cpu_seconds(*calls):
    """Medians, with ffmpeg's share. The calls take turns, so a busy spell hits them alike."""
    times = np.empty((REPEATS, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        start = sum(os.times()[:4])
        calls[index]()
        times[repeat, index] = sum(os.times()[:4]) - start
    return np.median(times, axis=0)


def stock_env(path):
    with h5py.File(path) as file:
        stated = json.loads(file["data"].attrs["env_args"])
    with quietly():
        return import_robosuite().make(
            stated["env_name"], use_camera_obs=False, ignore_done=True, **stated["env_kwargs"]
        )


def stock_video(env, path, video, plays_actions):
    """robosuite's playback script, writing as its video demo does. `env` is built already."""
    with h5py.File(path) as file, imageio.get_writer(video, fps=20) as writer, quietly():
        (demo,) = file["data"].values()
        env.reset_from_xml_string(env.edit_model_xml(demo.attrs["model_file"]))
        env.sim.reset()
        for row, (state, action) in enumerate(zip(demo["states"], demo["actions"], strict=True)):
            if row == 0 or not plays_actions:
                env.sim.set_state_from_flattened(state)
                env.sim.forward()
            writer.append_data(env.sim.render(WIDTH, HEIGHT, camera_name=CAMERA)[::-1])
            if plays_actions:
                env.step(action)


def speed(folder, path):
    env, assessment = stock_env(path), assess(next(read_episodes(path)))
    write_divergence_video(assessment, folder / "warm.mp4")  # numba compiles once an install

    def stock(plays_actions):
        context = env.sim._render_context_offscreen
        context.gl_ctx.make_current()  # robosuite takes its own to be the only one
        stock_video(env, path, folder / "stock.mp4", plays_actions)

    seconds = cpu_seconds(
        lambda: render(path, out=folder),
        lambda: stock(plays_actions=True),
        lambda: write_divergence_video(assessment, folder / "ours.mp4"),
        lambda: stock(plays_actions=False),
    )
    rates = assessment.replayer.log.rows / np.reshape(seconds, (2, 2))
    print("| work | ours, frames a second | stock | ratio |\n| --- | --- | --- | --- |")
    for work, (ours, theirs) in zip(("replaying and drawing", "drawing"), rates, strict=True):
        print(f"| {work} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


def memory(folder, columns, attributes):
    print("| frames | peak MB | its ffmpeg |\n| --- | --- | --- |")
    for times in (1, 10):
        longer = {key: np.concatenate([columns[key]] * times) for key in ("states", "actions")}
        write_episode(folder / "long.hdf5", "long", longer, attributes)
        command = [sys.executable, "-c", PEAKS, folder / "long.hdf5", folder]
        own, encoder = (int(kb) // 1024 for kb in subprocess.check_output(command).split())
        print(f"| {len(longer['states'])} | {own} | {encoder} |")


def main(parts):
    os.environ["LIBGL_ALWAYS_SOFTWARE"] = "1"
    pin_to_one_core()
    columns, attributes = record_pick_and_place()
    columns["actions"] *= WRONG_SCALE
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "speed" in parts:
            write_episode(folder / "faulty.hdf5", "scaled_actions", columns, attributes)
            speed(folder, folder / "faulty.hdf5")
        if "memory" in parts:
            memory(folder, columns, attributes)


if __name__ == "__main__":
    main(sys.argv[1:] or ["speed", "memory"])
