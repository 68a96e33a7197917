"""What `shotcaller select FILE` does with no other setting, on each published classification file.

It times the whole command, with the models downloaded and an empty cache of vectors. Then it has
every candidate of the field refitted and scored on Test, to see how far the winner is behind the
best. The data is in $SHOTCALLER_TEST_DATA/classification: see "The data" in docs/performance.md.

A file takes up to a quarter of an hour. With --keep, a second call goes on where the first ended.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ["SHOTCALLER_TEST_DATA"], "classification").resolve()


def command(folder, name, *words):
    """Runs it unless its result is there. Gives that result, with the seconds that it took."""
    path = folder / f"{name}.json"
    if not path.exists():
        began = time.perf_counter()
        with (folder / f"{name}.log").open("w") as log:
            subprocess.run(
                [sys.executable, "-m", "shotcaller", name, *words, f"out={name}"],
                cwd=folder,
                env=os.environ | {"SHOTCALLER_CACHE": str(folder / "cache")},
                stdout=log,
                stderr=subprocess.STDOUT,
                check=True,
            )
        result = json.loads((folder / name / "result.json").read_text())
        path.write_text(json.dumps(result | {"seconds": time.perf_counter() - began}))
    return json.loads(path.read_text())


def measure(folder, name, with_rivals):
    folder.mkdir(parents=True, exist_ok=True)
    chosen = command(folder, "select", str(DATA / f"{name}.csv"))
    line = (
        f"{name:18}{chosen['seconds']:5.0f} s  {chosen['leaders_draws'] or 0:2} draws  "
        f"{'claimed' if chosen['guaranteed'] else 'no claim':9}"
        f"{chosen['best']} {100 * chosen['test_mean']:.1f}"
    )
    if with_rivals:
        results = command(folder, "report", "score_test=true", "seeds=1")["results"]
        scores = {one["candidate"]: one["all_tasks"]["mean"] for one in results}
        scores[chosen["best"]] = chosen["test_mean"]
        behind = max(scores.values()) - chosen["test_mean"]
        rivals = (f"{k} {100 * v:.1f}" for k, v in scores.items() if k != chosen["best"])
        line += f", {100 * behind:.1f} behind the best ({', '.join(rivals)})"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(p.stem for p in DATA.glob("*.csv")))
    parser.add_argument("--keep", type=Path, help="a folder for the runs and the logs")
    parser.add_argument("--winner-only", action="store_true", help="score no rival on Test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names:
            folder = Path(arguments.keep or scratch, name).resolve()
            measure(folder, name, not arguments.winner_only)


if __name__ == "__main__":
    main()
