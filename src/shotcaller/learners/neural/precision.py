"""The arithmetic that a model computes in, and the form in which its weights are held."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

Precision = Literal["float32", "tf32", "bf16"]


def choose_precision(
    setting: Literal["auto", "float32", "bf16"], device: torch.device
) -> Precision:
    """What `model.precision` means on a device.

    The model has no say, so all the candidates of a selection, and all of a run's steps, get the
    same. `auto` is never bf16, which changes predictions: see benchmarks/precision.py.
    """
    if setting != "auto":
        return setting
    return "tf32" if device.type == "cuda" and torch.cuda.is_tf32_supported() else "float32"


@contextmanager
def kernel_choices(precision: Precision) -> Iterator[None]:
    """Sets the process's switches for a GPU, and puts them back.

    Matrix products round float32 to TF32 only if that is the precision. Attention is never cuDNN's,
    which builds a plan for each new shape, while nearly every pass here has one.
    """
    cuda = torch.backends.cuda
    products, cudnn_attention = cuda.matmul.fp32_precision, cuda.cudnn_sdp_enabled()
    cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        cuda.matmul.fp32_precision = products
        cuda.enable_cudnn_sdp(cudnn_attention)


def keep_positions_exact(model: nn.Module) -> None:
    """Exempts rotary embeddings from TF32, which can move their angles by tenths of a radian.

    Older versions of transformers make the angles with a matrix product.
    """
    for module in model.modules():
        if type(module).__name__.endswith("RotaryEmbedding"):
            module.forward = kernel_choices("float32")(module.forward)


def keep_logits_exact(layer: nn.Module) -> None:
    """Exempts an output layer from bf16, which rounds a logit near 100 to the nearest half."""
    product = layer.float().forward

    def forward(hidden: Tensor) -> Any:
        with torch.autocast(hidden.device.type, enabled=False):
            return product(hidden.float())

    vars(layer)["forward"] = forward


@contextmanager
def computing_in(precision: Precision, device: torch.device) -> Iterator[None]:
    """For forward passes."""
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
    with kernel_choices(precision), autocast:
        yield


@contextmanager
def linear_weights_in_bf16(vocabulary: int) -> Iterator[None]:
    """A model that is loaded in this block gets its linear layers' and experts' matrices in bf16.

    Those are what computing in bf16 rounds. Norms and embeddings stay float32, and so does the
    output layer, which may be tied to the embeddings.
    """

    def declare(layer: nn.Module, name: str, weight: Tensor) -> Any:
        # transformers builds an empty model, and reads each weight as the type that it finds there.
        is_matrix = isinstance(layer, nn.Linear | Conv1D) and name == "weight"
        are_experts = type(layer).__name__.endswith("Experts") and weight.ndim == 3
        is_empty = type(weight) is nn.Parameter and weight.is_meta  # a quantised one is a subclass
        if (is_matrix or are_experts) and is_empty and vocabulary not in weight.shape:
            return nn.Parameter(weight.bfloat16())
        return None

    with register_module_parameter_registration_hook(declare):
        yield


class WidenedWeights(TorchFunctionMode):
    """In this block a weight that is held in bf16 enters each operation as float32."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return function(*map(_widened, args), **kwargs or {})


def _widened(value: object) -> object:
    is_narrow = isinstance(value, nn.Parameter) and value.dtype == torch.bfloat16
    return value.float() if isinstance(value, Tensor) and is_narrow else value
