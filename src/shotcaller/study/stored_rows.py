"""A run's stored predictions, and the rows behind the score that a selection takes of it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from pydantic import TypeAdapter

from shotcaller.errors import GoneError
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.row_effects import scored_rows
from shotcaller.scoring.rules import missed_corrections
from shotcaller.scoring.shared_rows import StoredTask, StoredTasks, shared_tasks
from shotcaller.selection.records import Outcome, ScoredRows
from shotcaller.store import schema
from shotcaller.store.artifacts import gone
from shotcaller.store.details import Details
from shotcaller.store.partial import read_slices
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord

_PREDICTION = TypeAdapter(Prediction)


def read_predictions(details: Details, run: LoggedRun, episode: str) -> StoredTasks:
    """Raises GoneError if the episode's files are missing or damaged."""
    if (summaries := details.task_scores(run.id, episode)) is None:
        raise gone(run.id, f"scores/{episode}.json", "is missing or damaged")
    name = f"predictions/{episode}.jsonl"
    with details.store.artifact(run.id, name) as path:
        lines = path.read_bytes().splitlines()
    episodes: dict[str, dict[int, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
    try:
        for one in map(_PREDICTION.validate_json, lines):
            episodes[one.task][one.demo_seed].append(one)
    except ValueError as error:
        raise gone(run.id, name, "is damaged") from error
    rules = run.tags.get(schema.TEST_RULES if episode == "test" else schema.DEV_RULES, "")
    tasks = {}
    for task, summary in summaries.items():
        if sum(map(len, episodes[task].values())) != summary["rows"]:
            raise gone(run.id, name, "is damaged")
        scored = summary["metric"], summary.get("answer_pattern"), summary["score"]
        missed = missed_corrections(summary, rules, partial(chain, *episodes[task].values()))
        tasks[task] = StoredTask(*scored, episodes[task], missed)
    return tasks


def rows_behind(store: Store, run: LoggedRun, metric: str) -> ScoredRows | None:
    """None if the run is another program's, the metric is no score, or its files are gone."""
    if schema.HAS_ROWS in run.tags:
        stored = Details(store).json(run.id, schema.ROWS_FILE)
        return ScoredRows(*stored) if stored else None
    group = metric.partition("/")[0]
    episodes = {schema.FRESH_DEV: "dev_fresh", schema.BEST_DEV: "dev"}
    if not run.is_ours or not (metric in episodes or group in ("dev", "test")):
        return None
    with suppress(GoneError):
        tasks = shared_tasks([read_predictions(Details(store), run, episodes.get(metric, group))])
        is_of_all = not metric.startswith(f"{group}/task/")
        return scored_rows(
            [
                task.guessed(0)
                for task in tasks
                if is_of_all or metric == schema.metric_name(f"{group}/task", task.name)
            ]
        )
    return None


def with_rows(store: Store, record: SelectionRecord) -> Sequence[Outcome]:
    """The verdict's outcomes with the rows that it counted, which its stored record leaves out."""
    outcomes = record.verdict.outcomes
    if record.verdict.about != "rows" or any(outcome.rows for outcome in outcomes):
        return outcomes
    runs = Details(store).runs(record.used_run_ids)
    rows = {
        outcome.request: outcome.rows
        for name, run_id in record.slice_run_ids.items()
        if run_id in runs
        for outcome in read_slices(store, runs[run_id], name)
    }
    for outcome in outcomes:
        run = runs.get(record.run_ids.get((outcome.candidate, outcome.draw), ""))
        if run and outcome.is_run and outcome.score is not None:
            rows[outcome.request] = rows_behind(store, run, record.metric)
    return [replace(outcome, rows=rows.get(outcome.request)) for outcome in outcomes]
