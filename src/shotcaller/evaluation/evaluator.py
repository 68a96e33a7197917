"""Scoring episodes, each task by its own metric."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import groupby

from shotcaller.errors import DivergedError, ShotcallerError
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
        started, predicted = time.perf_counter(), []
        for episode in episodes:
            predicted.append(self.predict(episode))
            advance(len(episode.rows))
        return self.tally(episodes, predicted, started)

    def predict(self, episode: Episode) -> list[Prediction]:
        try:
            return self._predictor.predict(episode)
        except ShotcallerError as error:
            raise ShotcallerError(f"task {episode.task.name}: {error}") from error
        except FloatingPointError as error:
            raise DivergedError(
                f"task {episode.task.name}: {error}, so the model has diverged or overflowed: "
                "lower optim.lr, or set model.precision=float32"
            ) from error

    def tally(
        self, episodes: Sequence[Episode], predicted: Sequence[list[Prediction]], started: float
    ) -> SplitResult:
        """Score episodes, of which those of one task stand together and share their rows."""
        by_task = groupby(zip(episodes, predicted, strict=True), lambda pair: pair[0].task.name)
        tasks = {name: self._score_task(list(pairs)) for name, pairs in by_task}
        return SplitResult(tasks, time.perf_counter() - started)

    def _score_task(self, episodes: list[tuple[Episode, list[Prediction]]]) -> TaskResult:
        first, _ = episodes[0]
        task = first.task
        rows = [task.rows[index] for index in first.rows]
        scores, predictions = {}, []
        for episode, predicted in episodes:
            guesses = [row.prediction for row in predicted]
            answers = [row.answers for row in predicted]
            scores[episode.demo_seed] = metrics.score(task.metric, guesses, answers)
            predictions += predicted
        self._warn(first, rows, predictions)
        return TaskResult(
            metric=task.metric,
            scores=scores,
            chance=baselines.chance(task.metric, rows),
            majority=baselines.majority(task.kind, task.metric, rows),
            predictions=predictions,
        )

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
