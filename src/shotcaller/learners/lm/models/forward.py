"""Forward passes that skip the work nobody reads."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicLayer

_POSITION_WISE = ("attn.c_proj", "attention.dense", "self_attn.o_proj", "mlp")


def logits_of(model: PreTrainedModel, choose: Callable[[Tensor], Tensor], **inputs: Any) -> Tensor:
    """Logits for the rows that `choose` takes from the final hidden states, and for no others.

    A hook does the choosing, so whatever a model does to its logits afterwards still happens.
    """
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, args: (choose(args[0])[None],)):
        logits: Tensor = model(**inputs).logits[0]
    return logits.float()


def last_position_wise(model: PreTrainedModel) -> list[nn.Module]:
    """What follows the last layer's attention: its projection and MLP, if they are found."""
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
