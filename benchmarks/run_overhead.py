"""What a run costs beyond its work: a sweep of runs with next to nothing to train or score."""

import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import fmean

RUNS = 8
NEXT_TO_NOTHING = (
    "trainer.max_epochs=1 train_data.max_tasks=1 train_data.max_rows=2 prompt.k=1 eval.max_rows=1 "
    "eval.demo_seeds=[100] suite.dev=[starter-news_topic] suite.test=[starter-emotion]"
)
# No first run can end before these are imported. The run server collects no garbage either.
LIBRARIES = (
    "import gc, os; gc.disable();"
    "import mlflow.store.tracking.sqlalchemy_store, pytorch_lightning;"
    "from transformers import AutoTokenizer, GPTNeoXForCausalLM; os._exit(0)"
)


def main():
    subprocess.run([sys.executable, "-c", LIBRARIES], check=True)  # fills the disk's cache
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", LIBRARIES], check=True)
    imports = time.perf_counter() - began

    sweep = f"train -m seed=range({RUNS}) {NEXT_TO_NOTHING}".split()
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "shotcaller", *sweep],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            starts = [time.perf_counter() for line in process.stderr if line.startswith("[")]
    assert process.returncode == 0
    first = starts[1] - began
    later = [after - before for before, after in pairwise(starts[1:])]
    print(f"From the command's start to the end of its first run, in a new store: {first:.1f} s")
    print(f"Each later run: {fmean(later):.1f} s, at most {max(later):.1f}")
    print(f"The first takes {first / fmean(later):.0f} times as long")
    print(f"Importing torch, transformers, Lightning and MLflow alone: {imports:.1f} s")
    print(f"The first run takes {first / (imports + fmean(later)):.2f} times that and a later run")


if __name__ == "__main__":
    main()
