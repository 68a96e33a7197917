"""The peak memory and processor time of `shotcaller predict`, as the file grows.

The model is tfidf, fitted on the example's reviews. The file repeats those reviews, each with a
number that makes it unlike all others. Memory is the command's largest resident set.

    python benchmarks/predicting.py [ROWS,... [csv|jsonl|parquet]]
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

REVIEWS = Path(__file__).resolve().parents[1] / "examples/reviews/reviews.csv"
# In a process of its own, since a command's peak includes that of the process which started it.
WRITE = """
import sys, pandas as pd
reviews, rows, name = pd.read_csv(sys.argv[1])["text"].tolist(), int(sys.argv[2]), sys.argv[3]
table = pd.DataFrame({"id": range(rows)})
table["text"] = [f"{reviews[row % len(reviews)]} {row}" for row in range(rows)]
options = {"orient": "records", "lines": True} if name.endswith("jsonl") else {"index": False}
getattr(table, "to_" + name.partition(".")[2].removesuffix("l"))(name, **options)
"""


def command(*words):
    """What it used, by the system's own count."""
    process = subprocess.Popen([sys.executable, "-m", "shotcaller", *words], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    return usage


def main(sizes="100000,1000000", ending="csv"):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        command("eval", "model=tfidf", "suite=single", f"suite.root={REVIEWS}", "out=run")
        run, name = json.loads(Path("run/result.json").read_text())["run_id"], f"new.{ending}"
        command("export", f"run='{run}'", "out=model")
        print(f"{'Rows':>10}{'File MB':>9}{'Peak MB':>9}{'CPU seconds':>13}")
        for rows in map(int, sizes.split(",")):
            subprocess.run([sys.executable, "-c", WRITE, REVIEWS, str(rows), name], check=True)
            usage = command("predict", "model.name=model", f"path={name}", "out=labelled")
            with Path("labelled/predictions.csv").open(newline="") as file:
                assert (
                    sum(row["id"] == str(at) for at, row in enumerate(csv.DictReader(file))) == rows
                )
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
            size, seconds = Path(name).stat().st_size / 1e6, usage.ru_utime + usage.ru_stime
            print(f"{rows:10,}{size:9.0f}{peak:9.0f}{seconds:13.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
