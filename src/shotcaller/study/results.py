"""Reading the scores of many runs for a paper's table, and counting the looks at Test."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from shotcaller.errors import GoneError
from shotcaller.report.page.study import LabelCounts, ResultRow, Results
from shotcaller.roles import Role, role_of
from shotcaller.scoring.repeats import Seeds, TaskScore
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.location import command_line
from shotcaller.store.other_programs import varying
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord
from shotcaller.study.stored_rows import read_predictions

# On a run that `report score_test=true` scored: the selection whose verdict stood by then.
_MOST_PREDICTIONS = 200_000
_RECIPE_IN_NAME = re.compile(r" recipe=[0-9a-f]{6}$")  # earlier releases told suites apart so


def tested_runs(store: Store, also: str | None = None) -> list[LoggedRun]:
    """Our runs with Test scores, oldest first, if they `also` pass a filter."""
    where = f"metrics.`{schema.TEST_MEAN}` > -1e300" + (f" and {also}" if also else "")
    return [run for run in store.runs(where) if run.is_ours]


def runs_of_sweep(store: Store, sweep: LoggedRun) -> list[LoggedRun]:
    """Those that it made or reused, as far as they have finished and are not deleted."""
    tags = (ids for key, ids in sweep.tags.items() if key.startswith("shotcaller.runs_used."))
    linked = [run_id for ids in tags for run_id in ids.split(",") if run_id]
    children = [] if linked else store.runs_tagged(schema.PARENT, sweep.id)
    ids = linked or [run.id for run in children]
    found, kept = Details(store).runs(ids), store.not_deleted(ids)
    runs = [found[run_id] for run_id in ids if run_id in kept and found[run_id].is_complete]
    # Where another run has the Test scores that the sweep asked for, a run's own are others.
    replaced = {run.tags.get(schema.TEST_OF) for run in runs}
    return [run for run in runs if run.id not in replaced]


def results_of(details: Details, runs: Sequence[LoggedRun], name: str | None = None) -> Results:
    """The runs' Test scores or, if none has any, their Dev scores. `name` replaces their own."""
    runs = [run for run in runs if run.is_complete]
    tested = [run for run in runs if run.measurement]
    alike: dict[tuple[str, bool], list[LoggedRun]] = defaultdict(list)
    for run in tested or runs:
        # A refit that only some draws need is the same treatment, unless it has epochs to repeat.
        key = run.tags.get(schema.FINGERPRINT, ""), run.tags.get(schema.REFIT, "0") != "0"
        alike[key].append(run)
    rows = [
        (row, its[-1])
        for its in alike.values()
        if (row := _row(details, its, bool(tested), name)).tasks
    ]
    return Results("Test" if tested else "Dev", _merged(rows))


def results_of_selection(details: Details, record: SelectionRecord, quoted: str | None) -> Results:
    """Its candidates with Test scores, in the verdict's order. `quoted` holds the winner's."""
    tested, rows = tested_runs(details.store), list[ResultRow]()
    checkpoints = (run.tags.get(schema.TEST_OF, "") for run in tested)
    sources = details.runs([*record.used_run_ids, record.best_run_id or "", *checkpoints])
    by_recipe = defaultdict(list)
    for run in tested:
        by_recipe[_recipe(sources.get(run.tags.get(schema.TEST_OF, ""), run))].append(run)
    for standing in record.candidates:
        own = [sources[id] for id in runs_to_repeat(record, standing.name) if id in sources]
        runs = by_recipe[_recipe(own[0])] if own else []
        if standing.name == record.best and (best := sources.get(record.best_run_id or "")):
            # The run that was best on Dev would flatter a mean, unless its turn has come anyway.
            seeds = list(map(_seeds, own))
            before = seeds[: seeds.index(_seeds(best))] if _seeds(best) in seeds else []
            if not set(before) <= set(map(_seeds, runs)):
                runs = [run for run in runs if _seeds(run) != _seeds(best)] or runs
            runs = runs or list(details.runs(filter(None, [quoted])).values())
        rows += results_of(details, runs, standing.name).rows
    return Results("Test", rows)


