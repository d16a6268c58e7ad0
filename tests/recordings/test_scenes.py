"""Recorded XML, its assets, and the cached stock scene."""

import os
import shutil
from pathlib import Path

import pytest

from replay.backends.robosuite.assets import find_asset
from tests.helpers import HUMAN, first, run_python
from tests.support.damaged import FINGER, with_mesh_at
from tests.support.faults import copy_hdf5, scaled


@pytest.mark.parametrize("recorded", ["/lab/meshes/custom.stl", r"C:\lab\meshes\custom.stl"])
def test_a_missing_collision_mesh_is_named_and_can_be_supplied(data, recorded):
    file = with_mesh_at(data / "robosuite/lift-ph.hdf5", "finger.stl", recorded)
    episode = first(file)
    assert (episode.is_sound, episode.evidence) == (True, "arm")
    assert "meshes/custom.stl" in episode.unchecked[0] and "--assets" in episode.unchecked[0]

    Path("mine/deep").mkdir(parents=True)
    shutil.copyfile(find_asset(FINGER, ()), "mine/deep/custom.stl")
    assert first(file, assets="mine").evidence == "scene"


def test_the_arm_is_judged_without_an_objects_collision_mesh(data):
    source = data / "robosuite/can-mg.hdf5"
    file = with_mesh_at(source, "can.stl", "/lab/gone.stl")
    assert (first(file).is_sound, first(file).evidence) == (True, "arm")
    assert first(copy_hdf5(file, "b.hdf5", scaled(0.97))).verdict == "mismatched"


def test_a_missing_visual_mesh_does_not_matter(data):
    file = with_mesh_at(data / "robosuite/lift-ph.hdf5", "hand_vis.stl", "/lab/gone.stl")
    assert first(file).verdict == "reproduced"


@pytest.mark.parametrize(
    ("tag", "painted"),
    [
        ("<site ", '<site material="paint" '),
        ("<mesh ", '<mesh material="paint" '),
        (
            "<actuator>",
            '<tendon><spatial material="paint"><site site="table_top"/>'
            '<site site="cube_default_site"/></spatial></tendon><actuator>',
        ),
    ],
    ids=["site", "mesh", "tendon"],
)
def test_a_material_does_not_matter(data, tag, painted):
    def paint(xml):
        assert tag in xml
        return xml.replace("<asset>", '<asset><material name="paint"/>').replace(tag, painted)

    file = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", attributes={"model_file": paint})
    episode = first(file)
    assert (episode.verdict, episode.evidence) == ("reproduced", "scene"), episode.reason


def test_a_recorded_path_is_not_opened_even_where_it_exists(data, tmp_path):
    shutil.copyfile(find_asset(FINGER, ()), tmp_path / "custom.stl")
    file = with_mesh_at(data / "robosuite/lift-ph.hdf5", "finger.stl", tmp_path / "custom.stl")
    assert first(file).evidence == "arm"


def test_a_model_cannot_include_other_files(data):
    def include(xml):
        return xml.replace("<asset>", '<include file="other.xml"/><asset>')

    source = data / "robosuite/lift-ph.hdf5"
    assert (
        "<include>" in first(copy_hdf5(source, "a.hdf5", attributes={"model_file": include})).reason
    )


def heavy_imports(path, **environment):
    script = (
        "import sys, replay\n"
        "assert replay.verify(sys.argv[1]).exit_code == 0\n"
        "print(*(name for name in ('robosuite', 'tensorflow_datasets', 'tensorflow', 'OpenGL')"
        " if name in sys.modules))"
    )
    done = run_python("-c", script, path, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_file_with_its_own_xml_needs_neither_robosuite_nor_tfds(data):
    assert heavy_imports(data / "robosuite/lift-ph.hdf5") == []


@pytest.mark.slow
def test_the_stock_scene_is_built_without_libgl_and_then_cached(data, tmp_path):
    Path("broken").mkdir()
    Path("broken/cv2.py").write_text("raise ImportError('libGL.so.1: cannot open')")
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": "broken"}
    assert heavy_imports(data / HUMAN, **environment) == ["robosuite", "tensorflow_datasets"]
    assert heavy_imports(data / HUMAN, **environment) == ["tensorflow_datasets"]

    (scene,) = (tmp_path / "cache").glob("replay-harness/scenes/*")
    os.truncate(scene, 100)
    assert "robosuite" in heavy_imports(data / HUMAN, **environment)
