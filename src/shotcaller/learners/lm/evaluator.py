"""A language model at work on episodes."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

from pydantic import TypeAdapter

from shotcaller.data.episodes import Episode
from shotcaller.errors import DivergedError, ShotcallerError
from shotcaller.learners.base import Fitted, RowCounter, uncounted
from shotcaller.learners.lm.predicting import Asker, LanguageModel, Ranks
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.scoring.records import Prediction

log = logging.getLogger(__name__)


class Evaluator(Fitted):
    """A language model with the prompt that it is asked in.

    Several `ranks` share out whole episodes, so each is packed and rounded as on one device.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompt: PromptSettings,
        max_new_tokens: int,
        ranks: Ranks | None = None,
    ) -> None:
        self._model, self._prompt, self._ranks = model, prompt, ranks
        self._asker = Asker(model, prompt, max_new_tokens)
        self._max_new_tokens = max_new_tokens
        self._warned: set[str] = set()
        limit = prompt.example_limit
        key, tokens = ("example_tokens", limit) if limit else ("window", prompt.window)
        self.length_limit = f"prompt.{key}={tokens}: raise that"

    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        """For each episode, a prediction for each of its rows."""
        sizes = [len(episode.rows) for episode in episodes]
        share = self._ranks.share(sizes) if self._ranks else range(len(episodes))
        predicted = {}
        with counter(sum(sizes[i] for i in share)) as advance, self._model.fixed_weights():
            for index in share:
                predicted[index] = self._predict_episode(episodes[index])
                advance(sizes[index])
        if self._ranks:
            predicted = _from_all(self._ranks, predicted)
        for index, episode in enumerate(episodes):
            if episode.task.name:  # a caller's own inputs have no name, and no answers
                self._warn(episode, predicted[index])
        return [predicted[index] for index in range(len(episodes))]

    def _predict_episode(self, episode: Episode) -> list[Prediction]:
        where = f"task {episode.task.name}: " if episode.task.name else ""
        try:
            return self._asker.predict(episode)
        except ShotcallerError as error:
            raise ShotcallerError(f"{where}{error}") from error
        except FloatingPointError as error:
            raise DivergedError(
                f"{where}{error}, so the model has diverged or overflowed: "
                "lower optim.lr, or set model.precision=float32"
            ) from error

    def _warn(self, episode: Episode, predictions: list[Prediction]) -> None:
        prompt = self._prompt
        rows = (episode.task.rows[index] for index in episode.rows)
        answers = [row.output.strip() for row in rows if not row.options]
        encode, most = self._model.tokenizer.encode, self._max_new_tokens
        longest = max((len(encode(answer)) for answer in answers), default=0)
        concerns = {
            f"has only {len(episode.demos)} demonstrations for prompt.k={prompt.k}": (
                len(episode.demos) < prompt.k
            ),
            "has options whose loss is not finite; those cannot be chosen": (
                any(None in prediction.losses for prediction in predictions)
            ),
            f"has no options to rank by {prompt.method}, so its answers are generated directly": (
                bool(answers) and prompt.method != "direct"
            ),
            "has answers of several words, but prompt.separator=space ends an answer at one": (
                self._asker.builder.ends_at_space and any(len(text.split()) > 1 for text in answers)
            ),
            f"has answers of more than eval.max_new_tokens={most} tokens; raise it to allow them": (
                longest > most
            ),
        }
        for concern, holds in concerns.items():
            message = f"Task {episode.task.name} {concern}."
            if holds and message not in self._warned:
                self._warned.add(message)
                log.warning("%s", message)


def _from_all(ranks: Ranks, share: dict[int, list[Prediction]]) -> dict[int, list[Prediction]]:
    shares = ranks.gather({index: list(map(asdict, rows)) for index, rows in share.items()})
    together = {index: rows for share in shares for index, rows in share.items()}
    return TypeAdapter(dict[int, list[Prediction]]).validate_python(together)
