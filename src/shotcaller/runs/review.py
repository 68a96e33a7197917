"""Going through the store before a command starts any run."""

import logging
from collections.abc import Sequence

from shotcaller.runs.first_release import adopt_runs
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.retraining import announce_retraining
from shotcaller.runs.reuse import run_with_test
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store
from shotcaller.wording import counted

log = logging.getLogger(__name__)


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
        _announce_removed_weights(store, reusing, any_draw)


def is_current(run: LoggedRun, plan: Plan) -> bool:
    """Whether a run of the plan's recipe is what the plan would train and score on that draw."""
    if "seed" not in run.params:
        return False  # it was killed as it began
    on_its_draw = plan.on_draw(int(run.params["seed"]), int(run.params["split_seed"]))
    logged = run.tags.get(schema.CHECKPOINT), run.tags.get(schema.DEV_RULES, "")
    return logged == (on_its_draw.checkpoint, plan.dev_rules)


def _announce_removed_weights(store: Store, plans: Sequence[Plan], any_draw: bool) -> None:
    """A run without its weights cannot be scored again, only trained again."""
    count = 0
    for run in store.runs(f"tags.`{schema.WEIGHTS_REMOVED}` = 'true'"):
        for plan in (plan for plan in plans if plan.recipe == run.tags.get(schema.RECIPE)):
            if not any_draw and plan.checkpoint != run.tags[schema.CHECKPOINT]:
                continue
            # A selection scores only its winner on Test.
            wants_test = plan.settings.eval.score_test and bool(plan.suite.test) and not any_draw
            twins = store.runs_tagged(schema.CHECKPOINT, run.tags[schema.CHECKPOINT])
            count += not any(
                (twin.is_complete and not twin.weights_removed)
                or (
                    is_current(twin, plan)
                    and (not wants_test or run_with_test(store, twin, plan.measurement))
                )
                for twin in twins
            )
    if count:
        log.warning(
            "%s must be trained again, for scores that are missing or outdated: "
            "`clean` or selector.keep_leaders removed the weights.",
            counted(count, "run"),
        )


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
