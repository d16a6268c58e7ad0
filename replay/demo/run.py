"""The steps of `replay demo`."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from rich.console import Console

from replay.api import read_episodes, verify
from replay.conventions.writing import CONVENTION_FILE
from replay.core.files import atomic_path, package_dir
from replay.demo.handover import record_handover
from replay.demo.mobile import write_mobile_dataset
from replay.demo.pick_and_place import record_pick_and_place, write_episode
from replay.demo.robotwin import record_robotwin
from replay.diagnosis.api import diagnose
from replay.pipeline.assess import assess
from replay.pipeline.job import Videos
from replay.report.model import Report
from replay.report.summary import print_causes, print_summary
from replay.report.writing import REPORT_FILE, write_report

_WRONG_SCALE = 0.85
_PREVIEW = "divergence.gif"


def run_demo(folder: Path, console: Console) -> bool:
    """Run the demo. Return whether the sound recordings passed and the fault was diagnosed."""

    def verify_and_print(file: Path, videos: Videos) -> Report:
        option = "" if videos == "none" else f" --videos {videos}"
        console.print(f"replay verify {file}{option}\n")
        report = verify(file, videos=videos, progress=True)
        print_summary(report, console, with_notes=report.exit_code == 0)
        console.print(f"Video: {video}\n" if (video := report.episodes[0].video) else "")
        return report

    console.rule("1. Stock robosuite records a scripted pick and place", align="left")
    columns, attributes = record_pick_and_place()
    write_episode(folder / "sound.hdf5", "pick_and_place", columns, attributes)
    sound = [verify_and_print(folder / "sound.hdf5", "none")]

    console.rule("2. ALOHA's two arms hand over a cube, whose pose is logged", align="left")
    if package_dir("gym_aloha"):
        _write_file(folder / "handover.hdf5", record_handover(), sim=True)
        sound.append(verify_and_print(folder / "handover.hdf5", "none"))
    else:
        console.print("This step needs ALOHA's model: pip install --no-deps gym-aloha\n")

    console.rule("3. A file in RoboTwin's layout, with three cameras", align="left")
    _write_file(folder / "robotwin.hdf5", record_robotwin())
    sound.append(verify_and_print(folder / "robotwin.hdf5", "none"))

    console.rule("4. A LeRobot dataset of two arms on a lift on a mobile base", align="left")
    write_mobile_dataset(folder / "mobile")
    sound.append(verify_and_print(folder / "mobile", "none"))

    console.rule(f"5. A converter scales the first one's actions by {_WRONG_SCALE}", align="left")
    faulty_columns = columns | {"actions": _WRONG_SCALE * columns["actions"]}
    write_episode(folder / "faulty.hdf5", "scaled_actions", faulty_columns, attributes)
    faulty = verify_and_print(folder / "faulty.hdf5", "failed")

    console.rule("6. The diagnosis names that fault, from the data alone", align="left")
    console.print(f"replay diagnose {folder / 'faulty.hdf5'} --out {folder}\n")
    diagnosis = diagnose(folder / "faulty.hdf5", out=folder)
    diagnosis.episodes[0].video = faulty.episodes[0].video
    write_report(diagnosis, folder / REPORT_FILE, keep_list=False)
    if faulty.episodes[0].video and diagnosis.causes:
        _draw_preview(folder, diagnosis.causes[0].message)
        console.print(f"Preview: {folder / _PREVIEW}\n")
    print_causes(diagnosis, console, folder / CONVENTION_FILE)
    is_diagnosed = [cause.kind for cause in diagnosis.causes] == ["scale"]
    return all(report.exit_code == 0 for report in sound) and faulty.exit_code == 1 and is_diagnosed


def _draw_preview(folder: Path, message: str) -> None:
    from replay.video.divergence import write_preview_gif

    assessment = assess(next(read_episodes(folder / "faulty.hdf5")))
    write_preview_gif(assessment, folder / _PREVIEW, message.partition(". ")[0] + ".")


def _write_file(file: Path, columns: dict[str, Any], **attributes: Any) -> None:
    with atomic_path(file) as partial, h5py.File(partial, "w") as output:
        output.attrs.update(attributes)
        for name, values in columns.items():
            output[name] = values.astype(np.float32) if values.dtype.kind == "f" else values
