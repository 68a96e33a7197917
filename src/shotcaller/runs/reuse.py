"""The one decision about an order: what the logged runs already give, and what is left to do."""

from dataclasses import dataclass
from enum import Enum, auto

from shotcaller.runs.orders import Order
from shotcaller.runs.plan import Plan
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store

NOT_LOGGED = "not logged"
LACKS_TEST = "lacks only these Test scores"
_OUTDATED = "its Dev scores follow a rule since corrected"


class Action(Enum):
    """What is to be done for an order."""

    REUSE = auto()
    ADD_TEST = auto()  # to a run that has all else
    CONTINUE = auto()  # from the last epoch that was saved
    SCORE_AGAIN = auto()  # a stored model, whose Dev scores are outdated
    REFIT = auto()  # in a new run, which takes over the Dev scores of a complete one
    START = auto()


@dataclass(frozen=True)
class Decision:
    """An action, and its reason in words.

    Attributes:
        run: The run that the action is about. For START it is the latest that could not serve.
        unfinished: A run that was cut short, which takes the new work in place of a new run.
    """

    action: Action
    why: str
    run: LoggedRun | None = None
    unfinished: LoggedRun | None = None


def decide(store: Store, order: Order) -> Decision:
    """What to do for the order of a run, as the store stands. It writes nothing."""
    if order.kind == "eval":
        return Decision(Action.START, "eval always scores anew")
    runs = [
        run
        for run in store.runs_tagged(schema.CHECKPOINT, order.work)[::-1]
        if run.kind == order.kind
        if order.settings.tracking.reuse or run.tags.get(schema.LAUNCH) == order.id
    ]
    named = [store.run(order.run_id)] if order.run_id else []
    scored = [run for run in (*named, *runs) if run.is_complete and _has_current_dev(run, order)]
    # A refit has the Dev scores of the first fit, but another model, and so other Test scores.
    refit = order.tags.get(schema.REFIT)
    named, runs = ([r for r in its if r.tags.get(schema.REFIT) == refit] for its in (named, runs))
    for run in (*named, *runs):
        is_past = order.until_epoch is not None and run.epochs_done >= order.until_epoch
        if (run.is_complete or is_past) and _has_current_dev(run, order):
            if not lacks_test(store, order, run):
                return Decision(Action.REUSE, "logged", run)
            if not run.weights_removed:
                return Decision(Action.ADD_TEST, LACKS_TEST, run)
    if scored and order.steps == ("train",):
        return Decision(Action.REUSE, "logged", scored[0])

    unfinished = next((r for r in runs if r.can_continue and _has_current_dev(r, order)), None)
    if scored and order.refits:
        return Decision(Action.REFIT, "lacks the fit on all rows", scored[0], unfinished)
    for run in runs:
        if run.is_complete and run.has_checkpoint and not (run.weights_removed or run.is_refit):
            return Decision(Action.SCORE_AGAIN, _OUTDATED, run, unfinished)
    if unfinished and _has_resume_state(store, unfinished):
        why = f"stopped after epoch {unfinished.epochs_done}"
        return Decision(Action.CONTINUE, why, unfinished, unfinished)
    latest = runs[0] if runs else None
    return Decision(Action.START, _why_anew(order, latest), latest, unfinished)


def is_current(run: LoggedRun, plan: Plan) -> bool:
    """Whether a run of the plan's recipe is what the plan would train and score on that draw."""
    if "seed" not in run.params:
        return False  # it was killed as it began
    on_its_draw = plan.on_draw(int(run.params["seed"]), int(run.params["split_seed"]))
    logged = run.tags.get(schema.CHECKPOINT), run.tags.get(schema.DEV_RULES, "")
    return logged == (on_its_draw.checkpoint, plan.dev_rules)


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


def _has_current_dev(run: LoggedRun, order: Order) -> bool:
    """Whether no rule that scored its Dev tasks has been corrected since."""
    return run.tags.get(schema.DEV_RULES) == order.tags.get(schema.DEV_RULES)


def _has_resume_state(store: Store, run: LoggedRun) -> bool:
    return bool(run.epochs_done and store.artifacts(run.id).sizes().get(schema.RESUME_FOLDER))


def _why_anew(order: Order, latest: LoggedRun | None) -> str:
    if not order.settings.tracking.reuse:
        return "tracking.reuse=false"
    if latest is None:
        return NOT_LOGGED
    if latest.weights_removed:
        return "lacks scores, and its weights were freed"
    if latest.is_complete:
        return _OUTDATED
    return "failed before" if latest.status == "FAILED" else "has no state to continue from"
