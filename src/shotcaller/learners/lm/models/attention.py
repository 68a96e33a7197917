"""Attention for packs on a CPU, which skips the pairs of tokens that the mask would hide.

A token sees the prefix and its own tree, but a masked kernel pays for the whole pack. So the
prefix and short runs of the pack are attended to apart, and joined by their softmax totals.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from shotcaller.learners.neural.cpu import operator_works
from shotcaller.learners.neural.onednn import attend_by_head, has_onednn

_NAME = "shotcaller_sdpa"
_SHORTEST_RUN = 64
# Below these sizes, going head by head costs more than oneDNN's products save.
_LEAST_QUERIES_PER_THREAD = 96
_LEAST_KEYS = 160


@dataclass(frozen=True)
class Layout:
    """Where a pack's tokens may look, in the blocks that are attended to apart."""

    prefix: int  # keys before the pack's own
    open_prefix: bool  # whether every token sees all of them
    runs: list[tuple[slice, slice]]  # some queries, and the keys of the pack that they may see
    read: Tensor  # the only tokens whose output matters in the last layer
    last_layer: int

    @classmethod
    def of(cls, visible: Tensor, near: Tensor, read: Tensor, last_layer: int) -> "Layout":
        """`near` is the part of `visible` that the layers with the narrowest window see."""
        length, keys = visible.shape
        prefix = keys - length
        roots = visible[:, prefix:].byte().argmax(dim=1).tolist()
        # A longer run is faster by the pair, and in a long tree it holds few hidden pairs.
        step = max(_SHORTEST_RUN, max(node - root for node, root in enumerate(roots)) // 4 + 1)
        runs = [
            (slice(start, start + step), slice(prefix + roots[start], prefix + start + step))
            for start in range(0, length, step)
        ]
        return cls(prefix, bool(near[:, :prefix].all()), runs, read, last_layer)


def use_split_attention(model: PreTrainedModel) -> bool:
    """Returns whether the model took it. Passes that give no `layout` stay as they were."""
    if model.device.type != "cpu" or model.config._attn_implementation not in ("sdpa", _NAME):
        return False
    if not operator_works("split attention", _try_kernel):
        return False
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    if model.is_backend_compatible():
        model.set_attn_implementation(_NAME)
    return bool(model.config._attn_implementation == _NAME)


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


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    layout: Layout | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if layout is None or mask is None or query.dtype != key.dtype or key.shape != value.shape:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)

    def attend(queries: slice | Tensor, keys: slice, masked: bool = True) -> tuple[Tensor, Tensor]:
        output, total = _kernel(
            query[:, :, queries],
            key[:, :, keys],
            value[:, :, keys],
            mask[:, :, queries, keys] if masked else None,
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
