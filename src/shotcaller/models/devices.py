"""From `model.device` to a device of this machine."""

import psutil
import torch

from shotcaller.errors import ShotcallerError

_SPARE_BYTES = 2 * 2**30  # for the computing itself


def find_device(name: str) -> torch.device:
    """The named device, or for `auto` the best one. Refuses a device that is not here."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return (
            accelerator
            if accelerator and accelerator.type in ("cuda", "mps")
            else torch.device("cpu")
        )
    device = torch.device(name)
    present = accelerator is not None and accelerator.type == device.type
    if name != "cpu" and not (present and (device.index or 0) < torch.accelerator.device_count()):
        raise ShotcallerError(f"model.device={name} is not on this machine: use model.device=auto")
    return device


def has_room_for(size: int, name: str) -> bool:
    """Whether the named device, and the host that loads a model, can spare so many bytes."""
    device, free = find_device(name), psutil.virtual_memory().available
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free = min(free, torch.cuda.mem_get_info(device.index)[0])
    return bool(free >= size + _SPARE_BYTES)
