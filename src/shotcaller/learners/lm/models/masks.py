"""Attention masks for a pack, from which tokens each of its tokens follows."""

import torch
from torch import Tensor
from transformers import PreTrainedModel

from shotcaller.learners.lm.models.tensors import to_device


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
