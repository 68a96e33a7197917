"""`shotcaller train`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shotcaller.execution.launching import Launcher
from shotcaller.execution.runner import get_ready
from shotcaller.planning.naming import told_apart
from shotcaller.planning.orders import Done
from shotcaller.planning.plan import Plan
from shotcaller.planning.planner import Planner
from shotcaller.planning.reuse import run_with_test
from shotcaller.planning.review import review_logged_runs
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
    names = told_apart([(p.name, job.swept, p.recipe) for p, job in zip(plans, jobs, strict=True)])
    plans = [replace(plan, name=name) for plan, name in zip(plans, names, strict=True)]
    review_logged_runs(planner, plans)
    sweep("train", planner, plans, jobs, launcher, partial(_result, planner), print_runs)


def _result(planner: Planner, plan: Plan, done: Done, out: Path | None) -> Result:
    settings = plan.settings
    run = planner.store(settings).run(done.run_id)
    tested = run_with_test(planner.store(settings), run, plan.measurement)
    test = tested.metrics if tested else {}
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
        "test_mean": test.get(schema.TEST_MEAN),
        "test_worst": test.get(schema.TEST_WORST),
        "test_run_id": tested.id if tested else None,
        "missing_tasks": list(plan.suite.missing),
    }
