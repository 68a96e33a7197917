"""Getting a run's scores: from MLflow if it has them, else by doing the run."""

from shotcaller.tracking import schema
from shotcaller.tracking.records import LoggedRun
from shotcaller.workflows.planning import Plan, Planner


def find_run(planner: Planner, plan: Plan) -> LoggedRun | None:
    """The latest complete run of this candidate on this draw."""
    settings = plan.settings
    draw = str(settings.seed), str(settings.split_seed)
    for run in reversed(planner.store(settings).runs_of(plan.fingerprint)):
        if run.is_complete and (run.params["seed"], run.params["split_seed"]) == draw:
            return run
    return None


def do_run(planner: Planner, plan: Plan, score_test: bool, parent: str | None = None) -> LoggedRun:
    # This imports torch, which a command that finds its runs in MLflow should not wait for.
    from shotcaller.workflows.one_run import train  # noqa: PLC0415

    return planner.store(plan.settings).run(train(planner, plan, score_test, parent))


def with_test_scores(planner: Planner, plan: Plan, run: LoggedRun) -> LoggedRun:
    """A run is scored on the Test tasks once, and only when someone asks."""
    if schema.TEST_MEAN in run.metrics or not plan.suite.test:
        return run
    from shotcaller.workflows.one_run import add_test_scores  # noqa: PLC0415

    add_test_scores(planner, plan, run)
    return planner.store(plan.settings).run(run.id)
