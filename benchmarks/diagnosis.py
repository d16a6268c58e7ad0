"""Plants faults in the real recordings, and prints what `diagnose` makes of them.

    python -m benchmarks.diagnosis SHARED tuned|aside [--seed N] [--released CHECKOUT]

A case is right if the causes are the planted ones and no others. Each is printed to standard error.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.random_faults import DRAWS, GROUPS, NEW_DRAWS, can_pair, plant_at_random
from tests.support import planting

_TODAY = str(Path(__file__).parents[1])
_workers = threading.local()


def _ask(checkout, *request):
    """Diagnose in a process that stays, so that no case pays for the imports."""
    if checkout not in vars(_workers):
        vars(_workers)[checkout] = subprocess.Popen(
            [sys.executable, "-c", Path(__file__).with_name("diagnosis_worker.py").read_text()],
            cwd=tempfile.gettempdir(),
            env=os.environ | {"PYTHONPATH": checkout},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
    worker = vars(_workers)[checkout]
    print(json.dumps(request), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def run_case(data, released, case):
    """Return the outcome of the first of the case's options that applies, or else None."""
    group, options, seed = case
    for name, faults in options:
        with tempfile.TemporaryDirectory() as folder:
            try:
                path = plant_at_random(data, name, faults, seed, Path(folder, "faulty"))
            except planting.DoesNotApply:
                continue
            planted = sorted(fault.kind for fault in faults)
            undoable = [] if any(fault.is_lossy for fault in faults) else planted
            # RLDS is not written, and no file can say that its idle actions were filtered.
            can_copy = not name.startswith("rlds") and planted != ["dropped_steps"]
            outcome = {
                "case": f"{name} {'+'.join(fault.__name__ for fault in faults)} {seed}",
                "group": "foreign" if planted == ["unexplained"] else group,
                "planted": planted,
                "today": _ask(_TODAY, str(path), undoable, can_copy),
            }
            if released:
                outcome["released"] = _ask(released, str(path), [], False)
            return outcome
    return None


def cases(names, seed, each, pair_count):
    """Each case has a group, recordings with faults to choose from, and a seed."""
    random = np.random.default_rng(seed)
    drawn = [("sound", [(name, [])]) for name in names]
    for group, faults in (("single", DRAWS), ("new", NEW_DRAWS)):
        for fault in faults:
            for part in np.array_split(random.permutation(names), each):
                drawn.append((group, [(str(name), [fault]) for name in part]))
    pairs = [list(own) for own in combinations(DRAWS, 2) if can_pair(*own)]
    for index in range(pair_count):
        name = names[index % len(names)]
        drawn.append(("pair", [(name, pairs[own]) for own in random.permutation(len(pairs))]))
    return [(*case, int(random.integers(2**31))) for case in drawn]


def _share(flags):
    return f"{sum(flags)} of {len(flags)}" + (f" ({np.mean(flags):.0%})" if flags else "")


def print_results(outcomes):
    """A fault that today's `verify` does not see is left out for both."""
    seen = [each for each in outcomes if each["today"]["is_seen"] or not each["planted"]]
    print("not seen, so left out:", ", ".join(o["case"] for o in outcomes if o not in seen))
    for version in ("today", "released")[: 1 + ("released" in outcomes[0])]:
        for group in ("single", "new", "pair", "sound", "foreign"):
            own = [each for each in seen if each["group"] == group]
            print(version, group, _share([o[version]["named"] == o["planted"] for o in own]))
        seconds = [each[version]["seconds"] for each in outcomes]
        print(f"{version}: {sum(seconds):.0f} s in all, median {np.median(seconds):.1f} s")
    for key in ("convention_passes", "copy_passes"):
        print(key, _share([each["today"][key] for each in seen if key in each["today"]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=4, help="the most recordings for a fault")
    parser.add_argument("--pairs", type=int, default=48)
    parser.add_argument("--released", help="a checkout to compare with, as for PYTHONPATH")
    parser.add_argument("--jobs", type=int, default=2)
    options, outcomes = parser.parse_args(), []
    drawn = cases(GROUPS[options.group], options.seed, options.each, options.pairs)
    run = partial(run_case, options.shared.resolve() / "data", options.released)
    with ThreadPoolExecutor(options.jobs) as pool:
        for outcome in filter(None, pool.map(run, drawn)):
            outcomes.append(outcome)
            print(json.dumps(outcome), file=sys.stderr, flush=True)
    print_results(outcomes)


if __name__ == "__main__":
    main()
