"""From tokens to a device and back, without making the host wait for it more than it must."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from shotcaller.learners.lm.prompts import TokenRequest, Tokens

T = TypeVar("T")


def to_device(values: Tensor | Sequence[Any], device: torch.device) -> Tensor:
    """A tensor as it is, or whole numbers as one. A blocking copy would wait for the GPU."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.long)
    if device.type == "cuda":  # whose driver may wait even so, unless the memory is pinned
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def padded(sequences: Sequence[Tokens], device: torch.device) -> tuple[Tensor, Tensor | None]:
    """The sequences, padded on the right, and the mask of their own tokens if any is padded."""
    longest = max(map(len, sequences))
    tokens = to_device([each + each[-1:] * (longest - len(each)) for each in sequences], device)
    if all(len(each) == longest for each in sequences):
        return tokens, None
    lengths = to_device([len(each) for each in sequences], device)
    return tokens, torch.arange(longest, device=device) < lengths[:, None]


def batches(items: Iterable[T], length: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Items of like length, longest first: as many as fit `budget` when padded, or else one."""
    batch: list[T] = []
    for item in sorted(items, key=length, reverse=True):
        if batch and (len(batch) + 1) * length(batch[0]) > budget:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def greedy(logits: Tensor) -> list[int]:
    """The likeliest token of each row."""
    best = logits.max(dim=-1)
    tokens: list[int] = best.indices.where(best.values.isfinite(), -1).tolist()
    if -1 in tokens:
        raise FloatingPointError("the model's logits are not finite")
    return tokens


class TargetLosses:
    """The log-probabilities of targets' tokens, which stay on the device until all are known."""

    def __init__(self) -> None:
        self._owners: list[TokenRequest] = []
        self._log_probs: list[Tensor] = []

    def add(
        self,
        requests: Sequence[TokenRequest],
        logits: Tensor,
        rows: Sequence[int] | None = None,
        part: slice = slice(None),
    ) -> None:
        """Takes `part` of each target. Its tokens, in turn, are predicted by `rows` of `logits`.

        It overwrites the logits, because a second tensor of their size would double the time.
        """
        tokens = [token for request in requests for token in request.target[part]]
        self._owners += [request for request in requests for _ in request.target[part]]
        places = to_device([range(len(tokens)) if rows is None else rows, tokens], logits.device)
        logits -= logits.amax(dim=-1, keepdim=True)
        chosen = logits[places[0], places[1]]
        totals = logits.mul_(1 / math.log(2)).exp2_().sum(dim=-1)  # exp2 is faster than exp
        self._log_probs.append(chosen - totals.log()[places[0]])

    def means(self, requests: Sequence[TokenRequest]) -> list[float]:
        """The mean negative log-likelihood of each request's target."""
        totals: dict[TokenRequest, float] = defaultdict(float)
        log_probs = torch.cat(self._log_probs).tolist() if self._log_probs else []
        for request, log_prob in zip(self._owners, log_probs, strict=True):
            totals[request] -= log_prob
        return [totals[request] / len(request.target) for request in requests]
