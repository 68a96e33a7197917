"""`shotcaller train`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from shotcaller.execution.launching import Launcher
from shotcaller.execution.runner import get_ready
from shotcaller.planning.orders import Done
from shotcaller.planning.plans import Plan, Planner
from shotcaller.planning.settings import Job
from shotcaller.reporting.scores import print_runs
from shotcaller.studies.sweeps import Result, sweep
from shotcaller.tracking import schema
from shotcaller.tracking.client import without_tracebacks


@without_tracebacks()
def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    get_ready(jobs[0].settings, launcher)
    planner = Planner()
    plans = [planner.training(job.settings) for job in jobs]
    sweep("train", planner, plans, jobs, launcher, partial(_result, planner), print_runs)


def _result(planner: Planner, plan: Plan, done: Done, out: Path | None) -> Result:
    settings = plan.settings
    run = planner.store(settings).run(done.run_id)
    return {
        "run_id": run.id,
        "candidate": plan.name,
        "fingerprint": plan.fingerprint,
        "seed": settings.seed,
        "split_seed": settings.split_seed,
        "reused": done.reused,
        "best_epoch": int(run.metrics[schema.BEST_EPOCH]),
        "dev_mean": run.metrics[schema.BEST_DEV],
        "dev_fresh": run.metrics[schema.FRESH_DEV],
        "test_mean": run.metrics.get(schema.TEST_MEAN),
        "test_worst": run.metrics.get(schema.TEST_WORST),
        "missing_tasks": list(plan.suite.missing),
    }
