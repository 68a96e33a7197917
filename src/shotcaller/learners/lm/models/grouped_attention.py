"""Grouped-query attention in float32 on a GPU, without a matrix of all pairs of tokens.

Without a mask, transformers leaves the grouping to torch. CUDA's fused kernels group only in half
precision, so in float32 torch falls back on the one whose memory is quadratic in the length.
"""

from types import SimpleNamespace
from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "shotcaller_ungrouped_sdpa"


def ungroup_attention(model: PreTrainedModel) -> None:
    """Has each query head attend to its own copy of its group's keys and values."""
    is_grouped = any(getattr(module, "num_key_value_groups", 1) > 1 for module in model.modules())
    if is_grouped and model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if mask is None:
        copies = query.shape[1] // key.shape[1]
        key, value = repeat_kv(key, copies), repeat_kv(value, copies)
        module = SimpleNamespace(is_causal=getattr(module, "is_causal", True))  # and no groups
    return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
