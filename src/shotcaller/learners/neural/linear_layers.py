"""Linear layers through oneDNN, forwards and backwards, for a network that may be trained."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from shotcaller.learners.neural.onednn import has_onednn, linear


def use_onednn(model: PreTrainedModel) -> None:
    """From now on, if it is on a CPU that suits. No weight is copied, so they may still change."""

    def forward(layer: nn.Linear, rows: Tensor) -> Any:
        return _Linear.apply(rows, layer.weight, layer.bias)

    if model.device.type == "cpu" and has_onednn():
        for layer in model.modules():
            if type(layer) is nn.Linear and layer.weight.dtype == torch.float32:
                vars(layer)["forward"] = partial(forward, layer)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return linear(rows, weight, bias).detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        of_rows, of_weight, of_bias = ctx.needs_input_grad
        outputs, inputs = weight.shape
        by_row, rows = gradient.reshape(-1, outputs), rows.reshape(-1, inputs).contiguous()
        return (
            linear(gradient, weight.T) if of_rows else None,
            # torch would transpose a plain matrix with one thread.
            linear(by_row.T[None], rows.T)[0] if of_weight else None,
            by_row.sum(dim=0) if of_bias else None,
        )
