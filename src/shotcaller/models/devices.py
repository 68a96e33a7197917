"""From `model.device` to a device of this machine."""

import torch

from shotcaller.errors import ShotcallerError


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
