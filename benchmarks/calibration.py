"""Whether a model's confidence holds on the Test rows of published splits.

Each line is one `shotcaller train` with the learner's defaults, an `export` with rows=true, and a
`predict` of the Test rows with that folder. The figures are worked out here from predictions.csv:
accuracy, mean confidence, the expected calibration error in ten equal bands, and the share and the
accuracy of the rows with a confidence of at least 0.9. "Logged" is the error of the probabilities
in the run itself, which lack any temperature that the export fits on Dev.

    python benchmarks/calibration.py [LEARNER,... [DATA,... [key=value ...]]]

The data is in $SHOTCALLER_TEST_DATA/classification: see "The data" in docs/performance.md.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from shotcaller.commands.main import main as shotcaller

LEARNERS = "tfidf,minilm,minilm-tuned"
TEN_SHOT = "banking77_10shot,clinc150_10shot,hwu64_10shot"


def command(*words):
    with redirect_stdout(sys.stderr):
        if shotcaller(words):
            sys.exit(1)


def error(confidence, right):
    bands = pd.Series(confidence - right).groupby(np.minimum(confidence * 10, 9).astype(int))
    return bands.sum().abs().sum() / len(right)


def measure(learner, file, more):
    data = "suite=single", f"suite.root={file}", "suite.files.metric=accuracy"
    command("train", f"model={learner}", *data, "eval.demo_seeds=[100]", "out=run", *more)
    run = json.loads(Path("run/result.json").read_text())["run_id"]
    command("export", f"run='{run}'", "rows=true", "out=model")
    lines = Path("mlruns/artifacts", run, "artifacts/predictions/test.jsonl").read_bytes()
    logged = pd.DataFrame(map(json.loads, lines.splitlines()))
    logged[["input"]].to_csv("test.csv", index=False)
    command("predict", "model.name=model", "path=test.csv", "out=labelled")
    found = pd.read_csv("labelled/predictions.csv", dtype={"prediction": str})
    assert found["prediction"].equals(logged["prediction"])
    right = (found["prediction"] == logged["answers"].str[0]).to_numpy()
    said, raw = found["confidence"].to_numpy(), logged["probabilities"].map(max).to_numpy()
    sure = said >= 0.9
    of_sure = right[sure].mean() if sure.any() else np.nan
    return right.mean(), said.mean(), error(said, right), error(raw, right), sure.mean(), of_sure


def main(learners=LEARNERS, names=TEN_SHOT, *more):
    data = Path(os.environ["SHOTCALLER_TEST_DATA"], "classification").resolve()
    titles = "Accuracy", "Confidence", "Error", "Logged", "Over 0.9", "Right there"
    print(f"{'Learner':15}{'Data':18}", *(f"{title:>11}" for title in titles))
    for learner in learners.split(","):
        for name in names.split(","):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                figures = measure(learner, data / f"{name}.csv", more)
            print(f"{learner:15}{name:18}", *(f"{100 * one:11.1f}" for one in figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
