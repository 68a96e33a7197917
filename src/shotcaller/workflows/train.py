"""`shotcaller train`."""

import logging
from collections.abc import Sequence
from functools import partial

from shotcaller.reporting.scores import print_runs
from shotcaller.tracking import schema
from shotcaller.workflows.planning import Plan, Planner
from shotcaller.workflows.runs import do_run, find_run, with_test_scores
from shotcaller.workflows.settings import Job
from shotcaller.workflows.sweeps import Result, sweep

log = logging.getLogger(__name__)


def run_jobs(jobs: Sequence[Job]) -> None:
    planner = Planner()
    plans = [planner.training(job.settings) for job in jobs]
    sweep(plans, partial(_train, planner), print_runs)


def _train(planner: Planner, plan: Plan) -> Result:
    settings = plan.settings
    logged = find_run(planner, plan) if settings.tracking.reuse else None
    if logged is None:
        run = do_run(planner, plan, settings.eval.score_test)
    else:
        log.info("  already logged as run %s (tracking.reuse=false does it again)", logged.id)
        run = with_test_scores(planner, plan, logged) if settings.eval.score_test else logged
    return {
        "run_id": run.id,
        "candidate": plan.name,
        "fingerprint": plan.fingerprint,
        "seed": settings.seed,
        "split_seed": settings.split_seed,
        "reused": logged is not None,
        "best_epoch": int(run.metrics[schema.BEST_EPOCH]),
        "dev_mean": run.metrics[schema.BEST_DEV],
        "dev_fresh": run.metrics[schema.FRESH_DEV],
        "test_mean": run.metrics.get(schema.TEST_MEAN),
        "test_worst": run.metrics.get(schema.TEST_WORST),
        "missing_tasks": list(plan.suite.missing),
    }
