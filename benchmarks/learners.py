"""Test accuracy, seconds and peak memory of the classifiers, on published splits.

Each figure is one `shotcaller eval` with the learner's default settings and an empty cache. It fits
on all training rows, with no Dev, keeps the last epoch, and scores the whole Test split. Seconds
run from the command's start to its end, and memory is the largest sum over its processes of their
proportional set sizes. The 8-shot figures are means over five draws of the training rows, which
one command runs, so their seconds are those of that command over five.

The data is in $SHOTCALLER_TEST_DATA/classification: see "The data" in docs/performance.md. Any
arguments are passed on to the command, as in model.device=cuda.
"""

import csv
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


def memory_of(pid):
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for one in (process, *process.children(recursive=True)):
            total += one.memory_full_info().pss
    return total


def published(name):
    return Path(os.environ["SHOTCALLER_TEST_DATA"], "classification", f"{name}.csv").resolve()


def texts_and_labels(file, split):
    with file.open(newline="", encoding="utf-8") as lines:
        rows = [row for row in csv.DictReader(lines) if row["split"] == split]
    return [row["text"] for row in rows], [row["label"] for row in rows]


def command(folder, *words, **variables):
    """Runs it in the folder, with a cache there. Gives its seconds, and its peak in bytes."""
    with Path(folder, "log").open("w") as log:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [sys.executable, "-m", "shotcaller", *words],
            cwd=folder,
            env=os.environ | {"SHOTCALLER_CACHE": f"{folder}/cache"} | variables,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        while process.returncode is None:
            peak = max(peak, memory_of(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    if process.returncode:
        sys.exit(Path(log.name).read_text())
    return time.perf_counter() - began, peak


def evaluate(folder, learner, file, *more, **variables):
    """The result of a fit on all training rows, and what `command` gives."""
    words = ["eval", f"model={learner}", "suite=single", f"suite.root={file}", "out=out"]
    words += ["suite.dev_share=0", "suite.files.metric=accuracy", *more]
    seconds, peak = command(folder, *words, **variables)
    return json.loads(Path(folder, "out", "result.json").read_text()), seconds, peak


def measure(learner, name, *more):
    """Each run's accuracy in points, the seconds for one run, and the peak in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        words = "-m", *more, *sys.argv[1:]
        result, seconds, peak = evaluate(folder, learner, published(name), *words)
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
