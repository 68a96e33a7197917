"""A learner's weights and optimiser as safetensors files. Nothing here is pickled."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from shotcaller.models.language_model import LoadedModel
from shotcaller.training.lora import merged_weights

_WEIGHTS, _OPTIMIZER = "weights.safetensors", "optimizer.safetensors"
_RUST_OS_ERROR = re.compile(r"\(os error (\d+)\)")


def save_model(model: LoadedModel, folder: Path) -> None:
    """A plain Hugging Face folder, with any adapters merged in."""
    with _writing_into(folder):
        model.module.save_pretrained(folder, state_dict=merged_weights(model.module))
        model.tokenizer.save(folder)


def save_weights(model: nn.Module, folder: Path) -> None:
    """What training changes: under LoRA, little more than the adapters."""
    _save(_changing(model), folder / _WEIGHTS)


@torch.no_grad()
def load_weights(model: nn.Module, folder: Path) -> None:
    """Undoes `save_weights`, in place."""
    saved = load_file(folder / _WEIGHTS)
    for name, tensor in _changing(model).items():
        tensor.copy_(saved[name])


def save_optimizer(optimizer: Optimizer, folder: Path) -> None:
    """The optimiser's state, by the names of its parameters."""
    moments = {
        f"{name}/{key}": value
        for name, parameter in _parameters(optimizer).items()
        for key, value in optimizer.state.get(parameter, {}).items()
    }
    _save(moments, folder / _OPTIMIZER)


def load_optimizer(optimizer: Optimizer, folder: Path) -> None:
    """Undoes `save_optimizer`, in place."""
    parameters = _parameters(optimizer)
    for entry, value in load_file(folder / _OPTIMIZER).items():
        name, _, key = entry.rpartition("/")
        parameter = parameters[name]
        # A copy, because the tensor maps its file, and would keep it on disk after its removal.
        optimizer.state[parameter][key] = value.to(parameter.device, copy=True)


def _changing(model: nn.Module) -> dict[str, Tensor]:
    saved = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    return buffers | {name: p for name, p in model.named_parameters() if p.requires_grad}


def _parameters(optimizer: Optimizer) -> dict[str, Tensor]:
    [group] = optimizer.param_groups
    return dict(zip(group["param_names"], group["params"], strict=True))


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    with _writing_into(path.parent):
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path)


@contextmanager
def _writing_into(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers name a full disk only in the text of errors of their own.
        if found := _RUST_OS_ERROR.search(str(error)):
            code = int(found[1])
            raise OSError(code, os.strerror(code), str(folder)) from error
        raise
    # safetensors makes its files private, and others who share the store could not read them.
    for file in folder.glob("*.safetensors"):
        with suppress(OSError):  # some file systems have no modes
            file.chmod(folder.stat().st_mode & 0o666)
