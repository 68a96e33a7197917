"""The GPUs that this process may use, found without torch, which is slow and claims memory."""

import os
import platform
import subprocess
from contextlib import suppress
from pathlib import Path

# ROCm obeys the first of these that is set, and CUDA only the last.
VISIBILITY_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_DEVICE_FILES = Path("/dev")


def visible_gpus() -> list[str]:
    """NVIDIA's, AMD's or Apple's GPUs, by the names that `VISIBILITY_VARIABLES` take."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return ["0"]
    for variable in VISIBILITY_VARIABLES:
        if variable in os.environ:
            return _listed_in(variable)
    return nvidia_gpus("uuid") or _amd_gpus()


def nvidia_gpus(field: str) -> list[str]:
    """What nvidia-smi says of each GPU, as in `driver_version`. Empty if it does not answer."""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return []


def _listed_in(variable: str) -> list[str]:
    names = os.environ[variable].replace(",", " ").split()
    # The list is read up to its first invalid entry, so -1 hides every GPU.
    return names[: names.index("-1")] if "-1" in names else names


def _amd_gpus() -> list[str]:
    # Slurm narrows them with this variable, and the other two count within what it leaves.
    if "ROCR_VISIBLE_DEVICES" in os.environ:
        count = len(_listed_in("ROCR_VISIBLE_DEVICES"))
    else:
        count = sum(map(_is_open_gpu, _AMD_NODES.glob("*/properties")))
    return [str(number) for number in range(count)]


def _is_open_gpu(node: Path) -> bool:
    """The kernel lists CPUs too, and GPUs that this user or container may not open."""
    with suppress(OSError):
        facts = dict(line.split() for line in node.read_text().splitlines())
        files = "kfd", f"dri/renderD{facts.get('drm_render_minor')}"
        is_gpu = facts.get("simd_count", "0") != "0"
        return is_gpu and all(os.access(_DEVICE_FILES / file, os.W_OK) for file in files)
    return False
