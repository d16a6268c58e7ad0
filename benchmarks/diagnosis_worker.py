"""Diagnoses each dataset that is named on standard input, with the `replay` on the path."""

import json
import sys
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path

import replay


def _passes(report):
    return report.exit_code == 0 and all(episode.is_sound for episode in report.episodes)


def diagnose(path, undoable_kinds, can_copy):
    started, out = time.process_time(), path.parent / f"out-{time.time_ns()}"
    report = replay.diagnose(path, out=out)
    outcome = {
        "named": sorted({cause.kind for cause in report.causes}),
        "is_seen": report.exit_code != 0,
        "seconds": round(time.process_time() - started, 1),
    }
    if undoable_kinds and outcome["named"] == undoable_kinds:
        config = out / "convention.toml"
        outcome["convention_passes"] = _passes(replay.verify(path, config=config))
        if can_copy:
            outcome["copy_passes"] = False
            with suppress(replay.ReplayError):
                fixed = replay.fix(path, config=config, out=out / f"fixed{path.suffix}")
                outcome["copy_passes"] = _passes(fixed)
    return outcome


if __name__ == "__main__":
    for line in sys.stdin:
        name, *options = json.loads(line)
        with redirect_stdout(sys.stderr):
            try:
                result = diagnose(Path(name), *options)
            except Exception as error:  # which counts as a miss
                result = {"named": [repr(error)], "is_seen": True, "seconds": 0}
        print(json.dumps(result), flush=True)
