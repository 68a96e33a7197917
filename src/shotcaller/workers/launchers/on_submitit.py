"""A new process for each job: on a Slurm cluster, or on this machine to try that out."""

import json
import logging
import os
import shutil
import signal
import subprocess
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from threading import Event, Lock
from typing import Any

import psutil
from submitit import AutoExecutor, Job, JobEnvironment
from submitit.core.utils import FailedJobError
from submitit.helpers import Checkpointable

from shotcaller.errors import ShotcallerError
from shotcaller.threads import usable_cores
from shotcaller.workers.launchers.engine import Engine, Needs, Shares, temporary_env, thread_share
from shotcaller.workers.launchers.slurm import SlurmQueue, of_the_outer_job
from shotcaller.workers.launchers.worker import POLL_SECONDS, Ticket, exit_with
from shotcaller.workers.launching import JobLost

log = logging.getLogger(__name__)

_SECRETS = "SHOTCALLER_JOB_SECRETS"
# submitit wants its cluster's name before every other setting.
_COMMON_KEYS = (
    *("name", "timeout_min", "nodes", "tasks_per_node"),
    *("cpus_per_task", "gpus_per_node", "mem_gb", "stderr_to_stdout"),
)


class _Requeueable(Checkpointable):
    """What submitit calls, and calls again after pre-emption or a timeout."""

    def __call__(self, ticket: Ticket, command: int | None) -> object:
        if command:
            exit_with(command)
        return replace(
            ticket,
            secrets=tuple(json.loads(os.environ.get(_SECRETS, "[]"))),
            requeue_signal=signal.Signals[f"SIG{JobEnvironment.USR_SIG}"],
        )()


class _Submitit(Engine):
    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        super().__init__(options, needs)
        for key in ("nodes", "tasks_per_node"):
            if options[key] != 1:
                raise self.refusal(key, "a run is one task, which trainer.devices spreads")
        for key in ("cpus_per_task", "timeout_min"):
            if options[key] is not None and options[key] < 1:
                raise self.refusal(key, "it must be 1 or more")
        self._lock = Lock()  # submitit is not written for threads

    @abstractmethod
    def executor(self, folder: str) -> AutoExecutor:
        """An executor with the user's settings, which keeps its files in `folder`."""

    @abstractmethod
    def cancel(self, job: Job[object]) -> None:
        """Ends a job by force."""

    @abstractmethod
    def why_lost(self, job: Job[object]) -> str:
        """What became of a job that ended without a result."""

    def submit_and_wait(self, ticket: Ticket, abandoned: Event) -> object:
        command = None if self.spans_machines else os.getpid()
        # submitit writes the ticket to a file, but hands on the environment.
        with self._lock, temporary_env({_SECRETS: json.dumps(ticket.secrets)}, of_the_outer_job()):
            executor = self.executor(f"{ticket.log.parent}/submitit/%j")
            job = executor.submit(_Requeueable(), replace(ticket, secrets=()), command)
        while not self._is_done(job):
            if abandoned.wait(POLL_SECONDS):
                self.cancel(job)
                raise JobLost("it was stopped")
        if job.paths.result_pickle.exists() and not job.exception():
            return job.result()
        with self._lock:
            raise JobLost(self.why_lost(job))

    def _is_done(self, job: Job[object]) -> bool:
        with self._lock:
            return job.done()


