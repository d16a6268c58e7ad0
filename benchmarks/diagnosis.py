"""Plants every kind of fault in the real recordings, and prints what `diagnose` makes of them.

python -m benchmarks.diagnosis DATA [SEED] [PAIRS] [JOBS]
"""

import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations, product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import replay
from benchmarks.random_faults import DRAWS, FAMILIES, can_pair, plant_at_random
from tests.support import planting

_YARDSTICK_STEPS = 30 * 200


def run_case(data, name, faults, seed):
    """None where the faults do not apply to that recording."""
    with tempfile.TemporaryDirectory() as folder:
        folder = Path(folder)
        try:
            path = plant_at_random(data, name, faults, seed, folder / "faulty")
        except planting.DoesNotApply:
            return None
        started = time.process_time()
        report = replay.diagnose(path, out=folder / "out")
        outcome = {
            "recording": name,
            "faults": [fault.__name__ for fault in faults],
            "seed": seed,
            "planted": [fault.kind for fault in faults],
            "named": [cause.kind for cause in report.causes],
            "is_seen": report.exit_code != 0,
            "is_mismatched": bool(report.counts["mismatched"]),
            "seconds": time.process_time() - started,
        }
        if faults and outcome["is_seen"] and not any(fault.is_lossy for fault in faults):
            config = folder / "out/convention.toml"
            outcome["convention_passes"] = _passes(replay.verify(path, config=config))
            if not name.startswith("rlds"):
                try:
                    fixed = replay.fix(path, config=config, out=folder / f"fixed{path.suffix}")
                    outcome["copy_passes"] = _passes(fixed)
                except replay.ReplayError:
                    outcome["copy_passes"] = False
        elif not faults:
            replay.verify(path)  # so that the timed one finds the scene compiled, as most do
            started = time.process_time()
            steps = sum(episode.steps for episode in replay.verify(path).episodes)
            outcome["yardstick"] = (time.process_time() - started) * _YARDSTICK_STEPS / steps
        return outcome


def _passes(report):
    return report.exit_code == 0 and all(episode.is_sound for episode in report.episodes)


def _first_that_applies(data, options, seed):
    return next(filter(None, (run_case(data, *option, seed) for option in options)), None)


def cases(seed, pair_count):
    """Each a list of recordings with faults, of which the first that applies is planted."""
    random, families = np.random.default_rng(seed), list(FAMILIES.values())
    drawn = [[(name, [])] for name in planting.RECORDINGS]
    for fault, names in product(DRAWS, families):
        drawn.append([(str(name), [fault]) for name in random.permutation(names)])
    pairs = [list(own) for own in combinations(DRAWS, 2) if can_pair(*own)]
    for index in range(pair_count):
        name = str(random.choice(families[index % len(families)]))
        drawn.append([(name, pairs[own]) for own in random.permutation(len(pairs))[:30]])
    return [(options, int(random.integers(2**31))) for options in drawn]


def _share(outcomes, is_right):
    right = sum(map(is_right, outcomes))
    return f"{right} of {len(outcomes)}" + (f" ({right / len(outcomes):.1%})" if outcomes else "")


def print_results(outcomes):
    sound = [o for o in outcomes if not o["planted"]]
    seen = [o for o in outcomes if o["planted"] and o["is_seen"]]
    foreign = [o for o in seen if o["planted"] == ["unexplained"]]
    singles = [o for o in seen if len(o["planted"]) == 1 and o not in foreign]
    pairs = [o for o in seen if len(o["planted"]) == 2]

    confusion = defaultdict(Counter)
    for outcome in (*singles, *foreign):
        confusion[outcome["planted"][0]][next(iter(outcome["named"]), "none")] += 1
    print("| planted | named right | named otherwise |\n| --- | --- | --- |")
    for kind, named in sorted(confusion.items()):
        wrong = ", ".join(f"{count} {own}" for own, count in named.items() if own != kind)
        print(f"| `{kind}` | {named[kind]} | {wrong} |")

    yardsticks = {o["recording"]: o["yardstick"] for o in sound}
    ratios = [o["seconds"] / yardsticks[o["recording"]] for o in outcomes]
    print(
        "\nsingle faults, first cause right:",
        _share(singles, lambda o: o["named"][:1] == o["planted"]),
    )
    print("  and no other cause:", _share(singles, lambda o: o["named"] == o["planted"]))
    print("pairs, both named:", _share(pairs, lambda o: {*o["planted"]} <= {*o["named"]}))
    print("sound, blamed:", _share(sound, lambda o: bool(o["named"]) or o["is_mismatched"]))
    print("foreign actions, unexplained:", _share(foreign, lambda o: o["named"] == ["unexplained"]))
    for key, (label, own) in product(
        ("convention_passes", "copy_passes"), (("single", singles), ("pair", pairs))
    ):
        print(f"{key}, {label}:", _share([o for o in own if key in o], lambda o, key=key: o[key]))
    unseen = [
        f"{o['recording']} {'+'.join(o['faults'])}"
        for o in outcomes
        if o["planted"] and not o["is_seen"]
    ]
    print(f"planted and not seen by verify, so left out above: {len(unseen)}: {', '.join(unseen)}")
    print(
        f"time over that of verifying {_YARDSTICK_STEPS} steps: median {np.median(ratios):.2f}, "
        f"at most 1 in {_share(ratios, lambda ratio: ratio <= 1)}, worst {max(ratios):.2f}"
    )


def main(data, seed=0, pair_count=40, jobs=2):
    options, seeds = zip(*cases(int(seed), int(pair_count)), strict=True)
    outcomes = []
    with ProcessPoolExecutor(int(jobs), get_context("spawn")) as pool:
        for outcome in pool.map(partial(_first_that_applies, Path(data)), options, seeds):
            if outcome:
                outcomes.append(outcome)
                print(json.dumps(outcome), file=sys.stderr, flush=True)
    print_results(outcomes)


if __name__ == "__main__":
    main(*sys.argv[1:])
