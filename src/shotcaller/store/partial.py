"""Work short of a whole run, as MLflow holds it: slices, and runs that stopped after an epoch."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mlflow.entities import Metric

from shotcaller.errors import GoneError
from shotcaller.hashing import digest
from shotcaller.selection.records import Outcome, Request, ScoredRows
from shotcaller.store import schema
from shotcaller.store.client import explained
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store

# Slices are written once they stand for this much work, so that writing stays a small share.
_UNSAVED_SECONDS = 1.0


def slice_runs(store: Store, also: str | None = None) -> list[LoggedRun]:
    """The runs that hold slices and `also` pass a filter, oldest first."""
    where = f"tags.`{schema.KIND}` = '{schema.SLICES}'" + (f" and {also}" if also else "")
    return [run for run in store.runs(where) if run.is_complete]


def read_slices(store: Store, run: LoggedRun, name: str) -> list[Outcome]:
    """The slices in a run, failed ones included, as those of the candidate `name`."""
    with explained(store.location):
        logged = store.client.get_metric_history(run.id, schema.SLICE_SCORE)
    scores = {m.step: m.value for m in logged if math.isfinite(m.value)}
    seconds = Details(store).history(run.id, schema.SLICE_SECONDS)
    failure = run.tags.get(schema.SLICE_FAILURE, "it failed")
    rows: dict[str, Any] = {}
    with suppress(GoneError), store.artifact(run.id, schema.SLICES_FOLDER) as folder:
        for path in folder.glob("[!.]*.json"):
            rows |= json.loads(path.read_bytes())
    outcomes = []
    for number in sorted({metric.step for metric in logged}):
        request, its = Request(name, number, is_slice=True), rows.get(str(number))
        if number in scores:
            outcome = Outcome.of(request, scores[number], seconds.get(number))
            outcomes.append(replace(outcome, rows=ScoredRows(*its) if its else None))
        else:
            outcomes.append(Outcome.failed(request, failure))
    return outcomes


class SliceLog:
    """Adds one candidate's slices to the run that holds them."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._unsaved: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        """The slice is written now or with the next ones, and at the latest by `save`."""
        self._unsaved.append(outcome)
        if outcome.failure:
            self._store.reopen(self._run_id).tags({schema.SLICE_FAILURE: outcome.failure})
        if sum(unsaved.seconds or 0 for unsaved in self._unsaved) >= _UNSAVED_SECONDS:
            self.save()

    def save(self) -> None:
        # The rows go first, so that no score is without them.
        if rows := {outcome.draw: outcome.rows for outcome in self._unsaved if outcome.rows}:
            name = f"{schema.SLICES_FOLDER}/{digest(rows)}.json"
            self._store.reopen(self._run_id).text(name, json.dumps(rows))
        now, metrics = int(time.time() * 1000), []
        for outcome in self._unsaved:
            score = math.nan if outcome.score is None else outcome.score
            metrics.append(Metric(schema.SLICE_SCORE, score, now, outcome.draw))
            if outcome.seconds is not None:
                metrics.append(Metric(schema.SLICE_SECONDS, outcome.seconds, now, outcome.draw))
        if metrics:
            self._store.client.log_batch(self._run_id, metrics=metrics)
        self._unsaved = []


def new_slice_run(
    store: Store, name: str, config: Mapping[str, Any], tags: Mapping[str, str], parent: str
) -> LoggedRun:
    """A run for a candidate's slices. It is complete from the start, since each slice is."""
    with store.new_run(f"Slices of {name}", schema.SLICES, config, tags, parent) as run:
        pass
    return store.run(run.id)


def read_epochs(store: Store, run: LoggedRun, name: str, draw: int) -> Sequence[Outcome]:
    """What a run would have reported, had it stopped after each epoch that it is past.

    A complete run's cost is all in its own outcome, so its epochs have none.
    """
    curve = Details(store).history(run.id, schema.DEV_MEAN)
    outcomes = []
    for epoch in range(1, run.epochs_done + 1):
        scores = [score for step, score in curve.items() if 0 < step <= epoch]
        # A checkpoint that was scored again has only its best epoch's score.
        score = max(scores, default=run.metrics.get(schema.BEST_DEV))
        seconds = run.seconds_until(epoch) - run.seconds_until(epoch - 1)
        request = Request(name, draw, until_epoch=epoch)
        outcomes.append(Outcome.of(request, score, None if run.is_complete else seconds or None))
    return outcomes
