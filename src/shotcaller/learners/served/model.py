"""A served model at work on episodes: from the cache where it can, and else side by side."""

import logging
from collections import Counter
from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from statistics import fmean
from threading import Lock
from typing import TYPE_CHECKING, Any

from shotcaller.data.episodes import Episode
from shotcaller.data.findings import Finding
from shotcaller.data.records import EvalTask
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.base import Fitted, RowCounter, uncounted
from shotcaller.learners.served.cache import Cache
from shotcaller.learners.served.endpoint import Endpoint
from shotcaller.learners.served.questions import (
    Question,
    guessed_prompt_tokens,
    guessed_tokens,
    questions_of,
)
from shotcaller.learners.served.replies import Reply
from shotcaller.learners.settings import LearnerSettings
from shotcaller.scoring.records import Miss, Prediction, Usage

if TYPE_CHECKING:
    from shotcaller.learners.served.connection import Connection

log = logging.getLogger(__name__)

_MISSES: Mapping[Miss, str] = {
    "unmatched": "matched no label that was offered",
    "empty": "had no text",
    "cut_off": "ran out of tokens",
    "refused": "declined to answer",
}
_SILENT_REPLIES = 8  # if so many at the start have no text, the rest are not paid for


class ServedModel(Fitted):
    """It connects only once it needs an answer that the cache lacks."""

    length_limit = "the server's context: give it a longer one, and set a new model.revision"

    def __init__(
        self, endpoint: Endpoint, settings: LearnerSettings, arguments: Mapping[str, Any]
    ) -> None:
        self._endpoint, self._settings, self._arguments = endpoint, settings, arguments
        self._cache = Cache(digest(asdict(endpoint), arguments))
        self._one_call, self._warned = Lock(), set[str]()
        self.facts = {"device": endpoint.host}

    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        questions = list(questions_of(episodes, self._settings))
        keys = [question.digest for question in questions]
        rows_of, distinct = Counter(keys), dict(zip(keys, questions, strict=True))
        with self._one_call, counter(len(keys)) as advance:
            replies = {key: found for key in distinct if (found := self._cache.get(key, Reply))}
            advance(sum(rows_of[key] for key in replies))
            self._refuse_silence(replies.values())
            lacking = {key: question for key, question in distinct.items() if key not in replies}
            paid: dict[str, list[Reply]] = {}
            with closing(self._ask(lacking)) as arriving:
                for key, its in arriving:
                    replies[key], paid[key] = its[0], its
                    advance(rows_of[key])
                    self._refuse_silence(replies.values())
        if any(replies[key].k < len(question.demos) for key, question in distinct.items()):
            self._warn(
                "overflow",
                "some prompts overflow the server's context, and got fewer demonstrations. "
                "Lower prompt.k, or give it a longer context and set a new model.revision.",
            )
        asked = zip(keys, questions, strict=True)
        predicted = [
            [
                self._prediction(episode, row, question, replies[key], paid.pop(key, []))
                for row, (key, question) in zip(episode.rows, asked, strict=False)
            ]
            for episode in episodes
        ]
        if said := describe_misses([one for predictions in predicted for one in predictions]):
            # Of a candidate's many slices, the first speaks for all.
            self._warn("misses" if episodes[0].task.name else said, said)
        return predicted

    def reused(self, prediction: Prediction) -> Prediction:
        return replace(prediction, usage=self._usage(prediction.usage or Usage(), []))

    def findings(self, task: EvalTask, predictions: Sequence[Prediction]) -> list[Finding]:
        found = super().findings(task, predictions)
        if said := describe_misses(predictions):
            found.append(Finding(task.name, "misses", said + _advice(predictions)))
        return found

    def expected_usage(self, episodes: Sequence[Episode]) -> Usage | None:
        """What `predict` would take, without a request. Thoughts cannot be foreseen."""
        parts, seen = [], set()
        for question in questions_of(episodes, self._settings):
            cached = self._cache.get(key := question.digest, Reply)
            reply = cached or _guessed_reply(question)
            parts.append(self._usage(reply, [] if cached or key in seen else [reply]))
            seen.add(key)
        return Usage.total(parts)

    @cached_property
    def _connection(self) -> "Connection":
        # The client takes a second to import.
        from shotcaller.learners.served.connection import Connection  # noqa: PLC0415

        return Connection(self._endpoint, self._settings.model.api_key_env)

    def _ask(
        self, questions: Mapping[str, Question]
    ) -> Generator[tuple[str, list[Reply]], None, None]:
        """Each key with its reply, and the first with the probes too. One error stops them all."""
        if not questions:
            return
        from shotcaller.learners.served.server import Server  # noqa: PLC0415

        self._cache.require_writable()
        stopped, errors = self._connection.stopped, []
        stopped.clear()
        server = Server(self._endpoint, self._connection, self._arguments, self._cache)

        def ask(key: str) -> Reply | None:
            try:
                self._cache.put(key, reply := server.ask(questions[key]))
            except Exception as error:
                errors.append(error)
                stopped.set()
                return None
            return reply

        with ThreadPoolExecutor(self._settings.model.concurrency) as pool:
            try:
                for key, reply in zip(questions, pool.map(ask, questions), strict=True):
                    if reply is None:
                        raise errors[0]
                    yield key, [reply, *server.probes]
                    server.probes.clear()
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)

    def _prediction(
        self, episode: Episode, row: int, question: Question, reply: Reply, paid: list[Reply]
    ) -> Prediction:
        answer, miss = reply.answer_to(question)
        if answer and (options := episode.task.rows[row].options):
            answer = options[[w.strip() for w in question.wording.words(options)].index(answer)]
        return Prediction(
            *(episode.task.name, episode.demo_seed, row, answer),
            k=reply.k,
            cut_input=reply.cut,
            usage=self._usage(reply, paid),
            reply=reply.text,
            miss=miss,
        )

    def _usage(self, used: Reply | Usage, paid: Sequence[Reply]) -> Usage:
        cost, tokens = self._settings.model.cost, (used.input_tokens, used.output_tokens)
        new = sum(one.input_tokens for one in paid), sum(one.output_tokens for one in paid)
        return Usage(*tokens, cost(*tokens), cost(*new), requests=int(bool(paid)))

    def _refuse_silence(self, replies: Collection[Reply]) -> None:
        """A score of 0 would say that the model is bad at the task, which it has not tried."""
        if len(replies) >= _SILENT_REPLIES and not any(
            reply.text or reply.ending == "refused" for reply in replies
        ):
            is_cut = any(reply.ending == "cut_off" for reply in replies)
            raise ShotcallerError(
                f"none of {len(replies)} replies of {self._endpoint.name} has any text"
                + (
                    ", as its thoughts took all the room: raise model.arguments.thinking_tokens"
                    if is_cut
                    else ": check the server's chat template, and then set a new model.revision"
                )
            )

    def _warn(self, about: str, sentence: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            log.warning("%s: %s", self._endpoint.name, sentence)


def describe_misses(predictions: Sequence[Prediction]) -> str | None:
    """A sentence on the replies that gave no answer, if there are any."""
    if not (counts := Counter(one.miss for one in predictions if one.miss)):
        return None
    causes = ", ".join(f"{counts[miss]:,} {how}" for miss, how in _MISSES.items() if miss in counts)
    share = f"{counts.total():,} of {len(predictions):,} replies"
    result = "count as wrong" if predictions[0].task else "their predictions are empty"
    return f"{share} gave no answer, and {result}: {causes}."


def _advice(predictions: Sequence[Prediction]) -> str:
    example = next((f" One is {p.reply[:60]!r}." for p in predictions if p.miss and p.reply), "")
    cut = [one for one in predictions if one.miss == "cut_off"]
    if any(not one.reply for one in cut):
        return f"{example} Raise model.arguments.thinking_tokens."
    return example + " Raise eval.max_new_tokens." * any(not one.options for one in cut)


def _guessed_reply(question: Question) -> Reply:
    like = question.options or [demo.output for demo in question.demos]
    written = round(fmean(map(guessed_tokens, like))) + 1 if like else question.room
    return Reply("", "whole", guessed_prompt_tokens(question.messages()), written)