class SubmititSlurm(_Submitit):
    """Keeps `array_parallelism` jobs in Slurm's queue, and submits another as each one ends."""

    spans_machines = True

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        super().__init__(options, needs)
        if options["array_parallelism"] < 1:
            raise self.refusal("array_parallelism", "give the number of jobs to run at once")
        self.workers = int(options["array_parallelism"])
        self._queue = SlurmQueue(options["additional_parameters"].get("clusters"))

    def run(self, ticket: Ticket, abandoned: Event) -> object:
        if not shutil.which("sbatch"):
            raise ShotcallerError(
                "there is no sbatch here: run this on a Slurm login node, "
                "or try it with hydra/launcher=submitit_local"
            )
        if cores := self.options["cpus_per_task"]:
            ticket = replace(ticket, environment=thread_share(cores))
        try:
            return self.submit_and_wait(ticket, abandoned)
        except FailedJobError as error:
            raise ShotcallerError(
                f"Slurm refused the jobs ({' '.join(str(error).split())}): "
                "change the hydra.launcher settings"
            ) from error

    def executor(self, folder: str) -> AutoExecutor:
        options = self.options | {"gpus_per_node": self._gpus_per_node or None}
        executor = AutoExecutor(
            folder, cluster="slurm", slurm_max_num_timeout=options.pop("max_num_timeout")
        )
        del options["_target_"]
        executor.update_parameters(
            **{k if k in _COMMON_KEYS else f"slurm_{k}": value for k, value in options.items()}
        )
        return executor

    def _is_done(self, job: Job[object]) -> bool:
        """submitit would ask sacct, which many clusters lack, and only every ten minutes."""
        with suppress(OSError):  # This makes a network file system look for new files.
            job.paths.folder.chmod(job.paths.folder.stat().st_mode)
        with self._lock:
            return job.paths.result_pickle.exists() or self._queue.has_ended(job.job_id)

    def cancel(self, job: Job[object]) -> None:
        try:
            job.cancel()
            log.info("Cancelled Slurm job %s.", job.job_id)
        except subprocess.CalledProcessError:
            log.warning("A Slurm job may be left. End it with: scancel %s", job.job_id)

    def why_lost(self, job: Job[object]) -> str:
        if job.paths.result_pickle.exists() and "timed-out too many times" in str(job.exception()):
            return (
                f"Slurm job {job.job_id} ran out of time too often: "
                "raise hydra.launcher.timeout_min or hydra.launcher.max_num_timeout"
            )
        state = self._queue.state(job.job_id)
        return f"Slurm job {job.job_id} gave no result (it is {state}; see {job.paths.folder})"

    @cached_property
    def _gpus_per_node(self) -> int:
        """What the run needs, unless the user has asked for GPUs in any of Slurm's ways."""
        options, needs = self.options, self.needs
        if options["gpus_per_node"] is not None:
            return int(options["gpus_per_node"])
        given = {
            key.replace("-", "_"): value
            for key, value in (options | options["additional_parameters"]).items()
            if value is not None
        }
        if not needs.can_use_gpus or any(key.startswith(("gpus", "gres")) for key in given):
            return 0
        if needs.must_use_gpus or _has_gpus(given.get("partition")):
            return needs.devices
        log.warning(
            "Slurm lists no GPUs in this partition, so the runs will use CPUs: "
            "set hydra.launcher.partition, or model.device=cpu if that is what you want."
        )
        return 0


def _has_gpus(partitions: str | None) -> bool:
    """Whether any of these comma-separated partitions has GPUs. None is the default partition."""
    partitions = partitions or os.environ.get("SBATCH_PARTITION")
    listing = subprocess.run(["sinfo", "--noheader", "--format=%P %G"], capture_output=True)
    for line in listing.stdout.decode().splitlines():
        name, _, resources = line.partition(" ")
        is_chosen = name.rstrip("*") in partitions.split(",") if partitions else name.endswith("*")
        if is_chosen and "gpu" in resources:
            return True
    return False


class SubmititLocal(_Submitit):
    """Divides this machine as joblib does. A job's id is that of the process that controls it."""

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        super().__init__(options, needs)
        cores, each = usable_cores(), options["cpus_per_task"]
        workers = max(cores // each, 1) if each else None
        self._shares = Shares(workers, cores, needs)
        self.workers = len(self._shares)

    def run(self, ticket: Ticket, abandoned: Event) -> object:
        with self._shares.borrowed() as (_, share):
            return self.submit_and_wait(replace(ticket, environment=share), abandoned)

    def executor(self, folder: str) -> AutoExecutor:
        executor = AutoExecutor(folder, cluster="local")
        executor.update_parameters(**{key: self.options[key] for key in _COMMON_KEYS})
        return executor

    def cancel(self, job: Job[object]) -> None:
        with suppress(psutil.NoSuchProcess):
            controller = psutil.Process(int(job.job_id))
            for process in (controller, *controller.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def why_lost(self, job: Job[object]) -> str:
        return f"its process died (see {job.paths.folder})"
