"""How many threads the numerical libraries get, and how those wait. Nothing heavy is imported."""

import os
from collections.abc import Mapping

from shotcaller.spinning import load_spinning_openmp

_COUNTS = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")  # of torch and BLAS, and of the tokenizers
_COUNTS_OF_BLAS = {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}


def usable_cores() -> int:
    """The machine's cores, or fewer if a container's quota or this process's affinity says so."""
    from joblib import cpu_count  # noqa: PLC0415

    return int(cpu_count())


def with_thread_defaults(variables: Mapping[str, str]) -> dict[str, str]:
    """The environment for a process that runs models. What is set already stands."""
    defaults = {"OMP_WAIT_POLICY": "PASSIVE"}  # see spinning.py
    # With the whole machine, the libraries know better which of its cores are worth a thread.
    if (cores := usable_cores()) < (os.cpu_count() or 1):
        defaults |= dict.fromkeys(_COUNTS, str(cores))
    return {**defaults, **variables}


def share_cores() -> None:
    """Gives those defaults to a process of Shotcaller's own, before it imports torch."""
    from threadpoolctl import threadpool_limits  # noqa: PLC0415

    variables = with_thread_defaults(os.environ)
    if "OMP_NUM_THREADS" in variables and not _COUNTS_OF_BLAS & os.environ.keys():
        threadpool_limits(usable_cores())  # NumPy is loaded by now
    if "OMP_NUM_THREADS" not in variables:  # and so the whole machine is ours to use
        load_spinning_openmp()
    os.environ.update(variables)
