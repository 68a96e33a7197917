"""A learner's weights and optimiser as safetensors files. Nothing here is pickled."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

WEIGHTS, OPTIMIZER = "weights.safetensors", "optimizer.safetensors"
_RUST_OS_ERROR = re.compile(r"\(os error (\d+)\)")


def trained_weights(model: nn.Module, optimizer: Optimizer) -> dict[str, Tensor]:
    """What training may change, not copied: under LoRA, little more than the adapters.

    That includes what a callback has frozen, which another epoch may have trained.
    """
    saved = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    return buffers | {name: weight.detach() for name, weight in _parameters(optimizer).items()}


def set_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Copies earlier `trained_weights` into the model."""
    own = model.state_dict()
    for name, tensor in weights.items():
        own[name].copy_(tensor)


def load_weights(model: nn.Module, file: Path) -> None:
    """Copies a file of `trained_weights` into the model."""
    set_weights(model, load_file(file))


def save_tensors(tensors: dict[str, Tensor], file: Path) -> None:
    """Raises OSError if the disk is full."""
    with writing_into(file.parent):
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, file)


def save_optimizer(optimizer: Optimizer, file: Path) -> None:
    """The optimiser's state, by the names of its parameters."""
    moments = {
        f"{name}/{key}": value
        for name, parameter in _parameters(optimizer).items()
        for key, value in optimizer.state.get(parameter, {}).items()
    }
    save_tensors(moments, file)


def load_optimizer(optimizer: Optimizer, file: Path) -> None:
    """Undoes `save_optimizer`, in place."""
    parameters = _parameters(optimizer)
    for entry, value in load_file(file).items():
        name, _, key = entry.rpartition("/")
        parameter = parameters[name]
        # A copy, because the tensor maps its file, and would keep it on disk after its removal.
        optimizer.state[parameter][key] = value.to(parameter.device, copy=True)


def _parameters(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        name: parameter
        for group in optimizer.param_groups
        for name, parameter in zip(group["param_names"], group["params"], strict=True)
    }


@contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    """For libraries that write files: a full disk is an OSError, and others may read them."""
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
