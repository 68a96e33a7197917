"""Scoring slices with models that stay loaded from one to the next."""

import time
from functools import partial

from shotcaller.runs.footprint import footprint_tags, token_tags
from shotcaller.runs.orders import Done
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.slicing import Slicer
from shotcaller.scoring.records import Usage
from shotcaller.scoring.row_effects import scored_rows
from shotcaller.scoring.tally import as_guessed, mean_score


class SliceScorer:
    """Scores the slices of one selection's candidates that are not fitted on training rows."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._slicers: dict[int, Slicer] = {}  # by suite

    def score(self, plan: Plan, number: int, run_id: str, is_timed: bool = False) -> Done:
        """A slice's score and rows, and the seconds that it took once the model was loaded."""
        model = plan.learner.load_for_long(partial(self._planner.weights, plan.settings))
        if (suite := id(plan.suite)) not in self._slicers:
            self._slicers[suite] = Slicer(plan.suite, plan.settings)
        started = time.perf_counter()
        episodes = self._slicers[suite].episodes(number, *plan.learner.demonstrations)
        predicted = model.predict(episodes)
        tasks = list(map(as_guessed, episodes, predicted))
        score, rows = mean_score(tasks), scored_rows(tasks)
        seconds = time.perf_counter() - started
        answers = [one for predictions in predicted for one in predictions]
        tags, usage = token_tags(answers), Usage.total(one.usage for one in answers) or Usage()
        if is_timed:
            with self._planner.weights(plan.settings) as start:
                tags |= footprint_tags(plan.learner, model, episodes[0], (None, start))
        return Done(
            run_id,
            spent=usage.spent or 0,
            slice_score=score,
            slice_rows=rows,
            seconds=seconds,
            tags=tags,
        )
