"""`shotcaller eval`."""

from collections.abc import Sequence
from pathlib import Path

from shotcaller.execution.launching import Launcher
from shotcaller.execution.runner import get_ready
from shotcaller.planning.orders import Done
from shotcaller.planning.plan import Plan
from shotcaller.planning.planner import Planner
from shotcaller.planning.settings import Job
from shotcaller.reporting.scores import print_evaluations, print_split
from shotcaller.studies.sweeps import Result, sweep
from shotcaller.tracking.client import without_tracebacks


@without_tracebacks()
def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    get_ready(jobs[0].settings, launcher)
    planner = Planner()
    plans = [planner.evaluation(job.settings) for job in jobs]
    sweep("eval", planner, plans, jobs, launcher, _result, print_evaluations)


def _result(plan: Plan, done: Done, out: Path | None) -> Result:
    scores, split = done.scores, plan.settings.eval.split
    assert scores is not None
    if out:
        out.mkdir(parents=True, exist_ok=True)
        with (out / "predictions.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(scores.prediction_lines())
    print_split(split, scores)
    return {
        "run_id": done.run_id,
        "candidate": plan.name,
        "split": split,
        "missing_tasks": list(plan.suite.missing),
        **scores.summary(),
    }
