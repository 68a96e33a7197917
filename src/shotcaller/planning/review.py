"""Going through the store before a command starts any run."""

from collections.abc import Sequence

from shotcaller.planning.first_release import adopt_runs
from shotcaller.planning.plan import Plan
from shotcaller.planning.planner import Planner
from shotcaller.planning.retraining import announce_retraining
from shotcaller.tracking import schema
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.store import Store


def review_logged_runs(planner: Planner, plans: Sequence[Plan], any_draw: bool = False) -> None:
    """Refuses a logged run that saw the plans' Test rows, and says what must be trained again.

    With `any_draw` the plans are a selection's candidates, which stand for all logged draws.
    """
    by_store: dict[Store, list[Plan]] = {}
    for plan in plans:
        if plan.settings.tracking.reuse:
            by_store.setdefault(planner.store(plan.settings), []).append(plan)
    for store, reusing in by_store.items():
        adopt_runs(planner, store, reusing)
        _check_for_leaks(store, reusing, any_draw)
        announce_retraining(store, reusing, any_draw)


def is_current(run: LoggedRun, plan: Plan) -> bool:
    """Whether a run of the plan's recipe is what the plan would train and score on that draw."""
    if "seed" not in run.params:
        return False  # it was killed as it began
    on_its_draw = plan.on_draw(int(run.params["seed"]), int(run.params["split_seed"]))
    logged = run.tags.get(schema.CHECKPOINT), run.tags.get(schema.DEV_RULES, "")
    return logged == (on_its_draw.checkpoint, plan.dev_rules)


def _check_for_leaks(store: Store, plans: Sequence[Plan], any_draw: bool) -> None:
    """A run was screened against the Test tasks of its time, and these may be others."""
    by_candidate: dict[str, list[Plan]] = {}
    for plan in plans:
        by_candidate.setdefault(plan.fingerprint, []).append(plan)
    for fingerprint, (plan, *others) in by_candidate.items():
        if plan.training_data is None:
            continue
        wanted = {one.checkpoint for one in (plan, *others)}
        for run in store.runs_of(plan.recipe):
            is_reused = run.params and (any_draw or run.tags.get(schema.CHECKPOINT) in wanted)
            if is_reused and run.tags[schema.FINGERPRINT] != fingerprint:
                plan.training_data.sample_digest(int(run.params["split_seed"]))
