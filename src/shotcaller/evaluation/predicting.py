"""Asking a model for its answer to each row of an episode."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shotcaller.evaluation.episodes import Episode
from shotcaller.evaluation.protocols import LanguageModel
from shotcaller.prompts import PromptBuilder, PromptSettings, Query, Request, Tokens
from shotcaller.prompts.records import Demonstrations
from shotcaller.results.answers import answer_end
from shotcaller.results.records import Prediction
from shotcaller.tasks.questions import question
from shotcaller.tasks.records import Example

_BLANK_INPUT = "N/A"

# A row's prediction, its options' losses, and the query that they came from.
_Answer = tuple[str, Sequence[float], Query]


class Predictor:
    def __init__(self, model: LanguageModel, prompt: PromptSettings, max_new_tokens: int) -> None:
        self._model = model
        self._prompt = prompt
        self._max_new_tokens = max_new_tokens
        self._ranking = PromptBuilder(model.tokenizer, prompt)
        # Channel and PMI rank options, so a row without any is answered directly.
        self._generating = PromptBuilder(model.tokenizer, replace(prompt, method="direct"))

    def predict(self, episode: Episode) -> list[Prediction]:
        task, predictions = episode.task, []
        for demos, has_options, indices in _rows_by_prefix(episode):
            rows = [task.rows[index] for index in indices]
            if has_options:
                answers = self._rank(demos, rows)
            else:
                answers = self._generate(demos, rows, answer_end(task))
            for index, row, (text, losses, query) in zip(indices, rows, answers, strict=True):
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
                    )
                )
        return sorted(predictions, key=lambda prediction: prediction.row)

    def _rank(self, examples: Sequence[Example], rows: Sequence[Example]) -> Iterator[_Answer]:
        demos = self._ranking.demonstrations(examples)
        queries = [self._ranking.query(demos, row.input, row.options) for row in rows]
        blanks = [self._blank(demos, row, query) for row, query in zip(rows, queries, strict=True)]
        requests = [request for query in queries for request in query.requests]
        requests += [request for blank in blanks for request in blank]
        loss_of = dict(zip(requests, self._model.losses(demos.tokens, requests), strict=True))
        for row, query, blank in zip(rows, queries, blanks, strict=True):
            losses = [loss_of[request] for request in query.requests]
            for option, request in enumerate(blank):
                losses[option] -= loss_of[request]
            yield row.options[_lowest(losses)], losses, query

    def _blank(self, demos: Demonstrations, row: Example, query: Query) -> Sequence[Request]:
        """PMI's correction: the same options after the same demonstrations, without the input."""
        if self._prompt.method != "pmi":
            return ()
        max_k = query.k if self._prompt.overflow == "drop_demos" else None
        return self._ranking.query(demos, _BLANK_INPUT, row.options, max_k).requests

    def _generate(
        self, examples: Sequence[Example], rows: Sequence[Example], end: str
    ) -> Iterator[_Answer]:
        demos = self._generating.demonstrations(examples)
        queries = [self._generating.open_query(demos, r.input, self._max_new_tokens) for r in rows]
        requests = [query.requests[0] for query in queries]
        generated = self._model.generate(
            demos.tokens, requests, lambda new: self._read(new, end)[1]
        )
        for tokens, query in zip(generated, queries, strict=True):
            yield self._read(tokens, end)[0], (), query

    def _read(self, tokens: Tokens, end: str) -> tuple[str, bool]:
        """The answer in some generated tokens, and whether it has ended."""
        tokenizer = self._model.tokenizer
        ended = tokens[-1] == tokenizer.end
        text, stop, _ = tokenizer.decode(tokens[:-1] if ended else tokens).partition(end)
        if self._prompt.separator == "space":
            text, space, _ = text.lstrip(" ").partition(" ")
            stop += space
        return text.strip(), ended or bool(stop) or len(tokens) >= self._max_new_tokens


def _rows_by_prefix(episode: Episode) -> Iterator[tuple[Sequence[Example], bool, list[int]]]:
    """Rows that can share a prefix. A row never sees itself among its demonstrations."""
    shown = {question(demo) for demo in episode.demos}
    groups = defaultdict(list)
    for index in episode.rows:
        row = episode.task.rows[index]
        twin = question(row) if question(row) in shown else None
        groups[twin, bool(row.options)].append(index)
    for (twin, has_options), indices in groups.items():
        yield [demo for demo in episode.demos if question(demo) != twin], has_options, indices


def _lowest(losses: Sequence[float]) -> int:
    """The first option with the lowest loss, of those that are finite."""
    finite = [option for option, loss in enumerate(losses) if math.isfinite(loss)]
    if not finite:
        raise FloatingPointError("no option of a row has a finite loss")
    return min(finite, key=losses.__getitem__)
