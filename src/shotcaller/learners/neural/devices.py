"""From `model.device` to a device of this machine."""

import logging
import re
from functools import cache

import psutil
import torch

from shotcaller.errors import ShotcallerError
from shotcaller.gpus import visible_gpus
from shotcaller.wording import counted

log = logging.getLogger(__name__)

_SPARE_BYTES = 2 * 2**30  # for the computing itself
_NO_GPU = re.compile(r"Found no NVIDIA driver|No \w+ GPUs are available")
_OTHER_BUILD = "install a build of torch for this GPU and driver, as pytorch.org describes"


def find_device(name: str) -> torch.device:
    """The named device, or for `auto` the best one. Refuses a device that is not here."""
    if name == "cpu":
        return torch.device(name)
    gpu, obstacle = _usable_gpu(), gpu_obstacle()
    if name == "auto":
        if obstacle:
            _warn_once(f"This runs on the CPU, though there is a GPU. {obstacle}.")
        return gpu or torch.device("cpu")
    device = torch.device(name)
    if obstacle:
        raise ShotcallerError(f"model.device={name} cannot be used. {obstacle}")
    if not gpu or gpu.type != device.type or (device.index or 0) >= _gpu_count():
        found = counted(_gpu_count(), f"{gpu.type} GPU") if gpu else "no GPU"
        raise ShotcallerError(
            f"model.device={name} is not on this machine, where torch {torch.__version__} finds "
            f"{found}: use model.device=auto, or another machine"
        )
    return device


@cache
def gpu_obstacle() -> str | None:
    """Why a GPU that is here cannot be used, and the remedy. None if it can, or there is none."""
    if _usable_gpu():
        return None
    build = f"torch {torch.__version__}"
    if torch.backends.mps.is_built():
        return f"This macOS, or its virtual machine, gives {build} no MPS: update macOS"
    if not toolkit():
        return f"This {build} is built for CPUs alone: {_OTHER_BUILD}" if visible_gpus() else None
    if not (cause := _driver_fault()):
        return f"This {build} has no code for the {torch.cuda.get_device_name()}: {_OTHER_BUILD}"
    if visible_gpus() or not _NO_GPU.search(cause):
        return f'With {toolkit()}, {build} says "{cause}": mend the driver, or {_OTHER_BUILD}'
    return None


def toolkit() -> str | None:
    """What torch was built for, as in "CUDA 13.0"."""
    if torch.version.hip:
        return f"ROCm {torch.version.hip}"
    return f"CUDA {torch.version.cuda}" if torch.version.cuda else None


def device_name(device: torch.device) -> str:
    """For people, as in "cuda:0 (NVIDIA L4)"."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return device.type


@cache
def announce(device: torch.device, precision: str, devices: int = 1) -> None:
    """Says where and how a model computes, unless this process has said the same before."""
    others = f" and {devices - 1} more" if devices > 1 else ""
    log.info("  on %s%s, in %s", device_name(device), others, precision)


def gpu_memory(device: torch.device) -> int:
    """All that a GPU has, in bytes, whatever is in use."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return int(torch.cuda.get_device_properties(device).total_memory)


def has_room_for(size: int, name: str) -> bool:
    """Whether the named device can spare so many bytes."""
    device, free = find_device(name), psutil.virtual_memory().available
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info(device.index)[0]
    return bool(free >= size + _SPARE_BYTES)


def _usable_gpu() -> torch.device | None:
    """To torch, an AMD GPU is a CUDA device too."""
    if toolkit() and not _driver_fault():
        return torch.device("cuda") if torch.version.hip or _has_code_for_gpu() else None
    return torch.device("mps") if torch.backends.mps.is_available() else None


def _driver_fault() -> str | None:
    """is_available() gives no reason, and once Lightning is imported it passes an old driver."""
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return " ".join(str(error).split()).partition(". Please")[0].rstrip(".")
    return None


def _gpu_count() -> int:
    return torch.cuda.device_count() if toolkit() else 1


def _has_code_for_gpu() -> bool:
    """A card that the build has dropped is "available", until its first kernel fails."""
    major, minor = torch.cuda.get_device_capability()
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Compiled code suits later cards of its own generation, and PTX every later card.
    return any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    )


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)
