"""Asking a model for its answer to each row of an episode."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

from shotcaller.data.episodes import Episode, rows_by_demonstrations
from shotcaller.data.records import EvalTask, Example, labels_of
from shotcaller.learners.lm.prompts import (
    PromptBuilder,
    PromptSettings,
    Query,
    Tokenizer,
    TokenRequest,
    Tokens,
)
from shotcaller.learners.lm.prompts.records import Demonstrations
from shotcaller.scoring.answers import answer_end
from shotcaller.scoring.records import Prediction


class LanguageModel(Protocol):
    """A model that answers requests which begin with some part of one prefix."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        """The mean negative log-likelihood of each request's target."""

    def generate(
        self, prefix: Tokens, requests: Sequence[TokenRequest], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        """The greedy continuation of each request's context."""

    def fixed_weights(self) -> AbstractContextManager[None]:
        """A block in which the weights do not change, so the model may prepare them once."""


class Ranks(Protocol):
    """The processes that share a run. All of them make the same calls in the same order."""

    def share(self, costs: Sequence[int]) -> list[int]:
        """The indices of the jobs that this process does."""

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, which must be fit for JSON."""


log = logging.getLogger(__name__)

# A row's prediction, its options' losses, and the query that they came from.
_Answer = tuple[str, Sequence[float], Query]


class Asker:
    """Ranks the options of the rows that have some, and generates an answer to the others."""

    def __init__(self, model: LanguageModel, prompt: PromptSettings, max_new_tokens: int) -> None:
        self._model = model
        self._max_new_tokens = max_new_tokens
        self.builder = PromptBuilder(model.tokenizer, prompt)
        chat = self.builder.chat
        self._stops = {model.tokenizer.end, *(chat.stops if chat else ())}
        self._tasks_with_twins: set[str] = set()

    def predict(self, episode: Episode) -> list[Prediction]:
        """A prediction for each row of the episode, under the task's own labels."""
        task, predictions = episode.task, []
        for builder, demos, queries in self._queries(episode):
            rows, asked = [task.rows[index] for index in queries], list(queries.values())
            answer = self._rank if rows[0].options else self._generate
            answers = answer(task, builder, demos, rows, asked)
            for index, row, (text, losses, query) in zip(queries, rows, answers, strict=True):
                predictions.append(
                    Prediction(
                        task=task.name,
                        demo_seed=episode.demo_seed,
                        row=index,
                        prediction=text,
                        losses=tuple(loss if math.isfinite(loss) else None for loss in losses),
                        answers=row.answers,
                        k=query.k,
                        cut_input=query.cut_input,
                        cut_left=query.cut_left,
                        probabilities=_shares(losses),
                    )
                )
        return sorted(predictions, key=lambda prediction: prediction.row)

    def _queries(
        self, episode: Episode
    ) -> Iterator[tuple[PromptBuilder, Demonstrations, dict[int, Query]]]:
        """For each prefix, the queries of the rows that follow it.

        Under `balanced=cover`, a row whose window would drop a label gets another order.
        """
        task, most = episode.task, self._max_new_tokens
        for examples, has_options, indices in _rows_by_prefix(episode):
            worded = self.builder.for_task if has_options else self.builder.for_generation
            builder = worded(task.name)
            prompt, needed = builder.settings, 0
            if prompt.balanced == "cover" and (builder.chat or prompt.overflow == "drop_demos"):
                needed = max(_first_of_each_label(examples), default=-1) + 1
            if prompt.retrieves:  # so the episode has one row
                ask = partial(builder.ask, row=task.rows[indices[0]], answer_tokens=most)
                examples = builder.that_fit(examples, ask)
            while indices:
                demos = builder.demonstrations(examples)
                asked = {i: builder.ask(demos, task.rows[i], most) for i in indices}
                if served := {i: query for i, query in asked.items() if query.k >= needed}:
                    yield builder, demos, served
                if indices := [i for i in indices if i not in served]:
                    examples, needed = _shortest_first(examples), 0

    def _rank(
        self,
        task: EvalTask,
        builder: PromptBuilder,
        demos: Demonstrations,
        rows: Sequence[Example],
        queries: Sequence[Query],
    ) -> Iterator[_Answer]:
        is_pmi = builder.settings.method == "pmi"
        blanks = [
            builder.blank_query(demos, row.options, query.k).requests if is_pmi else ()
            for row, query in zip(rows, queries, strict=True)
        ]
        requests = [request for query in queries for request in query.requests]
        requests += [request for blank in blanks for request in blank]
        loss_of = dict(zip(requests, self._model.losses(demos.tokens, requests), strict=True))
        for row, query, blank in zip(rows, queries, blanks, strict=True):
            self._warn_of_twins(task, row, query)
            losses = [loss_of[request] for request in query.requests]
            for option, request in enumerate(blank):
                losses[option] -= loss_of[request]
            yield row.options[_lowest(losses)], losses, query

    def _warn_of_twins(self, task: EvalTask, row: Example, query: Query) -> None:
        """A tokenizer that lacks some characters, as T5's does, can make two options one."""
        has_twins = len(set(query.requests)) < len(set(row.options))
        if has_twins and task.name not in self._tasks_with_twins:
            self._tasks_with_twins.add(task.name)
            log.warning(
                "Some of the options %.100r have the same tokens for this model, so the first "
                "of them always wins. Give them other words with prompt.labels.",
                list(row.options),
            )

    def _generate(
        self,
        task: EvalTask,
        builder: PromptBuilder,
        demos: Demonstrations,
        rows: Sequence[Example],
        queries: Sequence[Query],
    ) -> Iterator[_Answer]:
        end = task.answer_end or answer_end(task)
        requests = [query.requests[0] for query in queries]
        generated = self._model.generate(
            demos.tokens, requests, lambda new: self._read(new, end)[1]
        )
        for tokens, query in zip(generated, queries, strict=True):
            yield self._read(tokens, end)[0], (), query

    def _read(self, tokens: Tokens, end: str) -> tuple[str, bool]:
        """The answer in some generated tokens, and whether it has ended."""
        ended = tokens[-1] in self._stops
        text = self._model.tokenizer.decode(tokens[:-1] if ended else tokens)
        # A line break that opens the assistant's turn does not end it.
        text, stop, _ = (text.lstrip() if self.builder.chat else text).partition(end)
        if self.builder.ends_at_space:
            text, space, _ = text.lstrip(" ").partition(" ")
            stop += space
        return text.strip(), ended or bool(stop) or len(tokens) >= self._max_new_tokens


def _rows_by_prefix(episode: Episode) -> Iterator[tuple[Sequence[Example], bool, list[int]]]:
    """Rows that can share a prefix, and whether they have options."""
    for part in rows_by_demonstrations(episode):
        groups = defaultdict(list)
        for index in part.rows:
            groups[bool(episode.task.rows[index].options)].append(index)
        yield from ((part.demos, has_options, rows) for has_options, rows in groups.items())


def _first_of_each_label(examples: Sequence[Example]) -> list[int]:
    """Their places. Examples that share no labels count as having one."""
    has_labels = bool(labels_of(examples))
    labels = [row.output.strip() if has_labels else "" for row in examples]
    return [labels.index(label) for label in dict.fromkeys(labels)]


def _shortest_first(examples: Sequence[Example]) -> list[Example]:
    """The shortest of each label, and then the others from short to long."""
    rising = sorted(examples, key=lambda row: len(row.input))
    firsts = _first_of_each_label(rising)
    return [rising[at] for at in sorted(range(len(rising)), key=lambda at: at not in firsts)]


def _lowest(losses: Sequence[float]) -> int:
    """The first option with the lowest loss, of those that are finite."""
    finite = [option for option, loss in enumerate(losses) if math.isfinite(loss)]
    if not finite:
        raise FloatingPointError("no option of a row has a finite loss")
    return min(finite, key=losses.__getitem__)


def _shares(losses: Sequence[float]) -> tuple[float, ...]:
    """The softmax of the negative losses, in which one that is not finite has no share."""
    lowest = min(filter(math.isfinite, losses), default=0.0)
    weights = [math.exp(lowest - loss) if math.isfinite(loss) else 0.0 for loss in losses]
    total = sum(weights)
    return tuple(weight / total for weight in weights)
