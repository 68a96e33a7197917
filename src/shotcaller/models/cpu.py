"""Two process-wide defaults that cost a CPU much time."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KEPT_BYTES = 512 * 2**20


def tune_process() -> None:
    # A sharp softmax yields denormal numbers, which are slow and too small to matter.
    torch.set_flush_denormal(True)
    # glibc gives each large tensor back to the system, and faults the next one in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
