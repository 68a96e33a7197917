"""The steps of a forward pass, which skip work that nobody reads and keep the host from waiting."""

import functools
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicLayer

from shotcaller.learners.lm.prompts import TokenRequest, Tokens

T = TypeVar("T")
_POSITION_WISE = ("attn.c_proj", "attention.dense", "self_attn.o_proj", "mlp")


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


def logits_of(model: PreTrainedModel, choose: Callable[[Tensor], Tensor], **inputs: Any) -> Tensor:
    """Logits for the rows that `choose` takes from the final hidden states, and for no others.

    A hook does the choosing, so whatever a model does to its logits afterwards still happens.
    """
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, args: (choose(args[0])[None],)):
        logits: Tensor = model(**inputs).logits[0]
    return logits.float()


def logits_at(model: PreTrainedModel, places: Sequence[tuple[int, int]], **inputs: Any) -> Tensor:
    """Logits at each (row, position) of a batch."""
    rows, positions = to_device(places, model.device).T
    return logits_of(model, lambda hidden: hidden[rows, positions], **inputs)


def last_position_wise(model: PreTrainedModel) -> list[nn.Module]:
    """What follows the last layer's attention: its projection and MLP, if they are found."""
    if getattr(model, "is_quantized", False):  # bitsandbytes crashes if it is given no rows
        return []
    depth = getattr(model.config, "num_hidden_layers", None)
    for layers in model.base_model.children():
        if isinstance(layers, nn.ModuleList) and len(layers) == depth:
            parts = dict(layers[-1].named_modules())
            found = [parts[name] for name in _POSITION_WISE if name in parts]
            return [part for part in found if not hasattr(part, "experts")]
    return []


@contextmanager
def only_at(modules: Sequence[nn.Module], rows: Tensor, length: int) -> Iterator[None]:
    """Run position-wise modules at `rows` of the sequence alone, leaving zeros elsewhere."""

    def gather(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(arg[:, rows] for arg in args)

    def spread(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        return output.new_zeros(1, length, output.shape[-1]).index_copy_(1, rows, output)

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(gather))
            hooks.enter_context(module.register_forward_hook(spread))
        yield


class _InPlaceLayer(DynamicLayer):
    """Appends into spare room. The stock layer copies the whole prefix for every pack."""

    _room: Tensor | None = None

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if key_states.shape != value_states.shape:
            return super().update(key_states, value_states)
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if self._room is None or end > self._room.shape[-2]:
            batch, heads, _, width = key_states.shape
            grown = value_states.new_empty(2, batch, heads, 2 * end, width)
            if self._room is not None:
                grown[..., :start, :] = self._room[..., :start, :]
            self._room = grown
        self.keys, self.values = self._room[..., :end, :]
        self.keys[..., start:, :] = key_states
        self.values[..., start:, :] = value_states
        self.is_initialized = True
        return self.keys, self.values


def new_cache() -> Cache:
    """An empty cache that keeps every token, even for layers with a sliding window."""
    return Cache(layer_class_to_replicate=_InPlaceLayer)


def cache_argument(model: PreTrainedModel, cache: Cache) -> dict[str, Any]:
    """The cache under this model's name for it. It would ignore another name without a word."""
    return {_cache_name(type(model).forward): cache}


@functools.cache
def _cache_name(forward: Callable[..., Any]) -> str:
    """transformers renamed it within the versions that we support."""
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"
