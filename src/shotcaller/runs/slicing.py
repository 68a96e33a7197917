"""Slices: small Dev episodes, which are the same for every candidate and in every process.

They go through a task's rows in shuffled passes, so no row is scored again before all have been.
A slice pays for its demonstrations once, and at the default 16 of each they are half of its work.
Fewer rows would mostly repeat that cost, and more would be spent on candidates that soon drop out.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from statistics import fmean, harmonic_mean

from shotcaller.data.episodes import Choice, Episode, at_most, drawn_episodes, retrievable
from shotcaller.data.folds import Groups, deal
from shotcaller.data.records import EvalTask, Example
from shotcaller.data.suites import Suite
from shotcaller.hashing import digest
from shotcaller.runs.plan import Plan
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.metrics import ROW_METRICS
from shotcaller.scoring.row_effects import group_of
from shotcaller.store import schema

_DRAW_SEEDS = 2**32  # every `split_seed` is lower, so no slice repeats the episode of a run


class Slicer:
    """Cuts one suite's slices. Dealing a large task takes a while, so it keeps the current pass."""

    def __init__(self, suite: Suite, settings: RunSettings) -> None:
        self._suite, self._first_seed = suite, (settings.split_seed + 1) * _DRAW_SEEDS
        self._tasks = {task.name: task for task in suite.all_dev_rows}
        self._groups = {name: _grouped(task) for name, task in self._tasks.items()}
        self._parts = {
            name: min(_parts(task, settings), len(self._groups[name]))
            for name, task in self._tasks.items()
        }
        self._passes: dict[str, tuple[int, list[list[str]]]] = {}

    def episodes(self, number: int, k: int, balanced: Choice) -> list[Episode]:
        """One slice, with `k` demonstrations for each task."""
        seed, suite = self._first_seed + number, self._suite
        names = self._tasks if suite.single else [task.name for task in suite.dev(seed)]
        tasks = [self._part_of(name, number) for name in names]
        if balanced == "pool":  # which must lack the copies of other slices' rows as well
            tasks = [replace(t, pool=retrievable(self._tasks[t.name], t.pool)) for t in tasks]
        return drawn_episodes(tasks, k, max(len(t.rows) for t in tasks), seed, balanced=balanced)

    def _part_of(self, name: str, number: int) -> EvalTask:
        task, groups, suite = self._tasks[name], self._groups[name], self._suite
        round_, part = divmod(number, self._parts[name])
        if name not in self._passes or self._passes[name][0] != round_:
            by_label = task.kind == "classification"
            dealt = deal(groups, self._parts[name], self._first_seed + round_, by_label)
            self._passes[name] = round_, dealt
        keys = self._passes[name][1][part]
        rows = [row for key in keys for row in groups[key]]
        if not suite.single:
            return replace(task, rows=rows)
        pool = list(task.pool)
        if suite.single.draws_dev:
            # If the slice has all the rows, they are each other's demonstrations, never their own.
            inside = set(keys)
            pool += [row for key in groups if key not in inside for row in groups[key]] or rows
        shots = at_most(pool, suite.settings.shots, self._first_seed + number)
        return replace(task, rows=rows, pool=shots)


def slicing(plan: Plan) -> str:
    """A hash that is equal where slices of the same number can be compared."""
    settings = plan.settings
    sizes = [_parts(task, settings) for task in plan.suite.all_dev_rows]
    return digest(plan.dev_suite, plan.dev_rules, sizes, settings.split_seed)


def slice_tags(plan: Plan) -> dict[str, str]:
    """What the MLflow run that holds a candidate's slices is found and described by."""
    rows = fmean(len(task.rows) / _parts(task, plan.settings) for task in plan.suite.all_dev_rows)
    of_run = fmean(len(episode.rows) for episode in plan.dev_episodes(fresh=True))
    return {
        **{key: value for key, value in plan.tags.items() if key != schema.CHECKPOINT},
        schema.SLICING: slicing(plan),
        schema.SLICE_ROWS: str(round(rows)),
        schema.SLICES_PER_RUN: str(max(round(of_run / rows), 1)),
    }


def _parts(task: EvalTask, settings: RunSettings) -> int:
    """Into how many slices a pass through the task is cut."""
    size, evaluation = float(settings.selector.slice_rows), settings.eval
    if task.metric not in ROW_METRICS and task.kind == "classification":
        # Macro-F1 is biased by about 0.05 over the rows of a label, averaged over the labels.
        counts = Counter(row.output.strip() for row in task.rows).values()
        size *= len(task.rows) / harmonic_mean(counts)
    elif task.metric not in ROW_METRICS:
        size = max(size, evaluation.dev_rows)  # nothing is known of a user's metric
    parts = math.ceil(len(task.rows) / min(size, evaluation.given_dev_rows or math.inf) - 1e-9)
    # The rows of one data set's only slice would be each other's demonstrations.
    has_twins = settings.suite.name == "single" and any(row.unit for row in task.rows)
    return max(parts, 2) if has_twins else parts


def _grouped(task: EvalTask) -> Groups:
    groups: dict[str, list[Example]] = defaultdict(list)
    for row in task.rows:
        groups[group_of(task.name, row)].append(row)
    return dict(groups)
