"""`selector.reduce`: a metric that was logged at several steps, as one score for each run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from shotcaller.store.client import explained
from shotcaller.store.records import LoggedRun, is_finite
from shotcaller.store.scores import LoggedScores
from shotcaller.store.store import Store

# Each history is a request of its own, and a caveat is not worth thousands.
_MOST_COMPARED = 400


def at_best_step(store: Store, run: LoggedRun, metric: str, maximize: bool) -> LoggedRun:
    """The run, with the metric's best finite value in place of its last."""
    if not run.is_complete or metric not in run.metrics:
        return run
    with explained(store.location):
        history = store.client.get_metric_history(run.id, metric)
    values = [point.value for point in history if is_finite(point.value)]
    best = (max if maximize else min)(values, default=run.metrics[metric])
    return replace(run, metrics={**run.metrics, metric: best})


def leaders_by_step(store: Store, last: LoggedScores, maximize: bool) -> tuple[str, str] | None:
    """Who has the best mean by the runs' last steps and by their best, if those are two."""
    metric, runs = last.metric, defaultdict[str, list[LoggedRun]](list)
    for (name, _), run in sorted(last.runs.items()):
        if run.score(metric) is not None:
            runs[name].append(run)
    if len(runs) < 2:
        return None
    depth = max(_MOST_COMPARED // len(runs), 1)

    def mean(some: Sequence[LoggedRun]) -> float:
        return (1 if maximize else -1) * fmean(run.metrics[metric] for run in some)

    def at_best(name: str) -> float:
        """The mean of all its runs, plus what a sample of them gains."""
        sample = runs[name][:depth]
        gain = mean([at_best_step(store, run, metric, maximize) for run in sample]) - mean(sample)
        return mean(runs[name]) + gain

    leaders = max(runs, key=lambda name: mean(runs[name])), max(runs, key=at_best)
    return leaders if leaders[0] != leaders[1] else None
