"""Attention masks for a pack, and the attention functions that replace transformers' own."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from shotcaller.learners.lm.models.forward import to_device
from shotcaller.learners.neural.cpu import operator_works
from shotcaller.learners.neural.onednn import attend_by_head, has_onednn

_SPLIT = "shotcaller_sdpa"
_SHORTEST_RUN = 64
# Below these sizes, going head by head costs more than oneDNN's products save.
_LEAST_QUERIES_PER_THREAD = 96
_LEAST_KEYS = 160
_UNGROUPED = "shotcaller_ungrouped_sdpa"


def sliding_window(model: PreTrainedModel) -> int | None:
    """How many tokens some layers see, their own included, if that is limited."""
    config = model.config.get_text_config()
    span = getattr(config, "sliding_window", None)
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    return span if slides and isinstance(span, int) and span > 0 else None


def within_window(visible: Tensor, span: int | None) -> Tensor:
    """The last `span` of the keys that each query may see, which are its own prompt in order."""
    if span is None:
        return visible
    seen = visible.cumsum(dim=1, dtype=torch.int32)
    too_old = seen[:, -1:] - span
    return visible & (seen > too_old) if too_old.max() > 0 else visible


def masks_for(model: PreTrainedModel, visible: Tensor, near: Tensor) -> Tensor | dict[str, Tensor]:
    """The model's `attention_mask`, where layers with a sliding window see only `near`."""
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if near is visible or "full_attention" not in kinds:
        return additive_mask(model, near)
    return {
        "full_attention": additive_mask(model, visible),
        "sliding_attention": additive_mask(model, near),
    }


def additive_mask(model: PreTrainedModel, visible: Tensor) -> Tensor:
    """A 4D mask. It must be additive: eager attention silently misreads a boolean one."""
    kind = model.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype
    mask = torch.zeros(visible.shape, dtype=dtype, device=model.device)
    return mask.masked_fill_(to_device(~visible, model.device), torch.finfo(dtype).min)[None, None]


@dataclass(frozen=True)
class Layout:
    """Where a pack's tokens may look, in the blocks that are attended to apart."""

    prefix: int  # keys before the pack's own
    open_prefix: bool  # whether every token sees all of them
    runs: list[tuple[slice, Tensor]]  # some queries, and the keys of the pack that they may see
    read: Tensor  # the only tokens whose output matters in the last layer
    last_layer: int

    @classmethod
    def of(cls, visible: Tensor, near: Tensor, read: Tensor, last_layer: int) -> "Layout":
        """`near` is the part of `visible` that the layers with the narrowest window see."""
        length, keys = visible.shape
        prefix = keys - length
        own, runs = visible[:, prefix:].numpy(), []
        # A longer run is faster by the pair, and in a deep tree it holds few hidden pairs.
        step = max(_SHORTEST_RUN, int(own.sum(axis=1).max()) // 4 + 1)
        for start in range(0, length, step):
            seen = np.flatnonzero(own[start : start + step].any(axis=0))
            runs.append((slice(start, start + step), torch.from_numpy(prefix + seen)))
        return cls(prefix, bool(near[:, :prefix].all()), runs, read, last_layer)


def use_split_attention(model: PreTrainedModel) -> bool:
    """On a CPU, skips the pairs of a pack's tokens that the mask would hide.

    A token sees the prefix and its ancestors, but a masked kernel pays for the whole pack. So the
    prefix and short runs of the pack are attended to apart, and joined by their softmax totals.
    Returns whether the model took it. Passes that give no `layout` stay as they were.
    """
    if model.device.type != "cpu" or model.config._attn_implementation not in ("sdpa", _SPLIT):
        return False
    if not operator_works("split attention", _try_kernel):
        return False
    _install(model, _SPLIT, _split_attention)
    return bool(model.config._attn_implementation == _SPLIT)


def _kernel(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    """Unlike the public function, this also returns the log of the softmax's total."""
    queries = query.shape[2] * query.shape[1] // key.shape[1]
    enough_queries = queries >= _LEAST_QUERIES_PER_THREAD * torch.get_num_threads()
    is_large = enough_queries and key.shape[2] >= _LEAST_KEYS
    if is_large and query.dtype == torch.float32 and has_onednn():
        return attend_by_head(query, key, value, mask, scale)
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    output, total = attend(query, key, value, attn_mask=mask, scale=scale)
    return output, total


def _try_kernel() -> None:
    query, key = torch.arange(8.0).view(1, 2, 2, 2), torch.ones(1, 1, 3, 2)
    _, total = _kernel(query, key, key, torch.zeros(1, 1, 2, 3), 1.0)
    torch.testing.assert_close(total, (query @ key.mT).logsumexp(dim=-1))


def _split_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    layout: Layout | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    is_uniform = mask is not None and query.dtype == key.dtype == mask.dtype
    if layout is None or mask is None or not is_uniform or key.shape != value.shape:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)

    def attend(
        queries: slice | Tensor, keys: slice | Tensor, masked: bool = True
    ) -> tuple[Tensor, Tensor]:
        output, total = _kernel(
            _tokens(query, queries),
            _tokens(key, keys),
            _tokens(value, keys),
            _tokens(mask, queries)[..., keys] if masked else None,
            kwargs.get("scaling"),
        )
        return output.transpose(1, 2), total.transpose(1, 2)

    if getattr(module, "layer_idx", None) == layout.last_layer:
        output = torch.zeros_like(query.transpose(1, 2))
        if len(layout.read):
            output[:, layout.read] = attend(layout.read, slice(None))[0]
        return output, None

    outputs, totals = zip(*(attend(*run) for run in layout.runs), strict=True)
    output = torch.cat(outputs, dim=1)
    if layout.prefix:
        shared, total = attend(slice(None), slice(layout.prefix), not layout.open_prefix)
        share = torch.sigmoid(total - torch.cat(totals, dim=1))
        output.lerp_(shared, share[..., None].to(output.dtype))
    return output, None


def _tokens(states: Tensor, chosen: slice | Tensor) -> Tensor:
    """index_select copies whole rows, where indexing would copy each number."""
    return states[:, :, chosen] if isinstance(chosen, slice) else states.index_select(2, chosen)


def ungroup_attention(model: PreTrainedModel) -> None:
    """Has each query head attend to its own copy of its group's keys and values.

    Without a mask, transformers leaves the grouping to torch. CUDA's fused kernels group only in
    half precision, so in float32 torch falls back on one whose memory is quadratic in the length.
    """
    is_grouped = any(getattr(module, "num_key_value_groups", 1) > 1 for module in model.modules())
    if is_grouped and model.config._attn_implementation == "sdpa":
        _install(model, _UNGROUPED, _ungrouped_attention)


def _ungrouped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if mask is None:
        copies = query.shape[1] // key.shape[1]
        key, value = repeat_kv(key, copies), repeat_kv(value, copies)
        module = SimpleNamespace(is_causal=getattr(module, "is_causal", True))  # and no groups
    return sdpa_attention_forward(module, query, key, value, mask, **kwargs)


def _install(model: PreTrainedModel, name: str, attention: Callable[..., Any]) -> None:
    AttentionInterface.register(name, attention)
    AttentionMaskInterface.register(name, sdpa_mask)
    if model.is_backend_compatible():
        model.set_attn_implementation(name)
