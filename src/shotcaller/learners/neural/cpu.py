"""Process-wide defaults that cost a CPU much time, and the private operators that save some."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable
from functools import cache

import torch

from shotcaller.learners.host import is_guest

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KEPT_BYTES = 512 * 2**20
_KEPT_KERNELS = 32


@cache
def operator_works(gain: str, trial: Callable[[], None]) -> bool:
    """Whether `trial` of a private operator passes. Any release of torch may change one."""
    try:
        trial()
    except Exception as error:
        log.warning(
            "Scoring does without %s, which torch %s does not offer (%s). It is a little slower.",
            *(gain, torch.__version__, type(error).__name__),
        )
        return False
    return True


def tune_process() -> None:
    """Sets the defaults that suit a process which runs models, unless it is another program's."""
    if is_guest():
        return
    # A sharp softmax yields denormal numbers, which are slow and too small to matter.
    torch.set_flush_denormal(True)
    # oneDNN and torch each keep 1,024 kernels, one for each shape. Few shapes recur, and the
    # kernels lie between the large tensors, so that the heap would grow by gigabytes.
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, str(_KEPT_KERNELS))
    # glibc gives each large tensor back to the system, and faults the next one in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