def with_untested(results: Results, store: Store, record: SelectionRecord) -> Results:
    """With who of a selection is missing from the table, and how to add them."""
    names = [row.candidate for row in results.rows]
    missing = [
        one.name
        for one in record.candidates
        if not any(name == one.name or name.startswith(f"{one.name} (") for name in names)
    ]
    if not missing or len(record.candidates) < 2 or record.selector.group_by:
        return results
    words = [f"run={record.run_id}", "score_test=true"]
    how = command_line("report", words, store.settings) if record.run_id else None
    remedy = (
        f"To score every candidate, which is a look at Test and leaves the verdict alone: {how}"
        if how
        else "After `shotcaller select`, `shotcaller report score_test=true` scores them all."
    )
    return replace(results, untested=missing, remedy=remedy)


def runs_to_repeat(record: SelectionRecord, name: str) -> list[str]:
    """A candidate's whole runs in the order of their draws, or else its stopped run or slices."""
    whole = [run_id for _, run_id in sorted(record.runs_of(name).items())]
    best = record.best_run_id if name == record.best else None
    partial = best or record.stopped_run_ids.get(name) or record.slice_run_ids.get(name)
    return whole or ([partial] if partial else [])


def looks_at_test(
    details: Details, selection_id: str | None, tested: str | None
) -> tuple[Counter[str], int]:
    """The other runs with Test scores: the earlier by candidate, and the number of later ones.

    `tested` holds the scores that are reported. What was scored after both that run and the
    selection had ended cannot have steered either.
    """
    ends = details.runs(filter(None, (selection_id, tested))).values()
    is_over = selection_id is not None and all(run.is_complete for run in ends)
    last = max((run.ended for run in ends), default=0)
    others = [run for run in tested_runs(details.store) if run.id != tested]
    earlier = Counter(
        run.tags.get(schema.CANDIDATE, "")
        for run in others
        if not is_over or (run.ended <= last and run.tags.get(schema.TESTED_AFTER) != selection_id)
    )
    return earlier, len(others) - earlier.total()


def label_counts(details: Details, candidate: str, run_id: str | None) -> LabelCounts | None:
    """Of a run's Test predictions, or else its Dev ones. None if no task has labels."""
    if not (run := details.run(run_id)) or not run.is_ours:
        return None
    episode, tasks = _episode(run, on_test=bool(run.measurement)), {}
    summaries = details.task_scores(run.id, episode) or {}
    if sum(task["rows"] for task in summaries.values()) > _MOST_PREDICTIONS:
        return None
    with suppress(GoneError):
        for name, task in read_predictions(details, run, episode).items():
            options, *others = {frozenset(row.options) for row in task.rows.values()}
            if options and not others:
                tasks[name] = Counter(
                    (answer, answer if row.correct else row.prediction.strip())
                    for rows in task.episodes.values()
                    for row in rows
                    for answer in [row.answers[0].strip()]
                )
    split = "Test" if run.measurement else "Dev"
    return LabelCounts(candidate, run.id, split, tasks) if tasks else None


def _recipe(run: LoggedRun) -> str | None:
    """The first release's runs have a fingerprint alone."""
    return run.tags.get(schema.RECIPE, run.tags.get(schema.FINGERPRINT))


def _seeds(run: LoggedRun) -> Seeds:
    return run.params.get("seed", ""), run.params.get("split_seed", "")


def _episode(run: LoggedRun, on_test: bool) -> str:
    return "test" if on_test else "dev_fresh" if run.kind == "train" else "dev"


