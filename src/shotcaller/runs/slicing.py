"""Slices: small Dev episodes, which are the same for every candidate and in every process.

Each is drawn afresh from the Dev rows, so a long race on few rows meets each of them many times.
A slice pays for its demonstrations once, and at the default 16 of each they are half of its work.
Fewer rows would mostly repeat that cost, and more would be spent on candidates that soon drop out.
"""

from collections.abc import Sequence
from statistics import fmean

from shotcaller.data.episodes import Episode, drawn_episodes
from shotcaller.data.records import EvalTask
from shotcaller.hashing import digest
from shotcaller.runs.plan import Plan
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.metrics import ROW_METRICS
from shotcaller.store import schema

_DRAW_SEEDS = 2**32  # every `split_seed` is lower, so no slice repeats the episode of a run


def slice_rows(settings: RunSettings) -> int:
    """The rows that a slice takes of each task."""
    return min(settings.selector.slice_rows, settings.eval.dev_rows)


def slice_seed(settings: RunSettings, number: int) -> int:
    """What draws a slice's tasks, demonstrations and rows, as `split_seed` does a run's."""
    return (settings.split_seed + 1) * _DRAW_SEEDS + number


def slice_episodes(plan: Plan, tasks: Sequence[EvalTask], seed: int) -> list[Episode]:
    """One slice, from the Dev tasks of its seed."""
    k, balanced = plan.learner.demonstrations
    return drawn_episodes(tasks, k, slice_rows(plan.settings), seed, balanced=balanced)


def slicing(plan: Plan) -> str:
    """A hash that is equal where slices of the same number can be compared."""
    settings = plan.settings
    return digest(plan.dev_suite, plan.dev_rules, slice_rows(settings), settings.split_seed)


def slice_tags(plan: Plan) -> dict[str, str]:
    """What the MLflow run that holds a candidate's slices is found and described by."""
    settings, tasks = plan.settings, plan.suite.all_dev
    rows = slice_rows(settings)
    per_run = fmean(
        min(settings.eval.dev_rows, len(t.rows)) / min(rows, len(t.rows)) for t in tasks
    )
    biased = sorted({task.metric for task in tasks} - ROW_METRICS.keys())
    return {
        **{key: value for key, value in plan.tags.items() if key != schema.CHECKPOINT},
        schema.SLICING: slicing(plan),
        schema.SLICE_ROWS: str(rows),
        schema.SLICES_PER_RUN: str(round(per_run)),
        **({schema.BIASED_METRICS: ", ".join(biased)} if biased else {}),
    }
