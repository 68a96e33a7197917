"""Test accuracy, seconds and peak memory of the classifiers, on published splits.

Each figure is one `shotcaller eval` with the learner's default settings and an empty cache. It fits
on all training rows, with no Dev, keeps the last epoch, and scores the whole Test split. Seconds
run from the command's start to its end, and memory is the largest sum over its processes of their
proportional set sizes. The 8-shot figures are means over five draws of the training rows, which
one command runs, so their seconds are those of that command over five.

The data is in $SHOTCALLER_TEST_DATA/classification: see "The data" in docs/performance.md. Any
arguments are passed on to the command, as in model.device=cuda.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev

import psutil

LEARNERS = ("tfidf", "minilm", "minilm-tuned")
TEN_SHOT = ("banking77_10shot", "clinc150_10shot", "hwu64_10shot")
EIGHT_SHOT = ("sst5", "cr", "emotion", "ag_news")
DRAWS = ("suite.shots=8", "split_seed=range(5)", "seed=${split_seed}")


def memory_of(process):
    total = 0
    with suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            total += one.memory_full_info().pss
    return total


def measure(learner, name, *more):
    """Each run's accuracy in points, the seconds for one run, and the peak in bytes."""
    file = Path(os.environ["SHOTCALLER_TEST_DATA"], "classification", f"{name}.csv").resolve()
    words = ["eval", "-m", f"model={learner}", "suite=single", f"suite.root={file}", "out=out"]
    words += ["suite.dev_share=0", "suite.files.metric=accuracy", *more, *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "shotcaller", *words],
            cwd=folder,
            env=os.environ | {"SHOTCALLER_CACHE": f"{folder}/cache"},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        while process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(0.5)
        seconds = time.perf_counter() - began
        if process.returncode:
            sys.exit(Path(log.name).read_text())
        result = json.loads(Path(folder, "out", "result.json").read_text())
    scores = [100 * run["mean"] for run in result.get("runs", [result])]
    return scores, seconds / len(scores), peak


def main():
    print(f"{'Learner':14}{'Data':18}{'Accuracy':>12}{'Seconds':>9}{'Peak MB':>9}")
    for learner in LEARNERS:
        means = []
        for name in (*TEN_SHOT, *EIGHT_SHOT):
            scores, seconds, peak = measure(learner, name, *(DRAWS if name in EIGHT_SHOT else ()))
            error = f" ± {stdev(scores) / len(scores) ** 0.5:.1f}" if len(scores) > 1 else ""
            accuracy = f"{fmean(scores):.1f}{error}"
            print(f"{learner:14}{name:18}{accuracy:>12}{seconds:9.0f}{peak / 1e6:9.0f}", flush=True)
            means += [fmean(scores)] if name in EIGHT_SHOT else []
        print(f"{learner:14}{'8-shot mean':18}{fmean(means):12.1f}", flush=True)


if __name__ == "__main__":
    main()