def _row(details: Details, runs: Sequence[LoggedRun], on_test: bool, name: str | None) -> ResultRow:
    """Of runs that differ in their seeds alone. The latest on each draw counts."""
    rules = schema.TEST_RULES if on_test else schema.DEV_RULES
    latest = max(runs, key=lambda run: run.started)
    current = {_seeds(r): r for r in runs if r.tags.get(rules) == latest.tags.get(rules)}
    tasks: dict[str, dict[Seeds, TaskScore]] = defaultdict(dict)
    shown = []
    for seeds, run in current.items():
        summaries = details.task_scores(run.id, _episode(run, on_test))
        if summaries is None and on_test and (logged := details.run(run.id)):
            summaries = {task: {"score": score} for task, score in logged.tasks("test").items()}
        for task, summary in (summaries or {}).items():
            parts = summary.get("by_demo_seed", {}), summary.get("without_block", ())
            tasks[task][seeds] = TaskScore(run.id, summary["score"], *parts, summary.get("metric"))
            shown.append(summary.get("mean_k") or 0)
    shots = latest.params.get("suite.shots", "null")
    has_epochs = latest.metrics.get(schema.BEST_EPOCH, 0) > 0
    return ResultRow(
        name or _RECIPE_IN_NAME.sub("", latest.tags.get(schema.CANDIDATE, latest.id)),
        None if shots == "null" else int(shots),
        dict(tasks),
        _rows_learned(details, latest, shown),
        is_refit=on_test and latest.is_refit,
        lacks_refit=has_epochs and _learns_from_the_suite(latest) and not latest.is_refit,
    )


def _learns_from_the_suite(run: LoggedRun) -> bool:
    return run.params.get("train_data.name") == "suite"


def _rows_learned(details: Details, run: LoggedRun, shown: Sequence[float]) -> float | None:
    """The rows that it was fitted on, or else its demonstrations. None if that is not known."""
    source = details.run(run.tags.get(schema.TEST_OF)) or run
    if not source.has_checkpoint:
        return fmean(shown) if shown else None
    if any(shown) and not _learns_from_the_suite(source):
        return fmean(shown)
    tasks = details.json(source.id, schema.TRAINING_TASKS_FILE)
    return sum(task["rows"] for task in tasks) if tasks else None


def _merged(rows: Sequence[tuple[ResultRow, LoggedRun]]) -> list[ResultRow]:
    """One row for a candidate on all its data sets, and one for each way of scoring the same."""
    namesakes = defaultdict(list)
    for row, run in rows:
        namesakes[row.candidate, row.shots].append((row, run))
    merged: dict[tuple[str, int | None], ResultRow] = {}
    for its in namesakes.values():
        for row, run in its:
            rivals = [other for one, other in its if one.tasks.keys() & row.tasks.keys()]
            name = f"{row.candidate} ({_difference(run, rivals)})" if rivals[1:] else row.candidate
            tasks = merged[name, row.shots].tasks if (name, row.shots) in merged else {}
            merged[name, row.shots] = replace(row, candidate=name, tasks={**tasks, **row.tasks})
    order = list(dict.fromkeys(name for name, _ in merged))
    return sorted(merged.values(), key=lambda r: (order.index(r.candidate), not r.shots, r.shots))


def _difference(run: LoggedRun, rivals: Collection[LoggedRun]) -> str:
    """What tells a run from others of its name: how it was made, or else its fingerprint."""
    facts = {
        one.id: {"command": one.kind, "refit": str(one.is_refit).lower(), **one.params}
        for one in rivals
    }
    keys = [
        key
        for key in varying(facts.values())
        if role_of(key) not in (Role.DRAW, Role.OPERATIONAL)
        if all(key in its for its in facts.values())
    ]
    words = {id: " ".join(f"{key}={its[key]}" for key in keys) for id, its in facts.items()}
    if list(words.values()).count(words[run.id]) == 1:
        return words[run.id]
    return f"{words[run.id]} fingerprint={run.tags.get(schema.FINGERPRINT, '')[:6]}".lstrip()
