"""Random damage to real recordings is refused and never misread."""

import json
from contextlib import suppress

import h5py
import numpy as np
import pytest

import replay
from replay.conventions import rotations
from replay.core import quaternions
from replay.core.errors import Unreadable
from replay.formats.dataset import Dataset
from tests.helpers import convention, first_episode
from tests.support.damaged import READERS, make


def test_an_episode_is_the_same_however_a_convention_has_it_stored(data, random):
    def tool(episode):
        return [s.values for s in episode.signals if s.quantity.of == "left_eef"]

    position_m, wxyz = tool(first_episode(make(data, "robotwin").file))
    for encoding in ("wxyz", "xyzw", "axis_angle", "matrix", "euler_angles_ypr"):
        scale = float(random.choice([1e-3, 1e-2, 1]))
        with h5py.File("dataset/episode0.hdf5", "a") as file:
            del file["endpose/left_endpose"]
            stored = np.hstack([position_m / scale, rotations.encode(wxyz, encoding)])
            file["endpose/left_endpose"] = stored
        meaning = f'kind = "pose", of = "left_eef", encoding = "{encoding}", scale = {scale}'
        stated = convention(f'observations."endpose/left_endpose" = {{ {meaning} }}')
        read_m, read_wxyz = tool(first_episode("dataset", config=stated))
        np.testing.assert_allclose(read_m, position_m, atol=1e-9)
        assert quaternions.angle_between_rad(read_wxyz, wxyz).max() < 1e-6


def columns_by_id(folder):
    """Of the episodes that can be read."""
    found = {}
    for entry in Dataset(folder).entries:
        try:
            record = entry.source.read(entry.index)
            found[entry.full_id(record.id)] = dict(record.columns)
        except Unreadable as error:
            assert str(folder) in str(error)
    return found


@pytest.mark.parametrize("reader", READERS)
def test_a_file_cut_anywhere_is_refused_and_never_misread(data, random, reader):
    made = make(data, reader)
    whole, sound = made.file.read_bytes(), columns_by_id(made.folder)
    for length in random.integers(0, len(whole), 12):
        made.file.write_bytes(whole[:length])
        found = columns_by_id(made.folder)
        assert len(found) == 1
        np.testing.assert_equal(found, {name: sound[name] for name in found})


@pytest.mark.parametrize("reader", ["tfrecord", "array_record"])
def test_a_flipped_bit_in_a_shard_is_never_misread(data, random, reader):
    made = make(data, reader)
    whole, sound, refused = made.file.read_bytes(), columns_by_id(made.folder), 0
    for place in random.integers(0, len(whole), 15):
        made.file.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        found = columns_by_id(made.folder)
        np.testing.assert_equal(found, {name: sound[name] for name in found})
        refused += len(found) == 1
    assert refused


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    float("nan"),
    "",
    "x",
    "{",
    "\0",
    [],
    [[]],
    {},
    {"a": 1},
]


def with_odd_value(stated, random):
    """One value, at any depth, is replaced or removed."""
    holder = root = json.loads(json.dumps(stated))
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else len(holder))
        if not (isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.8):
            break
        holder = holder[key]
    if (choice := random.integers(len(ODD_VALUES) + 1)) < len(ODD_VALUES):
        holder[key] = ODD_VALUES[choice]
    else:
        del holder[key]
    return json.dumps(root)


def assert_no_internal_error(path, text):
    with suppress(replay.ReplayError):  # a clear refusal of the whole dataset
        assert replay.verify(path, episodes="0").episodes[0].internal_error is None, text


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        ("tfrecord", "dataset_info.json"),
        ("tfrecord", "features.json"),
        ("lerobot v2", "meta/info.json"),
        ("lerobot v3", "meta/info.json"),
        ("lerobot v3", "meta/modality.json"),
    ],
)
def test_any_value_in_the_metadata_gets_an_answer(data, random, reader, name):
    file = make(data, reader).folder / name
    stated = json.loads(file.read_bytes())
    for _ in range(12):
        file.write_text(text := with_odd_value(stated, random))
        assert_no_internal_error("dataset", text)


def test_any_value_in_a_controllers_config_gets_an_answer(data, random):
    path = make(data, "robosuite").file
    arm = {"type": "OSC_POSE", "kp": 150, "damping": 1, "output_max": [0.05] * 3 + [0.5] * 3}
    kwargs = {"robots": ["Panda"], "control_freq": 20, "reward_scale": 1, "controller_configs": arm}
    stated = {"env_name": "Lift", "env_version": "1.2.0", "env_kwargs": kwargs}
    for _ in range(12):
        with h5py.File(path, "a") as file:
            file["data"].attrs["env_args"] = text = with_odd_value(stated, random)
        assert_no_internal_error(path, text)
