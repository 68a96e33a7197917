"""Which logged runs can stand for an order, and what they still lack."""

from collections.abc import Sequence

from shotcaller.runs.orders import Order
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store


def runs_with_checkpoint(store: Store, order: Order) -> list[LoggedRun]:
    """The runs, complete or not, that train what the order would. The latest is first."""
    if order.kind == "eval":
        return []
    runs = store.runs_tagged(schema.CHECKPOINT, order.work)[::-1]
    return [
        run
        for run in runs
        if order.settings.tracking.reuse or run.tags.get(schema.LAUNCH) == order.id
    ]


def has_current_dev(run: LoggedRun, order: Order) -> bool:
    """Whether no rule that scored its Dev tasks has been corrected since."""
    return run.tags.get(schema.DEV_RULES) == order.tags.get(schema.DEV_RULES)


def run_to_continue(runs: Sequence[LoggedRun], order: Order) -> LoggedRun | None:
    """The first of the runs with an order's checkpoint that it can take further."""
    return next((run for run in runs if run.can_continue and has_current_dev(run, order)), None)


def run_with_weights(runs: Sequence[LoggedRun]) -> LoggedRun | None:
    """The first of them that has the finished checkpoint, which then only needs scoring."""
    whole = (run for run in runs if run.is_complete and not run.weights_removed)
    return next((run for run in whole if run.has_checkpoint), None)


def finished_run(store: Store, order: Order) -> LoggedRun | None:
    """A run that has all that the order asks for, or lacks only Test scores.

    It is complete, unless the order stops at an epoch that the run is past.
    """
    named = [store.run(order.run_id)] if order.run_id else []
    for run in (*named, *runs_with_checkpoint(store, order)):
        needs_weights = run.weights_removed and lacks_test(store, order, run)
        is_past = order.until_epoch is not None and run.epochs_done >= order.until_epoch
        if (run.is_complete or is_past) and has_current_dev(run, order) and not needs_weights:
            return run
    return None


def lacks_test(store: Store, order: Order, run: LoggedRun) -> bool:
    """Whether the order asks for Test scores that nobody has measured of this run."""
    return "test" in order.steps and run_with_test(store, run, order.measurement) is None


def run_with_test(
    store: Store, run: LoggedRun, measurement: str, *metrics: str
) -> LoggedRun | None:
    """The run that holds those Test scores of `run`'s checkpoint: itself, or an `eval` of it."""
    if run.measurement == measurement:
        return run
    others = store.runs_tagged(schema.TEST_OF, run.id, *metrics)
    return next((r for r in others[::-1] if r.is_complete and r.measurement == measurement), None)
