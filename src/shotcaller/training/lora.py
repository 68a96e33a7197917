"""Low-rank adapters, put into a model in place so that it is scored like any other."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from shotcaller.errors import ShotcallerError

_ADAPTER = "default"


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


@torch.no_grad()
def merged_weights(
    model: PreTrainedModel, keep: Callable[[str, Tensor], Tensor]
) -> dict[str, Tensor]:
    """The weights of a plain model that computes the same. The model itself stays as it is.

    Each merged weight is handed to `keep` with its layer's name, and replaced by what that gives.
    peft merges in place, and undoing that would leave rounding errors in the frozen weights.
    """
    weights = model.state_dict()
    for name, layer in model.named_modules():
        if hasattr(layer, "get_delta_weight"):
            for key in layer.state_dict():
                del weights[f"{name}.{key}"]
            plain = layer.base_layer.state_dict()
            plain["weight"] = keep(name, plain["weight"] + layer.get_delta_weight(_ADAPTER))
            weights.update({f"{name}.{key}": value for key, value in plain.items()})
    return weights
