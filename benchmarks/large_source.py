"""Time and memory of sampling 5,000 tasks from a source the size of UnpredicTable-full.

    python benchmarks/large_source.py FOLDER [--tasks 413299]

The first call generates the source in FOLDER (2.4 GB, and 1.1 GB more for its index).
The next call samples from it with an empty cache, and later ones with the cache filled.
"""

import argparse
import json
import os
import random
import resource
import time
from pathlib import Path

from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.suites import load_suite
from shotcaller.data.training_data import open_training_data


def generate(path: Path, tasks: int) -> None:
    """Tasks of 6 to 14 rows, with the fields of UnpredicTable and options on every third."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)]
    phrases = [" ".join(rng.choices(words, k=rng.randint(3, 20))) for _ in range(50_000)]
    with path.open("w", encoding="utf-8") as file:
        for task in range(tasks):
            options = rng.sample(words, 4) if task % 3 == 0 else []
            shared = {
                "task": f"{rng.getrandbits(32):08x}_page_{task}_Description",
                "options": options,
                "pageTitle": rng.choice(phrases),
                "outputColName": "Description",
                "url": f"http://site{task % 23744}.example/{task}",
                "wdcFile": f"25/1438042987155.85_20150728002307-00234-ip-10-236-191_{task}_0.json",
            }
            start = json.dumps(shared).removesuffix("}")
            for _ in range(rng.randint(6, 14)):
                name, notes = rng.choices(phrases, k=2)
                text = f"[Name] {name} [Notes] {notes} [Description] "
                file.write(f'{start}, "input": "{text}", ')
                file.write(f'"output": "{rng.choice(options or phrases)}"}}\n')


def measure(path: Path) -> None:
    suite = load_suite(SuiteSettings())
    start = time.perf_counter()
    settings = TrainDataSettings("unpredictable", path, max_tasks=5000, max_rows=10)
    data = open_training_data(settings, suite)
    digest, sample = data.digest, data.sample(split_seed=0)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts KiB
    rows = sum(len(task.rows) for task in sample.tasks)
    print(f"{len(sample.tasks):,} tasks, {rows:,} rows, digest {digest[:8]}")
    print(f"{seconds:.1f} s, peak resident memory {peak / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", type=int, default=413_299)
    arguments = parser.parse_args()
    os.environ["SHOTCALLER_CACHE"] = str(arguments.folder / "cache")
    path = arguments.folder / f"generated_{arguments.tasks}.jsonl"
    if path.exists():
        measure(path)
    else:
        arguments.folder.mkdir(parents=True, exist_ok=True)
        generate(path, arguments.tasks)
        print(f"Generated {path} ({path.stat().st_size / 1e9:.2f} GB). Run this again to measure.")


if __name__ == "__main__":
    main()
