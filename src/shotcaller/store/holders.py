"""Who holds a lease, as an experiment's tags tell. Reading that takes no MLflow."""

import json
import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from shotcaller.store import schema

SILENT_SECONDS = 120.0


@dataclass(frozen=True)
class Holder:
    """The process that has a lease, and the time at which it last renewed it."""

    host: str
    system: str  # where its pid means something: a host's name alone may be any container's
    pid: int
    beat: float

    @classmethod
    def this_process(cls) -> "Holder":
        return cls(socket.gethostname(), _this_system(), os.getpid(), time.time())

    @property
    def is_known_dead(self) -> bool:
        try:
            here = self.system == _this_system()
            return here and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def holders_in(tags: Mapping[str, str], prefix: str = schema.LEASE) -> dict[str, Holder]:
    """By tag, the holders of the leases whose tags begin so."""
    held = {key: value for key, value in tags.items() if value and key.startswith(prefix)}
    return {key: Holder(**json.loads(value)) for key, value in held.items()}


def work_of(tag: str) -> str:
    """What the lease with that tag is held on."""
    return tag.removeprefix(schema.LEASE).rpartition(".")[0]


def work_under_way(tags: Mapping[str, str]) -> set[str]:
    """What leases are held on. A holder that has long been silent is taken for dead."""
    return {
        work_of(tag)
        for tag, holder in holders_in(tags).items()
        if not holder.is_known_dead and time.time() - holder.beat <= SILENT_SECONDS
    }


def _this_system() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()
