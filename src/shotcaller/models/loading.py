"""Reading a model from its folder onto a device."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.activations import NewGELUActivation

from shotcaller.errors import ShotcallerError
from shotcaller.models.cpu import tune_process
from shotcaller.models.devices import find_device
from shotcaller.models.language_model import CausalLM
from shotcaller.models.settings import ModelSettings
from shotcaller.models.tokenizer import load_tokenizer


def load_model(folder: Path, settings: ModelSettings, window: int) -> CausalLM:
    tune_process()
    device = find_device(settings.device)
    tokenizer = load_tokenizer(str(folder))
    model = _read_weights(folder, settings.name)
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if isinstance(positions, int) and 0 < positions < window:
        raise ShotcallerError(
            f"prompt.window={window} is more than {settings.name} can read: "
            f"set prompt.window={positions}"
        )
    _fuse_activations(model)
    return CausalLM(nn.Module.to(model, device), tokenizer, settings, window)


def _read_weights(folder: Path, name: str) -> PreTrainedModel:
    try:
        # Without a dtype Pythia arrives in float16, and goes NaN after one training step.
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            weights_only=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except UnpicklingError as error:
        raise ShotcallerError(
            f"model.name={name} refers to a pickle that holds more than weights, which is never "
            "loaded: use a model in safetensors"
        ) from error
    except (OSError, ValueError, SafetensorError) as error:
        raise ShotcallerError(
            f"model.name={name} does not load ({str(error).splitlines()[0]}): "
            "name a causal language model that transformers supports"
        ) from error
    model: PreTrainedModel = loaded[0]
    if missing := loaded[1]["missing_keys"]:
        raise ShotcallerError(
            f"model.name={name} has no weights for {min(missing)}, which would be "
            "random: name a complete causal language model"
        )
    if getattr(model.config, "is_decoder", None) is False and model.config.architectures != [
        type(model).__name__
    ]:
        raise ShotcallerError(f"model.name={name} is an encoder: name a causal language model")
    return model


def _fuse_activations(model: nn.Module) -> None:
    """GPT-2 spells its GELU as eight operations; torch has the same function as one."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, nn.GELU(approximate="tanh"))
