"""Forward passes that skip the work nobody reads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicLayer


def logits_of(model: PreTrainedModel, choose: Callable[[Tensor], Tensor], **inputs: Any) -> Tensor:
    """Logits for the rows that `choose` takes from the final hidden states, and for no others.

    A hook does the choosing, so whatever a model does to its logits afterwards still happens.
    """
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, args: (choose(args[0])[None],)):
        logits: Tensor = model(**inputs).logits[0]
    return logits.float()


def last_feed_forward(model: PreTrainedModel) -> nn.Module | None:
    """The last layer's MLP, if the model has the usual shape."""
    depth = getattr(model.config, "num_hidden_layers", None)
    for module in model.base_model.children():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            mlp = getattr(module[-1], "mlp", None)
            dense = isinstance(mlp, nn.Module) and not hasattr(mlp, "experts")
            return mlp if dense else None
    return None


@contextmanager
def only_at(module: nn.Module | None, rows: Tensor, length: int) -> Iterator[None]:
    """Run a position-wise module at `rows` of the sequence alone, leaving zeros elsewhere."""
    if module is None:
        yield
        return

    def spread(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        return output.new_zeros(1, length, output.shape[-1]).index_copy_(1, rows, output)

    with (
        module.register_forward_pre_hook(lambda _, args: tuple(arg[:, rows] for arg in args)),
        module.register_forward_hook(spread),
    ):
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
    return Cache(layer_class_to_replicate=_InPlaceLayer)


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A 4D mask. It must be additive: eager attention silently misreads a boolean one."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[None, None]
