"""The demo's three steps."""

from pathlib import Path

from rich.console import Console

from replay.api import verify
from replay.demo.recording import record_pick_and_place, write_episode
from replay.report.model import REPORT_FILE, write_report
from replay.report.summary import print_summary

_WRONG_SCALE = 0.85


def run_demo(folder: Path, console: Console) -> bool:
    """Whether the sound recording passed and the faulty one was caught."""
    sound_file, faulty_file = folder / "sound.hdf5", folder / "faulty.hdf5"
    console.rule("1. Stock robosuite records a scripted pick and place", align="left")
    columns, attributes = record_pick_and_place()
    write_episode(sound_file, "pick_and_place", columns, attributes)
    console.print(f"{len(columns['actions'])} actions, saved as {sound_file}\n")

    console.rule(f"2. replay verify {sound_file}", align="left")
    sound = verify(sound_file, progress=True)
    print_summary(sound, console)

    console.print()
    console.rule(f"3. A converter scales the actions by {_WRONG_SCALE}", align="left")
    faulty_columns = columns | {"actions": _WRONG_SCALE * columns["actions"]}
    write_episode(faulty_file, "scaled_actions", faulty_columns, attributes)
    console.print(f"replay verify {faulty_file} --videos failed\n")
    faulty = verify(faulty_file, videos="failed", progress=True)
    write_report(faulty, folder / REPORT_FILE)
    print_summary(faulty, console, with_notes=False)
    if video := faulty.episodes[0].video:
        console.print(f"Video: {video}")
    return sound.exit_code == 0 and faulty.exit_code == 1
