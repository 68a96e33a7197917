"""Products on a CPU through oneDNN, which is up to twice as fast there as torch's own choice."""

import math
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP
from transformers.pytorch_utils import Conv1D

from shotcaller.learners.neural.cpu import operator_works

_Forward = Callable[[Tensor], Tensor]

# Smaller layers gain nothing, and a larger model should not be held twice.
_LEAST_WEIGHTS = 2**17
_MOST_PARAMETERS = 10**9
_TYPICAL_ROWS = 512


def has_onednn() -> bool:
    """Whether this machine and this release of torch can run the functions below."""
    return (
        platform.machine() in ("x86_64", "AMD64")
        and torch.backends.mkldnn.is_available()
        and operator_works("weights laid out for oneDNN", _try_product)
    )


def attend_by_head(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    """Attention for a batch of one, and the log of each softmax's total. It pays on large blocks.

    Heads that share their keys go through one product together.
    """
    _, heads, length, width = query.shape
    # exp2 is much faster than exp, so the scores are in bits.
    to_bits = (width**-0.5 if scale is None else scale) / math.log(2)
    groups = (query[0] * to_bits).reshape(key.shape[1], -1, length, width)
    outputs, totals, peaks = [], [], []
    for queries, keys, values in zip(groups, key[0], value[0], strict=True):
        scores = linear(queries, keys)
        if mask is not None:
            scores += mask[0]
        peaks.append(scores.amax(dim=-1, keepdim=True))
        weights = scores.sub_(peaks[-1]).exp2_()
        totals.append(weights.sum(dim=-1, keepdim=True))
        outputs.append(linear(weights, values.T))
    output, total, peak = (torch.cat(parts)[None] for parts in (outputs, totals, peaks))
    return output.div_(total), (total.log() + peak * math.log(2)).view(1, heads, length)


@contextmanager
def laid_out_weights(model: PreTrainedModel, copies: bool = True) -> Iterator[None]:
    """The layers multiply through oneDNN in this block, in which the weights must not change.

    They use laid-out `copies` of their weights, which repay all but a few short passes.
    """
    suits = (
        model.device.type == "cpu"
        and model.dtype == torch.float32
        and model.num_parameters() <= _MOST_PARAMETERS
        and has_onednn()
    )
    with ExitStack() as stack:
        for module, forward in _faster_forwards(model, copies) if suits else ():
            vars(module)["forward"] = forward
            stack.callback(vars(module).pop, "forward")
        yield


def _faster_forwards(model: nn.Module, copies: bool) -> Iterator[tuple[nn.Module, _Forward]]:
    fused: dict[nn.Module, nn.Module] = {
        mlp.c_fc: mlp.act
        for mlp in model.modules()
        if type(mlp) is GPT2MLP and getattr(mlp.act, "approximate", None) == "tanh"
    }
    for layer in model.modules():
        if type(layer) in (nn.Linear, Conv1D):
            weight = layer.get_parameter("weight")
            if weight.numel() >= _LEAST_WEIGHTS:
                weight_by_output = weight.T if isinstance(layer, Conv1D) else weight
                activation = fused.get(layer)
                gelu = activation is not None
                yield layer, _product(weight_by_output, layer.bias, gelu, copies)
                if activation is not None:
                    yield activation, lambda already_applied: already_applied


def _try_product() -> None:
    weight, bias, rows = torch.arange(6.0).view(2, 3), torch.ones(2), -torch.eye(3)
    expected = nn.functional.gelu(rows @ weight.T + bias, approximate="tanh")
    torch.testing.assert_close(_product(weight, bias, gelu=True)(rows), expected)


def _product(weight: Tensor, bias: object, gelu: bool, copies: bool = True) -> _Forward:
    @cache
    def laid_out() -> Tensor:
        copy: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        return copy

    def forward(rows: Tensor) -> Tensor:
        if not rows.numel():
            return rows.new_empty(*rows.shape[:-1], len(weight))
        return linear(rows, laid_out() if copies else weight, bias, gelu)

    return forward


def linear(rows: Tensor, weight: Tensor, bias: object = None, gelu: bool = False) -> Tensor:
    """Rows times a transposed weight, plain or laid out, without a gradient."""
    after, variant = ("gelu", "tanh") if gelu else ("none", "")
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, after, [], variant)
    return output
