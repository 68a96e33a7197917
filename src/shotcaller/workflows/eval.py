"""`shotcaller eval`."""

from collections.abc import Sequence
from functools import partial

from shotcaller.reporting.scores import print_evaluations, print_split
from shotcaller.workflows.planning import Plan, Planner
from shotcaller.workflows.settings import Job
from shotcaller.workflows.sweeps import Result, sweep


def run_jobs(jobs: Sequence[Job]) -> None:
    planner = Planner()
    plans = [planner.evaluation(job.settings) for job in jobs]
    sweep(plans, partial(_evaluate, planner), print_evaluations)


def _evaluate(planner: Planner, plan: Plan) -> Result:
    # This imports torch, which an error in the plan should not wait for.
    from shotcaller.workflows.scoring import Scorer  # noqa: PLC0415

    settings, split = plan.settings, plan.settings.eval.split
    config = settings.config("train_data", "optim", "trainer", "selector", "out")
    with (
        planner.store(settings).new_run(plan.run_name, "eval", config, plan.tags) as run,
        planner.weights(settings) as weights,
    ):
        scorer = Scorer(plan, weights)
        scorer.describe(run)
        if split == "test":
            result = scorer.score_test(run)
        else:
            published = settings.eval.demo_seeds is not None
            episodes = plan.fixed_episodes("dev") if published else plan.dev_episodes()
            result = scorer.score("Dev", episodes)
            run.predictions("dev", result)
            run.scores("dev", result)
    if settings.out:
        settings.out.mkdir(parents=True, exist_ok=True)
        with (settings.out / "predictions.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(result.prediction_lines())
    print_split(split, result)
    return {
        "run_id": run.id,
        "candidate": plan.name,
        "split": split,
        "missing_tasks": list(plan.suite.missing),
        **result.summary(),
    }
