"""Scoring slices with models that stay loaded from one to the next."""

import gc
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from shotcaller.data.records import EvalTask
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.neural.devices import has_room_for
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.scoring import announce
from shotcaller.runs.slicing import slice_episodes, slice_seed
from shotcaller.scoring.tally import mean_score

# Stored weights may double as float32, and double again when they are laid out for a CPU.
_MEMORY_PER_STORED_BYTE = 4
_MOST_DRAWS_KEPT = 32


@dataclass
class _Loaded:
    model: LoadedModel
    prepared: ExitStack = field(default_factory=ExitStack)
    evaluators: dict[str, Evaluator] = field(default_factory=dict)  # by recipe


class SliceScorer:
    """Scores slices of any untuned candidates. Those of one model share its weights."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._loaded: dict[object, _Loaded] = {}  # the one used last is last
        self._tasks: dict[tuple[int, int], tuple[EvalTask, ...]] = {}

    def score(self, plan: Plan, number: int) -> tuple[float, float]:
        """A slice's score, and the seconds that it took once the model was loaded."""
        evaluator = self._evaluator(plan)
        started, seed = time.perf_counter(), slice_seed(plan.settings, number)
        episodes = slice_episodes(plan.settings, self._dev_tasks(plan, seed), seed)
        return mean_score(episodes, evaluator.predict(episodes)), time.perf_counter() - started

    def _dev_tasks(self, plan: Plan, seed: int) -> tuple[EvalTask, ...]:
        """Drawn once for all candidates, since dividing a large data set anew takes a while."""
        if (key := (id(plan.suite), seed)) not in self._tasks:
            if len(self._tasks) == _MOST_DRAWS_KEPT:
                del self._tasks[next(iter(self._tasks))]
            self._tasks[key] = plan.suite.dev(seed)
        return self._tasks[key]

    def _evaluator(self, plan: Plan) -> Evaluator:
        settings = plan.settings
        key = plan.weights, replace(settings.model, name="any"), settings.prompt.window
        self._loaded[key] = loaded = self._loaded.pop(key, None) or self._load(plan)
        if plan.recipe not in loaded.evaluators:
            evaluator = Evaluator(loaded.model, settings.prompt, settings.eval.max_new_tokens)
            loaded.evaluators[plan.recipe] = evaluator
        return loaded.evaluators[plan.recipe]

    def _load(self, plan: Plan) -> _Loaded:
        settings = plan.settings
        with self._planner.weights(settings) as folder:
            needed = _MEMORY_PER_STORED_BYTE * _stored_bytes(folder)
            while self._loaded and not has_room_for(needed, settings.model.device):
                # Models take turns, so the one used last is the one needed last.
                self._loaded.popitem()[1].prepared.close()
                gc.collect()
            loaded = _Loaded(load_model(folder, settings.model, settings.prompt.window))
        announce(loaded.model)
        loaded.prepared.enter_context(loaded.model.fixed_weights())
        return loaded


def _stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))
