"""Whole prompts through a causal model: slow, and right for every architecture."""

from collections.abc import Callable, Sequence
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


class PlainScorer:
    """Scores batches of about `token_budget` tokens, padded on the right, where no token looks."""

    def __init__(self, model: PreTrainedModel, token_budget: int, uses_cache: bool = True) -> None:
        self._model, self.token_budget, self._uses_cache = model, token_budget, uses_cache

    def losses(self, prefix: Tokens, requests: Sequence[TokenRequest]) -> list[float]:
        # Options that differ only in their last token need the same pass.
        readers: dict[Tokens, list[TokenRequest]] = {}
        for request in sorted(set(requests)):
            tokens = prefix[: request.shared] + request.context + request.target[:-1]
            readers.setdefault(tokens, []).append(request)
        losses = TargetLosses()
        for batch in batches(readers, len, self.token_budget):
            scored = [(row, each) for row, tokens in enumerate(batch) for each in readers[tokens]]
            places = [
                (row, position)
                for row, request in scored
                for position in range(len(batch[row]) - len(request.target), len(batch[row]))
            ]
            inputs, _ = padded(batch, self._model.device)
            logits = logits_at(self._model, places, input_ids=inputs, use_cache=False)
            losses.add([request for _, request in scored], logits)
        return losses.means(requests)

    def generate(
        self, prefix: Tokens, requests: Sequence[TokenRequest], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        """One row at a time, because not every architecture can skip padding on the left."""
        answers = []
        for shared, context, _ in requests:
            answer: Tokens = ()
            cache: dict[str, Any] = {}
            while not answer or not is_done(answer):
                unread = answer[-1:] if cache else prefix[:shared] + context + answer
                logits, cache = self.next_logits(unread, cache)
                answer += tuple(greedy(logits))
            answers.append(answer)
        return answers

    def next_logits(self, tokens: Tokens, cache: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        """The logits after `tokens`, and the arguments, if any, that continue from there."""
        head = self._model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, args: (args[0][:, -1:],)):
            inputs = to_device([tokens], self._model.device)
            output = self._model(input_ids=inputs, use_cache=self._uses_cache, **cache)
        names = [name for name in _CACHE_NAMES if self._uses_cache and name in output]
        return output.logits[0].float(), {name: output[name] for name in names[:1]}
