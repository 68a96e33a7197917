"""How much longer a fine-tune takes while another program keeps one core busy.

Each figure is a whole `shotcaller eval model=minilm-tuned` on 5-shot HWU64, with an empty store and
cache. Training alone is the time from its first logged loss to its last. The default is compared
with OpenMP's own, under which a waiting thread spins 300,000 times before it sleeps. The other
program is an endless loop. Any arguments are passed on to the command.
"""

import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from learners import evaluate, published

WAITING = {"default": {}, "spinning": {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}}
TRAINING = "SELECT (MAX(timestamp) - MIN(timestamp)) / 1e3 FROM metrics WHERE key = 'train/loss'"


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
        try:
            yield
        finally:
            loop.kill()


def measure(surroundings, variables):
    """The score, the command's seconds, and those of training."""
    words = "minilm-tuned", published("hwu64_5shot"), "model.device=cpu", *sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, surroundings:
        result, seconds, _ = evaluate(folder, *words, **variables)
        with closing(sqlite3.connect(next(Path(folder, "mlruns").glob("*.db")))) as store:
            return result["mean"], seconds, store.execute(TRAINING).fetchone()[0]


def main():
    scores = set()
    for name, variables in WAITING.items():
        quiet, busy = measure(nullcontext(), variables), measure(busy_core(), variables)
        scores |= {quiet[0], busy[0]}
        for at, part in enumerate(("command", "training"), 1):
            times = f"{quiet[at]:5.1f} s quiet, {busy[at]:5.1f} s busy"
            print(f"{name:9}{part:9}{times}: {busy[at] / quiet[at]:.2f} times as long", flush=True)
    assert len(scores) == 1, f"the scores differ: {scores}"


if __name__ == "__main__":
    main()
