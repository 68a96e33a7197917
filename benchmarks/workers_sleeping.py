"""How much sooner jobs end when a free worker takes the next at once, and not after its batch.

    python benchmarks/workers_sleeping.py [--jobs 64] [--workers 8] [--seconds 1]

The jobs go through joblib's real workers and only sleep, so the machine's cores do not matter.
Their lengths are exponential, as when small and large models meet in one selection, or vary by a
fifth. Both ways get the same lengths, and one new job for each free worker, as a selector gives.
"""

import argparse
import tempfile
import time
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, wait
from functools import partial

import numpy as np

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.validating import validate
from shotcaller.runs.settings import RunSettings
from shotcaller.workers.launchers.launcher import open_launcher


def seconds_for(launcher, lengths, ask_again_when):
    start, waiting, running = time.perf_counter(), list(lengths), set()
    while waiting or running:
        while waiting and len(running) < launcher.workers:
            running.add(launcher.submit("sleep", partial(time.sleep, waiting.pop())))
        ended, running = wait(running, return_when=ask_again_when)
        for job in ended:
            job.result()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=64)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=1.0, help="a job's mean length")
    given = parser.parse_args()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as logs:
        words = ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={given.workers}"]
        with Composer("config") as composer:
            [point] = composer.sweep([*words, f"hydra.sweep.dir={logs}", "model.device=cpu"])
        with open_launcher(point.launcher, [validate(RunSettings, point.config)]) as launcher:
            seconds_for(launcher, [given.seconds] * given.workers, ALL_COMPLETED)  # starts them
            for name, shape in {"exponential": 1, "varying by a fifth": 25}.items():
                lengths = rng.gamma(shape, given.seconds / shape, given.jobs).tolist()
                batches = seconds_for(launcher, lengths, ALL_COMPLETED)
                at_once = seconds_for(launcher, lengths, FIRST_COMPLETED)
                print(
                    f"Lengths {name}: {batches:.1f} s in batches, {at_once:.1f} s at once: "
                    f"{batches / at_once:.2f}x. The least is {sum(lengths) / given.workers:.1f} s."
                )


if __name__ == "__main__":
    main()
