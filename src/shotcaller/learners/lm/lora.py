"""Low-rank adapters, put into a model in place so that it is scored like any other."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from shotcaller.errors import ShotcallerError
from shotcaller.learners.neural.kernels import without_hub_kernels

_ADAPTER = "default"


@without_hub_kernels()  # peft imports bitsandbytes, if it is installed
def add_adapters(model: PreTrainedModel, rank: int, alpha: int) -> None:
    """Freezes the model, and adapts every linear layer but the output layer."""
    from peft import LoraConfig, inject_adapter_in_model  # noqa: PLC0415 (an extra)

    layers = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and layer is not model.get_output_embeddings()
    ]
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=layers)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2 by itself
        try:
            inject_adapter_in_model(config, model, _ADAPTER)
        except ValueError as error:
            raise ShotcallerError(
                f"peft cannot adapt this model ({str(error).splitlines()[0]}): "
                "set trainer.lora_rank=null"
            ) from error
    # peft gives an adapter its layer's type, and bf16 would round Adam's small steps away.
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def base_weights(model: PreTrainedModel) -> dict[str, Tensor]:
    """The weights without any adapters, under the names that a plain model has for them."""
    weights = model.state_dict()
    for name, layer in _adapted_layers(model):
        for key in layer.state_dict():
            del weights[f"{name}.{key}"]
        weights.update(layer.base_layer.state_dict(prefix=f"{name}."))
    return weights


@torch.no_grad()
def merged_weights(model: PreTrainedModel) -> Iterator[tuple[str, Tensor]]:
    """One by one, what replaces `base_weights` in a plain model that computes the same.

    peft merges in place, and undoing that would leave rounding errors in the frozen weights.
    """
    for name, layer in _adapted_layers(model):
        yield f"{name}.weight", layer.base_layer.weight + layer.get_delta_weight(_ADAPTER)


def _adapted_layers(model: nn.Module) -> list[tuple[str, Any]]:
    return [each for each in model.named_modules() if hasattr(each[1], "get_delta_weight")]
