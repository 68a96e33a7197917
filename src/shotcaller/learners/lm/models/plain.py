"""Prompts through a causal model that takes no packs: slower, and right for every architecture."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from shotcaller.learners.lm.models.forward import (
    TargetLosses,
    batches,
    greedy,
    logits_at,
    padded,
    to_device,
)
from shotcaller.learners.lm.prompts import TokenRequest, Tokens

# What architectures call the state that they carry from one pass to the next.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_HELD_FOR_ONE_READ = 4  # so many tokens in a row's copy of the state count as one of the budget

State = dict[str, Any]  # the arguments with which a model goes on from an earlier pass
Start = tuple[int, State, Iterable[TokenRequest]]  # with the number of tokens that it has read


class PlainScorer:
    """Scores batches of about `token_budget` tokens, padded on the right, where no token looks."""

    def __init__(self, model: PreTrainedModel, token_budget: int, uses_cache: bool = True) -> None:
        self._model, self.token_budget, self._uses_cache = model, token_budget, uses_cache

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        losses = TargetLosses()
        for known, state, group in self._starts(prefix, requests):
            # Options that differ only in their last token need the same pass.
            readers: dict[Tokens, list[TokenRequest]] = {}
            for request in group:
                tokens = prefix[known : request.shared] + request.context + request.target[:-1]
                readers.setdefault(tokens, []).append(request)
            held = known // _HELD_FOR_ONE_READ
            for batch in batches(readers, lambda row: len(row) + held, self.token_budget):  # noqa: B023
                scored = [(row, each) for row, read in enumerate(batch) for each in readers[read]]
                places = [
                    (row, position)
                    for row, request in scored
                    for position in range(len(batch[row]) - len(request.target), len(batch[row]))
                ]
                inputs, _ = padded(batch, self._model.device)
                cache = self._copies(state, len(batch))
                logits = logits_at(
                    self._model, places, input_ids=inputs, use_cache=bool(cache), **cache
                )
                losses.add([request for _, request in scored], logits)
        return losses.means(requests)

    def generate(
        self, prefix: Tokens, requests: Sequence[TokenRequest], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        """One row at a time, because not every architecture can skip padding on the left."""
        answers = {}
        for known, state, group in self._starts(prefix, requests):
            for request in group:
                answer: Tokens = ()
                prompt = prefix[known : request.shared] + request.context
                cache = self._copies(state, 1)
                while not answer or not is_done(answer):
                    unread = answer[-1:] if answer and cache else prompt + answer
                    logits, cache = self.next_logits(unread, cache)
                    answer += tuple(greedy(logits))
                answers[request] = answer
        return [answers[request] for request in requests]

    def next_logits(self, tokens: Tokens, cache: State) -> tuple[Tensor, State]:
        """The logits after `tokens`, and the arguments, if any, that continue from there."""
        head = self._model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, args: (args[0][:, -1:],)):
            inputs = to_device([tokens], self._model.device)
            output = self._model(input_ids=inputs, use_cache=self._uses_cache, **cache)
        names = [name for name in _CACHE_NAMES if self._uses_cache and name in output]
        return output.logits[0].float(), {name: output[name] for name in names[:1]}

    def _copies(self, state: State, rows: int) -> State:
        """The state for a batch of so many rows, which may change it."""
        state = deepcopy(state)
        for cache in state.values():
            cache.reorder_cache(to_device([0] * rows, self._model.device))
        return state

    def _starts(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> Iterator[Start]:
        yield 0, {}, sorted(set(requests))


class ResumingScorer(PlainScorer):
    """Reads the prefix once, and goes on from copies of the state that it leaves.

    That suits recurrent layers, such as Qwen 3.5's, which no mask can keep from a pack's rows.
    """

    def _starts(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> Iterator[Start]:
        for shared, group in groupby(sorted(set(requests)), lambda request: request.shared):
            yield shared, self.next_logits(prefix[:shared], {})[1] if shared else {}, group
