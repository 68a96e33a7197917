"""Scoring slices with models that stay loaded from one to the next."""

import time
from functools import partial

from shotcaller.data.records import EvalTask
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.slicing import slice_episodes, slice_seed
from shotcaller.scoring.tally import mean_score

_MOST_DRAWS_KEPT = 32


class SliceScorer:
    """Scores slices of any candidates that are not fitted on training rows."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._tasks: dict[tuple[int, int], tuple[EvalTask, ...]] = {}

    def score(self, plan: Plan, number: int) -> tuple[float, float]:
        """A slice's score, and the seconds that it took once the model was loaded."""
        model = plan.learner.load_for_long(partial(self._planner.weights, plan.settings))
        started, seed = time.perf_counter(), slice_seed(plan.settings, number)
        episodes = slice_episodes(plan, self._dev_tasks(plan, seed), seed)
        return mean_score(episodes, model.predict(episodes)), time.perf_counter() - started

    def _dev_tasks(self, plan: Plan, seed: int) -> tuple[EvalTask, ...]:
        """Drawn once for all candidates, since dividing a large data set anew takes a while."""
        if (key := (id(plan.suite), seed)) not in self._tasks:
            if len(self._tasks) == _MOST_DRAWS_KEPT:
                del self._tasks[next(iter(self._tasks))]
            self._tasks[key] = plan.suite.dev(seed)
        return self._tasks[key]
