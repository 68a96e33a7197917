"""Scoring episodes, each task by its own metric."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import groupby

from shotcaller.errors import ShotcallerError
from shotcaller.evaluation.episodes import Episode
from shotcaller.evaluation.predicting import LanguageModel, Predictor
from shotcaller.prompts import PromptSettings
from shotcaller.results import baselines, metrics
from shotcaller.results.records import Prediction, SplitResult, TaskResult
from shotcaller.tasks.records import Example

log = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, model: LanguageModel, prompt: PromptSettings, max_new_tokens: int) -> None:
        self._predictor = Predictor(model, prompt, max_new_tokens)
        self._prompt = prompt
        self._warned: set[str] = set()

    def score(
        self, episodes: Sequence[Episode], advance: Callable[[int], None] = lambda rows: None
    ) -> SplitResult:
        """Score episodes, of which those of one task stand together and share their rows."""
        started, tasks = time.perf_counter(), {}
        for name, group in groupby(episodes, key=lambda episode: episode.task.name):
            tasks[name] = self._score_task(list(group), advance)
        return SplitResult(tasks, time.perf_counter() - started)

    def _score_task(self, episodes: list[Episode], advance: Callable[[int], None]) -> TaskResult:
        task = episodes[0].task
        rows = [task.rows[index] for index in episodes[0].rows]
        scores, predictions = {}, []
        for episode in episodes:
            predicted = self._predict(episode)
            guesses = [row.prediction for row in predicted]
            answers = [row.answers for row in predicted]
            scores[episode.demo_seed] = metrics.score(task.metric, guesses, answers)
            predictions += predicted
            advance(len(predicted))
        self._warn(episodes[0], rows, predictions)
        return TaskResult(
            metric=task.metric,
            scores=scores,
            chance=baselines.chance(task.metric, rows),
            majority=baselines.majority(task.kind, task.metric, rows),
            predictions=predictions,
        )

    def _predict(self, episode: Episode) -> list[Prediction]:
        try:
            return self._predictor.predict(episode)
        except ShotcallerError as error:
            raise ShotcallerError(f"task {episode.task.name}: {error}") from error
        except FloatingPointError as error:
            raise ShotcallerError(
                f"task {episode.task.name}: {error}, so the model has diverged or overflowed: "
                "lower optim.lr, or set model.precision=float32"
            ) from error

    def _warn(self, episode: Episode, rows: list[Example], predictions: list[Prediction]) -> None:
        prompt = self._prompt
        open_rows = [row for row in rows if not row.options]
        concerns = {
            f"has only {len(episode.demos)} demonstrations for prompt.k={prompt.k}": (
                len(episode.demos) < prompt.k
            ),
            "has options whose loss is not finite; those cannot be chosen": (
                any(None in prediction.losses for prediction in predictions)
            ),
            f"has no options to rank by {prompt.method}, so its answers are generated directly": (
                bool(open_rows) and prompt.method != "direct"
            ),
            "has answers of several words, but prompt.separator=space ends an answer at one": (
                prompt.separator == "space" and any(" " in r.output.strip() for r in open_rows)
            ),
        }
        for concern, holds in concerns.items():
            message = f"Task {episode.task.name} {concern}."
            if holds and message not in self._warned:
                self._warned.add(message)
                log.warning("%s", message)
