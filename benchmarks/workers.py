"""How much sooner a sweep ends with two joblib workers than with one.

    python benchmarks/workers.py [--runs 4] [key=value ...]

Times the whole command, each time in a new copy of an empty store. One worker has every core.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

RECIPE = ["experiment=starter_study", "trainer.max_epochs=3", "optim.lr=2e-4"]


def sweep(folder, workers, words):
    shutil.copytree(folder / "empty", folder / str(workers) / "mlruns")
    launcher = ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={workers}"]
    command = [sys.executable, "-m", "shotcaller", "train", "-m", *launcher, *words, "out=out"]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder / str(workers), capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    runs = json.loads((folder / str(workers) / "out/result.json").read_text())["runs"]
    return seconds, [run["dev_fresh"] for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_args()
    words = [*RECIPE, "eval.score_test=false", f"seed=range({given.runs})", *given.overrides]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Store(TrackingSettings(str(folder / "empty"), "unused"))
        (one, alone), (two, together) = (sweep(folder, workers, words) for workers in (1, 2))
    print(f"{given.runs} runs: {one:.0f} s with one worker, {two:.0f} s with two: {one / two:.2f}x")
    gap = max(abs(a - b) for a, b in zip(alone, together, strict=True))
    print(f"The largest difference between their Dev scores is {gap:.4f}.")


if __name__ == "__main__":
    main()
