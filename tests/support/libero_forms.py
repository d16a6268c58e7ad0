"""Writes LIBERO's RLDS form with TFDS, and RoboCasa's LeRobot form. No product code is used."""

import gzip
import json
from pathlib import Path

import h5py
import numpy as np

from tests.support import lerobot_files

ROBOCASA_ACTIONS = lerobot_files.slices(
    base_motion=4, control_mode=1, end_effector_position=3, end_effector_rotation=3, gripper_close=1
)
ROBOCASA_STATES = lerobot_files.slices(
    base_position=3,
    base_rotation=4,
    end_effector_position_relative=3,
    end_effector_rotation_relative=4,
    gripper_qpos=2,
)


def write_rlds(regenerated, folder, task, change=lambda steps: steps):
    """Convert a file of OpenVLA's regeneration as its RLDS builder does, and return the folder."""
    import tensorflow_datasets as tfds

    def vector(width):
        return tfds.features.Tensor(shape=(width,), dtype=np.float32)

    def episodes():
        with h5py.File(regenerated) as file:
            for name, demo in file["data"].items():
                state = np.hstack([demo["obs/ee_states"], demo["obs/gripper_states"]])
                columns = change(
                    {
                        "state": state,
                        "joints": demo["obs/joint_states"][()],
                        "action": demo["actions"][()],
                    }
                )
                rows = zip(
                    *(columns[k].astype(np.float32) for k in ("state", "joints", "action")),
                    strict=True,
                )
                steps = [
                    {
                        "observation": {"state": state, "joint_state": joints},
                        "action": action,
                        "reward": float(row == len(columns["action"]) - 1),
                        "is_first": row == 0,
                        "is_last": row == len(columns["action"]) - 1,
                        "language_instruction": task,
                    }
                    for row, (state, joints, action) in enumerate(rows)
                ]
                yield name, {"steps": steps, "episode_metadata": {"file_path": str(regenerated)}}

    step = {
        "observation": {"state": vector(8), "joint_state": vector(7)},
        "action": vector(7),
        "reward": tfds.features.Scalar(dtype=np.float32),
        "is_first": tfds.features.Scalar(dtype=np.bool_),
        "is_last": tfds.features.Scalar(dtype=np.bool_),
        "language_instruction": tfds.features.Text(),
    }
    features = {
        "steps": tfds.features.Dataset(step),
        "episode_metadata": {"file_path": tfds.features.Text()},
    }

    class LiberoNoNoops(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=False
            )

        def _split_generators(self, manager):
            return {"train": episodes()}

        def _generate_examples(self):
            return episodes()

    builder = LiberoNoNoops(data_dir=Path(folder).absolute(), file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return Path(builder.data_dir)


def write_robocasa(recording, folder, with_extras=True):
    """Convert stock robosuite's recording of a PandaOmron, which has another order of actions."""
    with h5py.File(recording) as file:
        demos, episodes = list(file["data"].values()), []
        for demo in demos:
            names = ["base_pos", "base_quat", "base_to_eef_pos", "base_to_eef_quat", "gripper_qpos"]
            state = np.hstack([demo[f"obs/robot0_{name}"] for name in names])
            actions = demo["actions"][()][:, [7, 8, 9, 6, 11, 0, 1, 2, 3, 4, 5, 10]]
            episodes.append({lerobot_files.STATE: state, "action": actions})
        modality = {"state": ROBOCASA_STATES, "action": ROBOCASA_ACTIONS}
        folder = lerobot_files.write(folder, episodes, "v2.1", modality, robot_type="PandaOmron")
        for index, demo in enumerate(demos if with_extras else ()):
            extras = folder / f"extras/episode_{index:06d}"
            extras.mkdir(parents=True)
            np.savez(extras / "states.npz", states=demo["states"][()])
            (extras / "model.xml.gz").write_bytes(gzip.compress(demo.attrs["model_file"].encode()))
            (extras / "ep_meta.json").write_text(json.dumps({"lang": "open the drawer"}))
            env_args = json.loads(file["data"].attrs["env_args"]) | {"env_name": "OpenDrawer"}
            (folder / "extras/dataset_meta.json").write_text(json.dumps({"env_args": env_args}))
    return folder
