"""Fitting a cross-validated run's recipe again, on all the rows outside Test."""

import logging
from collections.abc import Iterable

from shotcaller.learners.base import Fitted
from shotcaller.runs.one_run import Fitting, describe, stored_model, training_tasks
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.scoring.records import SplitResult, TaskResult
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.run_log import RunLog
from shotcaller.wording import counted

log = logging.getLogger(__name__)

_OF_DEV = [
    f"{folder}/{episode}.{ending}"
    for folder, ending in (("predictions", "jsonl"), ("scores", "json"))
    for episode in ("dev", "dev_fresh")
]


class _Refitting(Fitting):
    """No rows are left for Dev, so the learner is told that each epoch up to the last is better."""

    def __init__(self, plan: Plan, run: RunLog, epochs: int) -> None:
        super().__init__(plan, run)
        self._epochs = self.last_epoch = epochs

    def score_dev(self, model: Fitted, epoch: int) -> SplitResult:
        score = epoch / self._epochs if 0 < epoch <= self._epochs else 0.0
        return SplitResult({"": TaskResult("", {0: score}, None, None, [])}, 0.0)

    def end_epoch(self, epoch: int) -> None:
        """Its epochs are no part of what the draw cost."""


def best_epoch(details: Details, run_ids: Iterable[str]) -> int:
    """The one with the best Dev score over all these runs, each of which has few rows for it."""
    curves = [curve for id in run_ids if (curve := details.history(id, schema.DEV_MEAN))]

    def total(epoch: int) -> float:
        # A run that was stopped early stays at its last score.
        return sum(curve.get(epoch, curve[max(curve)]) for curve in curves)

    epochs = sorted({epoch for curve in curves for epoch in curve if epoch}, reverse=True)
    return max(epochs, key=total, default=0)


def refit(planner: Planner, plan: Plan, run: RunLog, source: str) -> Fitted:
    """Stores and returns that model. The run's Dev scores are those of the run `source`."""
    if source != run.id:
        _take_over_dev(Details(planner.store(plan.settings)), run, source)
    epochs, tasks = int(run.tag(schema.REFIT) or 0), training_tasks(plan, run, on_all_rows=True)
    rows = counted(sum(len(task.rows) for task in tasks), "row")
    log.info("  fitting again on %s%s", rows, f", for {counted(epochs, 'epoch')}" if epochs else "")
    with planner.weights(plan.settings) as start:
        plan.learner.fit(start, tasks, _Refitting(plan, run, epochs))
    model = stored_model(plan, run)
    describe(run, model)
    return model


def _take_over_dev(details: Details, run: RunLog, source: str) -> None:
    logged, _ = details.anywhere(source)
    for name in _OF_DEV:
        with details.store.artifact(source, name) as path:
            run.text(name, path.read_text(encoding="utf-8"))
    for metric in (name for name in logged.metrics if name.startswith(("dev/", "best/"))):
        for step, value in details.history(source, metric).items():
            run.metrics({metric: value}, step)
    kept = (f"{schema.FINDINGS}dev", schema.FRESH_OVERLAP, schema.SECONDS, *schema.FOOTPRINT)
    run.tags({key: value for key, value in logged.tags.items() if key.startswith(kept)})
