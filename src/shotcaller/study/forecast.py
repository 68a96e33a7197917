"""What would become of an order: reuse, or which work and why."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from shotcaller.runs import reuse
from shotcaller.runs.orders import Order
from shotcaller.runs.plan import Plan
from shotcaller.runs.retraining import nearest_difference
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.snapshot import Snapshot
from shotcaller.study.estimates import Estimates

Action = Literal["reuse", "train", "continue", "score"]


@dataclass(frozen=True)
class Forecast:
    """One run, or some slices of one candidate. An estimate is None if no logged run suggests it.

    Attributes:
        run_id: The logged run that would be reused or taken further.
        slices: How many, if these are slices.
        seconds: Up to the Dev score.
        test_seconds: For the Test scores.
        bytes: What would stay on the disk.
    """

    action: Action
    candidate: str
    why: str
    seed: int | None = None
    split_seed: int | None = None
    run_id: str | None = None
    slices: int = 0
    seconds: float | None = 0.0
    test_seconds: float | None = 0.0
    bytes: int | None = 0


class Forecaster:
    """Decides as a supervisor does, on a snapshot of the store."""

    def __init__(self, store: Snapshot) -> None:
        self._store, self.estimates = store, Estimates(store)
        self._under_way = store.leases.work_under_way() if store.exists else set()
        self._foreseen: set[tuple[str, str]] = set()

    def of(self, plan: Plan, order: Order) -> Forecast:
        """Takes the command's orders in turn, since a later one may repeat an earlier one."""
        store, estimates, settings = self._store, self.estimates, plan.settings
        on_test = "test" in order.steps or (order.kind == "eval" and settings.eval.split == "test")
        its = partial(
            Forecast, candidate=plan.name, seed=settings.seed, split_seed=settings.split_seed
        )
        finished = reuse.finished_run(store, order)
        if finished and not reuse.lacks_test(store, order, finished):
            return its("reuse", why="logged", run_id=finished.id)
        if order.work in self._under_way:
            return its("reuse", why="under way in another command")
        if settings.tracking.reuse and (order.work, order.measurement) in self._foreseen:
            return its("reuse", why="the same as another run of this command")
        is_trained_by_another = any(work == order.work for work, _ in self._foreseen)
        self._foreseen.add((order.work, order.measurement))

        its = partial(its, test_seconds=estimates.scoring_seconds(plan, "test") if on_test else 0.0)
        if order.kind == "eval":
            seconds = 0.0 if on_test else estimates.scoring_seconds(plan, "dev")
            return its("score", why="eval always scores anew", seconds=seconds)
        if finished or (settings.tracking.reuse and is_trained_by_another):
            run_id = finished.id if finished else None
            return its("score", why="lacks only these Test scores", run_id=run_id)

        its = partial(its, bytes=estimates.bytes(plan))
        runs = reuse.runs_with_checkpoint(store, order)
        if source := reuse.run_with_weights(runs):
            dev = estimates.scoring_seconds(plan, "dev")
            why = "its Dev scores follow a rule since corrected"
            return its("score", why=why, run_id=source.id, seconds=dev and 2 * dev)
        epochs = order.until_epoch or settings.trainer.max_epochs
        if (earlier := reuse.run_to_continue(runs, order)) and self._has_state(earlier):
            seconds = estimates.training_seconds(plan, epochs - earlier.epochs_done)
            why = f"stopped after epoch {earlier.epochs_done}"
            return its("continue", why=why, run_id=earlier.id, seconds=seconds)
        action: Action = "train" if plan.training_data else "score"
        why = self._why_anew(plan, runs[0] if runs else None)
        return its(action, why=why, seconds=estimates.training_seconds(plan, epochs))

    def _has_state(self, run: LoggedRun) -> bool:
        sizes = self._store.artifacts(run.id).sizes()
        return bool(run.epochs_done and sizes.get(schema.RESUME_FOLDER))

    def _why_anew(self, plan: Plan, latest: LoggedRun | None) -> str:
        if not plan.settings.tracking.reuse:
            return "tracking.reuse=false"
        if latest and latest.weights_removed:
            return "lacks scores, and its weights were freed"
        if latest and latest.is_complete:
            return "its Dev scores follow a rule since corrected"
        if latest:
            return "failed before" if latest.status == "FAILED" else "has no state to continue from"
        if any(run.is_complete for run in self._store.runs_of(plan.recipe)):
            return "not logged with these seeds"
        if difference := nearest_difference(self._store, plan):
            return f"the nearest logged run differs in {difference}"
        return "not logged"
