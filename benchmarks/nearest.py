"""Test accuracy with random and with retrieved demonstrations, and that of the encoder alone.

Each figure is a `shotcaller eval` on the first Test rows, which have the labels in proportion, with
the default prompt and one set of random demonstrations. Retrieval has all the training rows, and
narrows the options where there are more than k. The encoder alone is scored twice on the same rows:
by the vote of the same neighbours, where the nearest breaks a tie, and as `model=minilm`.

The data is in $SHOTCALLER_TEST_DATA/classification: see "The data" in docs/performance.md. Further
arguments are passed on to the command, as in model.device=cuda.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

from shotcaller.data.episodes import PUBLISHED_SEEDS
from shotcaller.data.settings import SuiteSettings
from shotcaller.data.single import read_single
from shotcaller.learners.retrieval import Retriever
from shotcaller.learners.settings import LearnerSettings, PromptSettings

DATA = ("ag_news", "hwu64_10shot")
MODELS = ("distilgpt2", "smollm2-135m")


def evaluate(file, *words):
    """The result of each point of the sweep, in its order."""
    words += (
        "suite=single",
        f"suite.root={file}",
        "suite.dev_share=0",
        "suite.files.metric=accuracy",
    )
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "shotcaller", "eval", "-m", "out=out", *words]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        result = json.loads(Path(folder, "out", "result.json").read_text())
    return result.get("runs", [result])


def vote(file, k, count):
    """The accuracy of the neighbours' commonest label, and how often any has the right one."""
    data = read_single(SuiteSettings("single", file, dev_share=0))
    rows, settings = data.test.rows[:count], LearnerSettings(prompt=PromptSettings(k=k))
    nearest = Retriever(settings, None, lambda: True).nearest("", rows, data.training(0).rows)
    votes = [
        (row, Counter(d.output for d in its[::-1])) for row, its in zip(rows, nearest, strict=True)
    ]
    right = fmean(counts.most_common(1)[0][0] == row.output for row, counts in votes)
    return right, fmean(row.output in counts for row, counts in votes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200, help="Test rows of each data set")
    parser.add_argument("--k", type=int, default=4, help="demonstrations")
    parser.add_argument("--sets", type=int, default=1, help="of random demonstrations, up to 5")
    options, more = parser.parse_known_args()
    seeds = ",".join(map(str, PUBLISHED_SEEDS[: options.sets]))
    shared = f"eval.max_rows={options.rows}", f"eval.demo_seeds=[{seeds}]", *more
    prompts = f"prompt.k={options.k}", "prompt.demonstrations=random,nearest"

    print(f"The first {options.rows} Test rows, k={options.k}, sets of random ones: {options.sets}")
    for name in DATA:
        file = Path(os.environ["SHOTCALLER_TEST_DATA"], "classification", f"{name}.csv").resolve()
        print(f"\n{name:16}{'Random':>8}{'Nearest':>9}{'Gain':>7}", flush=True)
        for model in MODELS:
            runs = evaluate(file, f"model={model}", *prompts, *shared)
            random, nearest = (100 * run["mean"] for run in runs)
            print(f"{model:16}{random:8.1f}{nearest:9.1f}{nearest - random:+7.1f}", flush=True)
        [head], (voted, among) = (
            evaluate(file, "model=minilm", *shared),
            vote(file, options.k, options.rows),
        )
        print(
            f"The encoder alone: {100 * voted:.1f} by vote, {100 * head['mean']:.1f} with a head."
        )
        print(f"A neighbour has the right label for {among:.1%} of the rows.", flush=True)


if __name__ == "__main__":
    main()
