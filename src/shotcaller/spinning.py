"""Torch's idle threads spin while this process has its cores to itself, and otherwise sleep.

Waking a thread for each small operation costs a fine-tune a third of its speed. But a thread that
spins on a shared core uses up its turn, and all the others then wait for it, which costs far more.

GNU OpenMP reads its settings only once. Its manual does, however, give a process with more threads
than cores another rule, which is to sleep at once under OMP_WAIT_POLICY=PASSIVE. So a team of
sleeping threads serves as the switch. No arithmetic changes with it.
"""

import ctypes
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import psutil

_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "300000"}  # OpenMP's usual count
_SECONDS_A_LOOK = 0.25
_CROWDED = 0.3  # cores in others' use

_openmp: ctypes.CDLL | None = None


def load_spinning_openmp() -> None:
    """Loads torch's OpenMP ahead of torch, unless this process was given settings for it."""
    global _openmp
    if sys.platform != "linux" or any(name.startswith(("OMP_", "GOMP_")) for name in os.environ):
        return
    if not ((torch := find_spec("torch")) and torch.origin):
        return
    for library in Path(torch.origin).parent.glob("lib/libgomp*"):
        os.environ.update(_SPINNING)
        _openmp = ctypes.CDLL(str(library))
        for name in _SPINNING:  # nothing would stop the threads of another copy or program
            del os.environ[name]


def sleep_when_crowded() -> None:
    """Watches the cores from now on, if that OpenMP is loaded. A fork must call it anew."""
    if _openmp:
        Thread(target=_watch, args=(_openmp,), daemon=True).start()


def _watch(openmp: ctypes.CDLL) -> None:
    def keep_a_team() -> None:
        nothing, size = ctypes.CDLL(None).getpid, len(psutil.Process().cpu_affinity()) + 1
        openmp.GOMP_parallel(nothing, None, size, 0)
        while _is_crowded():
            pass

    while True:
        if _is_crowded():
            owner = Thread(target=keep_a_team, daemon=True)  # the team ends with it
            owner.start()
            owner.join()


def _is_crowded() -> bool:
    """Whether other processes use our cores, as seen over the next moment."""
    cores = psutil.Process().cpu_affinity()

    def others_seconds() -> float:
        times = psutil.cpu_times(percpu=True)
        idle = sum(its.idle + its.iowait for core, its in enumerate(times) if core in cores)
        return float(len(cores) * time.monotonic() - idle - time.process_time())

    before = others_seconds()
    time.sleep(_SECONDS_A_LOOK)
    return others_seconds() - before > _CROWDED * _SECONDS_A_LOOK
