"""What Shotcaller adds to the work itself, in a sweep of quick learners and at a command's start.

python benchmarks/run_overhead.py [SPLITS]

The sweep is `shotcaller train -m` of tfidf and minilm over 20 split seeds of hwu64_10shot.csv, with
a new store and an empty cache of vectors. The other side is run_overhead_plain.py, which does the
same fits and predictions and logs nothing. It is handed each split's rows, and must get the same
scores. Each side is one command, timed from its start to its end.

`tasks` on that file and `runs` on that store are set against `python -c "import mlflow"`.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from shotcaller.data.settings import SuiteSettings
from shotcaller.data.single import read_single
from shotcaller.hashing import digest

FILE = Path(os.environ["SHOTCALLER_TEST_DATA"], "classification", "hwu64_10shot.csv").resolve()
PLAIN = Path(__file__).with_name("run_overhead_plain.py").resolve()


def seconds(folder, *words):
    environment = os.environ | {"SHOTCALLER_CACHE": str(folder / "cache")}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started


def rows_of_splits(count):
    """For each split seed, the places in the file of its training, Dev and refitting rows."""
    data = read_single(SuiteSettings("single", FILE))
    with FILE.open(encoding="utf-8") as file:
        place = {row["text"]: n for n, row in enumerate(csv.DictReader(file))}
    for seed in range(count):
        training, refitting = (data.training(seed, on_all_rows=b).rows for b in (False, True))
        parts = training, data.held_out(seed)[0], refitting
        # In the order that tfidf learns them in, since an SVM's last digits follow it.
        in_order = (sorted(rows, key=lambda row: (row.output, digest(row.input))) for rows in parts)
        yield [[place[row.input] for row in rows] for rows in in_order]


def main(splits=20):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "splits.json").write_text(json.dumps(list(rows_of_splits(splits))))
        # This brings the libraries into the disk's cache, and the encoder into the Hub's.
        seconds(folder, PLAIN, "--only-load")
        plain = seconds(folder, PLAIN, FILE, "splits.json", "scores.json")
        sweep = "model=tfidf,minilm", f"split_seed=range({splits})", "model.device=cpu", "out=out"
        ours = seconds(folder, "-m", "shotcaller", "train", "-m", FILE, *sweep)

        runs = json.loads((folder / "out" / "result.json").read_bytes())["runs"]
        expected = json.loads((folder / "scores.json").read_bytes())
        for run, (dev, test) in zip(runs, expected, strict=True):
            assert abs(run["dev_fresh"] - dev) + abs(run["test_mean"] - test) < 1e-9, (
                run,
                dev,
                test,
            )
        print(f"{len(runs)} runs, with the same Dev and Test scores on both sides")
        print(
            f"Plain script: {plain:.1f} s. Shotcaller: {ours:.1f} s, {ours / plain:.2f} times that"
        )

        commands = {
            "import mlflow": ("-c", "import mlflow"),
            "shotcaller tasks": ("-m", "shotcaller", "tasks", FILE),
            "shotcaller runs": ("-m", "shotcaller", "runs"),
        }
        times = {n: median(seconds(folder, *its) for _ in range(3)) for n, its in commands.items()}
        for command, taken in times.items():
            print(
                f"{command}: {taken:.2f} s, {taken / times['import mlflow']:.2f} times the import"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
