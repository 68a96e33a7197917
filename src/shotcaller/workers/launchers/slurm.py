"""What Slurm says of the user's jobs, and what a new job must not inherit from another."""

import math
import os
import subprocess
import time
from contextlib import suppress

_SECONDS_BETWEEN_LOOKS = 10
_UNLISTED = "no longer listed"
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT", _UNLISTED),
)
_TO_REACH_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


def of_the_outer_job() -> list[str]:
    """The variables that describe the job that this is in, such as its CPU binding and memory.

    srun would apply them to a job that is submitted from here. SBATCH_* are the user's, and stay.
    """
    if "SLURM_JOB_ID" not in os.environ:
        return []
    names = (name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SRUN_")))
    return [name for name in names if name not in _TO_REACH_SLURM]


class SlurmQueue:
    """The states of jobs by squeue, which needs no accounting. One call serves all of them."""

    def __init__(self, clusters: str | None = None) -> None:
        self._clusters = clusters or os.environ.get("SBATCH_CLUSTERS")
        self._looked_at = -math.inf
        self._states: dict[str, str] = {}
        self._ended_looks: dict[str, int] = {}  # in a row, for each job that was asked about

    def state(self, job_id: str) -> str:
        """At the last look."""
        return self._states.get(job_id, _UNLISTED)

    def has_ended(self, job_id: str) -> bool:
        """True at the second look that says so: a job may be requeued, or its result be late."""
        self._ended_looks.setdefault(job_id, 0)
        if time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            # A controller that does not answer says nothing about the jobs.
            with suppress(OSError, subprocess.SubprocessError):
                self._look()
            self._looked_at = time.monotonic()
        return self._ended_looks[job_id] >= 2

    def _look(self) -> None:
        command = ["squeue", "--noheader", "--all", "--states=all", "--format=%i %T"]
        command += [f"--user={os.getuid()}"]
        command += [f"--clusters={self._clusters}"] if self._clusters else []
        unfiltered = {key: text for key, text in os.environ.items() if "SQUEUE_" not in key}
        said = subprocess.run(command, capture_output=True, check=True, env=unfiltered, timeout=60)
        lines = (line.strip().partition(" ") for line in said.stdout.decode().splitlines())
        self._states = {job_id: state for job_id, _, state in lines}
        for job_id, looks in self._ended_looks.items():
            self._ended_looks[job_id] = looks + 1 if self.state(job_id) in _ENDED else 0
