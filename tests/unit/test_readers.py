"""An HDF5 file that holds no episodes."""

import h5py

import replay


def test_a_file_without_demos_is_no_pass():
    with h5py.File("a.hdf5", "w") as file:
        file.create_group("data")
    assert replay.verify("a.hdf5").exit_code == 3
