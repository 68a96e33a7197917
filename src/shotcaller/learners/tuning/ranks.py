"""The processes that share one run, one for each device. A lone process is rank 0 of 1."""

import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from shotcaller.errors import ShotcallerError
from shotcaller.learners.neural.devices import find_device
from shotcaller.learners.settings import ModelSettings

_LOOPBACK = "127.0.0.1"
_LOOPBACK_INTERFACE = "lo" if sys.platform == "linux" else "lo0"
# A rank may wait long for another's scoring. If one dies, whoever started them stops the rest.
_PATIENCE = timedelta(days=7)


@contextmanager
def process_group(settings: ModelSettings) -> Iterator[None]:
    """Joins the other ranks that RANK, WORLD_SIZE and MASTER_PORT describe, if there are any."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1:
        yield
        return
    index, device = int(os.environ["RANK"]), _first_device(settings, size)
    if device.type == "cuda":
        torch.cuda.set_device((device.index or 0) + index)
    # The ranks share the run's threads. Unless the variable is set, Lightning chooses again.
    threads = max(1, torch.get_num_threads() // size)
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = _LOOPBACK_INTERFACE
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=_meeting_point(index, size),
        rank=index,
        world_size=size,
        timeout=_PATIENCE,
    )
    yield
    # Not after an error: the others would report a lost peer before this rank reports the cause.
    wait_for_all()
    distributed.destroy_process_group()


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if _joined() else 0


def count() -> int:
    """How many processes share the run."""
    return distributed.get_world_size() if _joined() else 1


def on_local_device(settings: ModelSettings) -> ModelSettings:
    """The settings with this rank's own GPU, if the ranks have GPUs."""
    if count() > 1 and find_device(settings.device).type == "cuda":
        return replace(settings, device=f"cuda:{torch.cuda.current_device()}")
    return settings


def share(costs: Sequence[int]) -> list[int]:
    """The indices of this rank's jobs. The dearest go first, each to the rank with least to do."""
    loads, jobs = [0] * count(), []
    for job in sorted(range(len(costs)), key=lambda job: -costs[job]):
        idlest = loads.index(min(loads))
        loads[idlest] += costs[job]
        if idlest == rank():
            jobs.append(job)
    return sorted(jobs)


def gather(value: Any) -> list[Any]:
    """Every rank's value, on every rank. It travels as JSON, where torch would use pickle."""
    if count() == 1:
        return [value]
    values = []
    for sender in range(count()):
        text = bytearray(json.dumps(value).encode() if sender == rank() else b"")
        length = torch.tensor(len(text))
        distributed.broadcast(length, sender)
        text = text or bytearray(int(length))
        distributed.broadcast(torch.frombuffer(text, dtype=torch.uint8), sender)
        values.append(json.loads(text))
    return values


def mean(value: float) -> float:
    """The mean of every rank's value, on every rank."""
    if count() == 1:
        return value
    total = torch.tensor(value, dtype=torch.float64)
    distributed.all_reduce(total)
    return total.item() / count()


def wait_for_all() -> None:
    """Returns when every rank has called it."""
    gather(None)


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _first_device(settings: ModelSettings, size: int) -> torch.device:
    device = find_device(settings.device)
    present = {"cpu": size, "cuda": torch.cuda.device_count() - (device.index or 0)}
    if (usable := present.get(device.type, 1)) < size:
        raise ShotcallerError(
            f"trainer.devices={size}, but model.device={settings.device} gives only {usable}: "
            "lower trainer.devices, or set model.device=cpu"
        )
    return device


def _meeting_point(index: int, size: int) -> Any:
    port = int(os.environ["MASTER_PORT"])
    # Left to open its own socket, the store would listen on every interface.
    listener = socket.create_server((_LOOPBACK, port)).detach() if index == 0 else None
    return distributed.TCPStore(_LOOPBACK, port, size, index == 0, master_listen_fd=listener)  # type: ignore[attr-defined]
