"""One forward pass for each request: slow, and right for every causal model."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from shotcaller.models.forward import logits_of
from shotcaller.prompts import Request, Tokens


class PlainScorer:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model

    def losses(self, prefix: Tokens, requests: Sequence[Request]) -> list[float]:
        losses = {request: self._loss(prefix, request) for request in set(requests)}
        return [losses[request] for request in requests]

    def generate(
        self, prefix: Tokens, requests: Sequence[Request], is_done: Callable[[Tokens], bool]
    ) -> list[Tokens]:
        answers = []
        for shared, context, _ in requests:
            answer: Tokens = ()
            while not answer or not is_done(answer):
                logits = self._last_logits(prefix[:shared] + context + answer, 1)
                answer += tuple(greedy(logits))
            answers.append(answer)
        return answers

    def _loss(self, prefix: Tokens, request: Request) -> float:
        shared, context, target = request
        logits = self._last_logits(prefix[:shared] + context + target[:-1], len(target))
        return cross_entropy(logits, torch.tensor(target, device=logits.device)).item()

    def _last_logits(self, tokens: Tokens, count: int) -> Tensor:
        input_ids = torch.tensor([tokens], device=self._model.device)
        return logits_of(
            self._model, lambda hidden: hidden[0, -count:], input_ids=input_ids, use_cache=False
        )


def greedy(logits: Tensor) -> list[int]:
    """The likeliest token of each row."""
    best = logits.max(dim=-1)
    if not best.values.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    return best.indices.tolist()
