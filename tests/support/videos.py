"""Reading videos back, and short RoboTwin episodes to draw."""

from pathlib import Path

import h5py
import imageio.v2 as imageio
import numpy as np

ROBOTWIN = "robotwin/adjust_bottle/demo_clean/data/episode0.hdf5"


def decoded(file):
    with imageio.get_reader(Path(file).absolute()) as reader:
        return np.array(list(reader.iter_data())), reader.get_meta_data()


def is_near(pixels, rgb, within=70):
    return np.abs(pixels.astype(int) - rgb).max(axis=-1) < within


def robotwin_columns(data, rows):
    with h5py.File(data / ROBOTWIN) as file:
        names = []
        file.visit(names.append)
        return {n: file[n][rows] for n in names if isinstance(file[n], h5py.Dataset)}
