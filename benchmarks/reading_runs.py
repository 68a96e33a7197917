"""Time and memory of `shotcaller select` on somebody else's 2,000 runs of 200 metrics."""

import resource
import sqlite3
import subprocess
import sys
import tempfile
import time

import numpy as np

from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

RUNS, METRICS, CANDIDATES = 2000, 200, 20


def fill(database, experiment):
    """Straight into MLflow's tables: through its client this would take many minutes."""
    rng = np.random.default_rng(0)
    with sqlite3.connect(database) as connection:
        for number in range(RUNS):
            run, model, fold = f"{number:032x}", number % CANDIDATES, number // CANDIDATES
            connection.execute(
                "INSERT INTO runs (run_uuid, name, user_id, status, start_time, lifecycle_stage, "
                "artifact_uri, experiment_id) VALUES (?, ?, '', 'FINISHED', ?, 'active', '', ?)",
                (run, run, number, experiment),
            )
            params = {"model": model, "fold": fold} | {f"p{n}": n for n in range(20)}
            connection.executemany(
                "INSERT INTO params (key, value, run_uuid) VALUES (?, ?, ?)",
                [(key, str(value), run) for key, value in params.items()],
            )
            for table in ("metrics", "latest_metrics"):
                connection.executemany(
                    f"INSERT INTO {table} (key, value, timestamp, step, is_nan, run_uuid) "
                    "VALUES (?, ?, 0, 0, 0, ?)",
                    [(f"m{n}", v, run) for n, v in enumerate(rng.normal(model, 2, METRICS))],
                )


def main():
    with tempfile.TemporaryDirectory() as folder:
        store = Store(TrackingSettings(folder))
        fill(store.location.database, store.experiment_id)
        command = [sys.executable, "-m", "shotcaller", "select", f"tracking.uri={folder}"]
        command += ["selector.metric=m0", "selector.group_by=[model]", "selector.pair_by=[fold]"]
        started = time.perf_counter()
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**10
    print(*output.splitlines()[-2:], f"The whole command: {seconds:.1f} s, {peak:.0f} MB", sep="\n")


if __name__ == "__main__":
    main()
