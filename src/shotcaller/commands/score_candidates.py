"""`shotcaller report score_test=true`: a selection's candidates on Test, as its winner was."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.jobs import checked_jobs
from shotcaller.commands.config.overrides import python_override
from shotcaller.commands.config.repeating import repeating_command
from shotcaller.errors import ShotcallerError
from shotcaller.process import refuse_windows
from shotcaller.runs.orders import Done, Order, order_for
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.refit import best_epoch
from shotcaller.runs.reuse import run_with_test
from shotcaller.selection.records import Standing
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord
from shotcaller.study.results import runs_to_repeat, tested_runs
from shotcaller.workers.runner import Runner

log = logging.getLogger(__name__)

_OF_TEST = ("suite.test", "eval.max_rows", "eval.max_dev_rows", "eval.demo_seeds")


def score_candidates(store: Store, record: SelectionRecord, seeds: int) -> list[str]:
    """Refits and tests each candidate on its first `seeds` draws. Returns those that failed.

    No draw is added to a candidate, and new runs are the selection's children, so that they
    neither change its verdict nor put it out of date. What has Test scores is not scored again.
    """
    assert record.run_id is not None
    refuse_windows()
    store.reconcile()
    details, planner, failed = Details(store), Planner(), []
    runner, seen = Runner(planner, None), {run.id for run in tested_runs(store)}
    terms = _test_settings(details, record)
    for name, standing in {one.name: one for one in record.candidates if not one.retired}.items():
        if not (runs := list(details.runs(runs_to_repeat(record, name)).values())):
            continue
        try:
            _refuse_if_unsafe(store, runs[0], record, standing)
            plan = replace(_plan(store, planner, runs[0], terms), name=name)
        except ShotcallerError as error:
            log.error("%s cannot be scored: %s", name, error)
            failed.append(name)
            continue
        # Without training or a draw of shots, every seed would get the same Test score.
        chosen = runs[: seeds if plan.learns_from_rows or plan.settings.suite.shots else 1]
        if name == record.best and (best := details.run(record.best_run_id)):
            chosen = [best, *(run for run in chosen if run.id != best.id)]
        for order, ending in runner.do(_orders(details, plan, runs, chosen, record.run_id)):
            if not isinstance(ending, Done):
                failed.append(name)
                continue
            holder = run_with_test(store, store.run(ending.run_id), order.measurement)
            if holder and holder.id not in seen:
                store.add_tags(holder.id, {schema.TESTED_AFTER: record.run_id})
    return list(dict.fromkeys(failed))


def _test_settings(details: Details, record: SelectionRecord) -> list[str]:
    """Those of the winner, as overrides. A reused run may have been logged with others."""
    ids = [record.test_run_id, record.best_run_id, *record.used_run_ids]
    run = next(iter(details.runs(filter(None, ids)).values()), None)
    if run is None or not run.is_ours:
        raise ShotcallerError(
            "score_test=true can score only the runs of `shotcaller train` and `shotcaller "
            "select`, and this selection has none: leave it out"
        )
    config = details.store.logged_config(run.id)
    keys = (key.split(".") for key in _OF_TEST)
    return [
        python_override(f"{section}.{key}", config[section][key]).text
        for section, key in keys
        if key in config[section]
    ]


def _refuse_if_unsafe(
    store: Store, run: LoggedRun, record: SelectionRecord, standing: Standing
) -> None:
    if run.params.get("trainer.callbacks", "[]") != "[]":
        why = "its trainer.callbacks name code, which is not imported on a stored run's word"
    elif standing.cost_per_1000_rows and record.selector.max_cost is not None:
        why = "its answers cost money, which selector.max_cost was to cap"
    else:
        return
    command = repeating_command(store, run, ["eval.score_test=true"])
    raise ShotcallerError(f"{why}: score it with `{command}`")


def _plan(store: Store, planner: Planner, run: LoggedRun, terms: Sequence[str]) -> Plan:
    """From the run's logged settings, less the plug-ins that they name."""
    _, _, *words = shlex.split(repeating_command(store, run, [*terms, "plugins=[]"]))
    with Composer("config") as composer:
        [job] = checked_jobs("train", composer.sweep(words), None)
    plan = planner.training(replace(job.settings, tracking=replace(store.settings, reuse=True)))
    if plan.recipe != run.tags.get(schema.RECIPE, plan.recipe):
        raise ShotcallerError(
            "its data, model or code has changed since the selection: restore that, or run "
            "`shotcaller select` again"
        )
    return plan


def _orders(
    details: Details,
    plan: Plan,
    runs: Sequence[LoggedRun],
    chosen: Sequence[LoggedRun],
    parent: str,
) -> list[Order]:
    """For the draws of `chosen`. As for a winner, all of its `runs` choose a refit's epochs."""
    whole = [run.id for run in runs if run.kind == "train" and run.is_complete]
    epochs = best_epoch(details, whole) if plan.learner.epochs else 0
    orders = []
    for run in chosen:
        on_draw = plan.on_draw(int(run.params["seed"]), int(run.params["split_seed"]))
        order = order_for(on_draw, ["train", "refit", "test"], parent=parent)
        if order.refits and epochs:
            order = replace(order, tags={**order.tags, schema.REFIT: str(epochs)})
        orders.append(replace(order, run_id=run.id if run.id in whole else None))
    return orders
