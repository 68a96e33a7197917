"""Scoring slices with models that stay loaded from one to the next."""

import time
from functools import partial

from shotcaller.runs.orders import Done
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.slicing import Slicer
from shotcaller.scoring.row_effects import scored_rows
from shotcaller.scoring.tally import as_guessed, mean_score


class SliceScorer:
    """Scores the slices of one selection's candidates that are not fitted on training rows."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._slicers: dict[int, Slicer] = {}  # by suite

    def score(self, plan: Plan, number: int, run_id: str) -> Done:
        """A slice's score and rows, and the seconds that it took once the model was loaded."""
        model = plan.learner.load_for_long(partial(self._planner.weights, plan.settings))
        if (suite := id(plan.suite)) not in self._slicers:
            self._slicers[suite] = Slicer(plan.suite, plan.settings)
        started = time.perf_counter()
        episodes = self._slicers[suite].episodes(number, *plan.learner.demonstrations)
        tasks = list(map(as_guessed, episodes, model.predict(episodes)))
        score, rows = mean_score(tasks), scored_rows(tasks)
        seconds = time.perf_counter() - started
        return Done(run_id, slice_score=score, slice_rows=rows, seconds=seconds)
