"""Opens the launcher that some overrides name. As a program, launches jobs that never end."""

import logging
import os
import signal
import sys
from contextlib import contextmanager

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.validating import validate
from shotcaller.runs.settings import RunSettings
from shotcaller.workers.launchers.launcher import open_launcher
from tests.cluster import jobs

# `make test-slurm` and `make test-ray` start their engine and name it here.
CLUSTER = os.environ.get("SHOTCALLER_TEST_LAUNCHER")
LAUNCHERS = [CLUSTER] if CLUSTER else ["joblib", "submitit_local"]
QUICK = ["debug=quick", "trainer.max_epochs=1"]
_TWO_WORKERS = {
    "joblib": ["hydra.launcher.n_jobs=2"],
    "submitit_local": [f"hydra.launcher.cpus_per_task={len(os.sched_getaffinity(0)) // 2 or 1}"],
    "submitit_slurm": ["hydra.launcher.array_parallelism=2", "hydra.launcher.cpus_per_task=1"],
    "ray": ["+hydra.launcher.ray.init.num_cpus=2"],
}


def two_workers(name):
    return [f"hydra/launcher={name}", *_TWO_WORKERS[name]]


@contextmanager
def opened(*overrides):
    with Composer("config") as composer:
        [point] = composer.sweep(overrides)
    with open_launcher(point.launcher, [validate(RunSettings, point.config)]) as launcher:
        yield launcher


def results(launcher, *jobs):
    """Each job's result, or the error in its place."""
    futures = [launcher.submit(f"job {number}", job) for number, job in enumerate(jobs, 1)]
    return [future.exception() or future.result() for future in futures]


if __name__ == "__main__":
    logging.basicConfig()
    logging.getLogger("shotcaller").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with opened(*sys.argv[2:]) as launcher:
            results(launcher, *[jobs.linger] * int(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
