"""Giving the first release's runs the identities that it did not have.

Its one fingerprint covers the Test tasks too. So a run is known to have a plan's recipe if that
plan, with the Test settings of that time, has the run's fingerprint. Tags and a file are then
added to the run, and nothing of it is changed.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from shotcaller.data.suites import Suite, load_suite
from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import first_release_digest
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.stored_episodes import episode_keys
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store

_WRITTEN_BY_IT = "tags.`version.shotcaller` = '0.1.0'"
_ADDED_TAGS = (schema.RECIPE, schema.CHECKPOINT, schema.TRAINING_DATA)

TaskNames = tuple[str, ...] | None


def adopt_runs(planner: Planner, store: Store, plans: Sequence[Plan]) -> None:
    """Tags each of its runs in the store that has the recipe of one of the plans."""
    by_dev_suite: dict[str, dict[str, Plan]] = {}
    for plan in plans:
        by_dev_suite.setdefault(plan.dev_suite, {})[plan.recipe] = plan
    for dev_suite, by_recipe in by_dev_suite.items():
        runs = store.runs(f"{_WRITTEN_BY_IT} and tags.`{schema.DEV_SUITE}` = '{dev_suite}'")
        runs = [run for run in runs if run.kind == "train" and run.params]
        waiting = [run for run in runs if schema.RECIPE not in run.tags]
        if waiting:
            scored = _scored_test_tasks(store, runs)
            for plan in by_recipe.values():
                waiting = _adopt_those_of(planner, store, plan, waiting, scored)


def _adopt_those_of(
    planner: Planner, store: Store, plan: Plan, runs: list[LoggedRun], scored: list[TaskNames]
) -> list[LoggedRun]:
    """Returns the runs that have another recipe."""

    @cache
    def suite_with(test: TaskNames) -> Suite | None:
        if test == plan.suite.settings.test:
            return plan.suite
        with suppress(ShotcallerError):  # those tasks are gone
            return load_suite(replace(plan.suite.settings, test=test))
        return None

    @cache
    def same_model(weights: str) -> bool:
        if weights == plan.weights:
            return True
        with planner.weights(plan.settings) as folder:
            return folder is not None and weights == first_release_digest(folder)

    def plans_of_the_time(run: LoggedRun) -> Iterator[Plan]:
        config = store.logged_config(run.id)
        seeds, listed = config["eval"]["demo_seeds"], config["suite"]["test"]
        evaluation = replace(
            plan.settings.eval,
            max_rows=config["eval"]["max_rows"],
            max_dev_rows=config["eval"]["max_dev_rows"],
            demo_seeds=seeds and tuple(seeds),
        )
        settings = replace(plan.settings, eval=evaluation)
        for test in (plan.suite.settings.test, None if listed is None else tuple(listed), *scored):
            if suite := suite_with(test):
                data = plan.training_data and plan.training_data.for_suite(suite)
                yield replace(plan, settings=settings, suite=suite, training_data=data)

    matches: dict[str, Plan | None] = {}
    others = []
    for run in runs:
        fingerprint, weights = run.tags[schema.FINGERPRINT], run.tags[schema.WEIGHTS]
        if fingerprint not in matches and same_model(weights):
            with suppress(ShotcallerError):  # without its config, another of its runs may do
                tried = plans_of_the_time(run)
                found = (p for p in tried if replace(p, weights=weights).fingerprint == fingerprint)
                matches[fingerprint] = next(found, None)
        if match := matches.get(fingerprint):
            _adopt(store, run, match)
        else:
            others.append(run)
    return others


def _adopt(store: Store, run: LoggedRun, plan: Plan) -> None:
    plan = plan.on_draw(int(run.params["seed"]), int(run.params["split_seed"]))
    if schema.TEST_MEAN in run.metrics:
        keys = episode_keys(plan.fixed_episodes("test"), plan.learner, corrected=False)
        store.reopen(run.id).json(schema.TEST_EPISODES_FILE, keys)
    if plan.weights != run.tags[schema.WEIGHTS]:
        store.add_tags(run.id, {schema.WEIGHTS_WITHOUT_STRAYS: plan.weights})
    store.add_tags(run.id, {key: value for key, value in plan.tags.items() if key in _ADDED_TAGS})


def _scored_test_tasks(store: Store, runs: Sequence[LoggedRun]) -> list[TaskNames]:
    """What `suite.test` stood for at the time, where it was left to a folder's contents."""
    tested = {run.tags[schema.FINGERPRINT]: run for run in runs if schema.TEST_MEAN in run.metrics}
    lists: dict[TaskNames, None] = {}
    for run in tested.values():
        with (
            suppress(ShotcallerError, ValueError),
            store.artifact(run.id, "scores/test.json") as path,
        ):
            lists[tuple(json.loads(path.read_bytes())["tasks"])] = None
    return list(lists)
