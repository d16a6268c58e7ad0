"""How often sound recordings of joint targets are blamed, and how near they come to the thresholds.

python -m benchmarks.servo_false_alarms DATA FOLDER [FIRST_SEED]

DATA holds the real recordings and robots. Files that are in FOLDER already are not recorded again,
so those of `aloha` can come from another MuJoCo release.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from tests.support import aloha_recorder as aloha

EPISODES = 20


def varied(data, source, seed):
    """Return a real episode's actions at another speed and with a wobble, and moved objects."""
    random = np.random.default_rng(seed)
    actions = aloha.real_actions(data, source)
    times = np.arange(0, len(actions) - 1, random.uniform(0.9, 1.6))
    actions = np.array([np.interp(times, np.arange(len(actions)), a) for a in actions.T]).T
    wobble = np.sin(np.outer(np.arange(len(actions)), random.uniform(0.005, 0.08, 14)))
    actions += random.uniform(0, 0.03) * wobble * random.normal(size=14)
    positions = [p + random.normal(0, 0.008, 3) * (1, 1, 0) for p in aloha.STARTS[source].values()]
    return actions.astype(np.float32).astype(float), positions


def record_aloha(data, folder, seeds):
    for name in ("logged", "unlogged"):
        (folder / f"aloha-{name}").mkdir(parents=True, exist_ok=True)
    for source in aloha.STARTS:
        for seed in seeds:
            name = f"{Path(source).name}-{seed}.hdf5"
            if not (folder / "aloha-logged" / name).exists():
                columns, _ = aloha.record(*varied(data, source, seed))
                aloha.write(folder / "aloha-logged" / name, columns, sim=True)
                del columns["observations/env_state"]
                aloha.write(folder / "aloha-unlogged" / name, columns, sim=True)


def record_robotwin(robot, folder, seeds):
    from tests.support import sapien_recorder as sapien

    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        kinds = {
            "planned": lambda s: sapien.pick_and_place(robot, s).columns(),
            "fast": lambda s: sapien.pick_and_place(robot, s, steps=(120, 250)).columns(),
            "policy": lambda s: sapien.policy_rollout(robot, s),
            "pressing": lambda s: sapien.pressing(robot, seed=s).columns(),
        }
        for kind, record in kinds.items():
            if not (file := folder / f"{kind}-{seed}.hdf5").exists():
                aloha.write(file, record(seed))


def show(folder, **options):
    import replay

    episodes = replay.verify(folder, **options).episodes
    judged = [episode for episode in episodes if episode.one_step]
    worst = {
        kind: round(max(episode.one_step[kind].max for episode in judged), 3)
        for kind in judged[0].one_step
    }
    print(folder.name, dict(Counter(episode.verdict for episode in episodes)), worst)
    for episode in episodes:
        if episode.verdict not in ("reproduced", "drifted"):
            print(f"  {episode.id}: {episode.reason}")


def main():
    from tests.support.sapien_recorder import EMBODIMENTS

    data, folder = map(Path, sys.argv[1:3])
    first = int(sys.argv[3]) if sys.argv[3:] else 0
    record_aloha(data, folder, range(first, first + EPISODES))
    show(folder / "aloha-logged")
    show(folder / "aloha-unlogged")
    for name in EMBODIMENTS:
        robot = data / "robots/robotwin" / name
        record_robotwin(robot, folder / name, range(first, first + EPISODES // 4))
        show(folder / name, env=robot)


if __name__ == "__main__":
    main()
