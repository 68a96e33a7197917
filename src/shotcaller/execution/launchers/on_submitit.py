"""A new process for each job: on a Slurm cluster, or on this machine to try that out."""

import logging
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
from submitit import JobEnvironment, SlurmJob
from submitit.core.utils import UncompletedJobError, environment_variables

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.choice import LauncherChoice
from shotcaller.execution.launchers.engine import Engine, Needs, as_environment, launch
from shotcaller.execution.launchers.shares import divide, thread_share, visible_gpus
from shotcaller.execution.launchers.tickets import Ticket
from shotcaller.execution.launchers.worker import Worker

log = logging.getLogger(__name__)


class _Submitit(Engine):
    def __init__(self, choice: LauncherChoice, needs: Needs) -> None:
        super().__init__(choice, needs)
        for key in ("nodes", "tasks_per_node"):
            if self.options[key] != 1:
                raise self.refusal(key, "a run is one task, which trainer.devices spreads")
        for key in ("cpus_per_task", "timeout_min"):
            if self.options[key] is not None and self.options[key] < 1:
                raise self.refusal(key, "it must be 1 or more")
        self._folder: Path | None = None

    def submit(self, tickets: Sequence[Ticket], secrets: list[str], worker: Worker) -> None:
        self._folder = _submitit_folder(tickets[0])
        worker = replace(worker, requeue_signal=signal.Signals[f"SIG{JobEnvironment.USR_SIG}"])
        # submitit writes the worker to a file, but hands on the environment.
        with environment_variables(**as_environment(secrets)):
            launch(self.plugin(worker, {"submitit_folder": f"{self._folder}/%j"}), tickets)

    def ids(self) -> list[str]:
        """Of the latest batch, in its order. The plugin keeps its jobs to itself."""
        pickles = self._folder.glob("*/*_submitted.pkl") if self._folder else ()
        names = [path.parent.name for path in pickles]
        return sorted(names, key=lambda name: [int(part) for part in name.split("_")])


class SubmititSlurm(_Submitit):
    def __init__(self, choice: LauncherChoice, needs: Needs) -> None:
        super().__init__(choice, needs)
        if self.options["array_parallelism"] < 1:
            raise self.refusal("array_parallelism", "give the number of jobs to run at once")
        self._numbers: list[int] = []
        self._busy = False

    @property
    def workers(self) -> int:
        return int(self.options["array_parallelism"])

    def run(self, tickets: Sequence[Ticket], secrets: list[str]) -> None:
        if not shutil.which("sbatch"):
            raise ShotcallerError(
                "there is no sbatch here: run this on a Slurm login node, "
                "or try it with hydra/launcher=submitit_local"
            )
        self._numbers, self._busy = [ticket.number for ticket in tickets], True
        cores = self.options["cpus_per_task"]
        worker = Worker(tickets[0].folder, Path.cwd(), thread_share(cores) if cores else {})
        log.info("Submitting to Slurm. squeue --name=%s shows the queue.", self.options["name"])
        try:
            self.submit(tickets, secrets, worker)
        except UncompletedJobError as error:
            if not self.ids():
                raise ShotcallerError(
                    f"Slurm refused the jobs ({' '.join(str(error).split())}): "
                    "change the hydra.launcher settings"
                ) from error
            # The plugin gives up at the first job that died, while the others still run.
            for ticket, job_id in zip(tickets, self.ids(), strict=True):
                if not ticket.is_answered:
                    SlurmJob(f"{self._folder}/%j", job_id).wait()
        self._busy = False

    def fate(self, ticket: Ticket) -> str:
        job_id = self.ids()[self._numbers.index(ticket.number)]
        job: SlurmJob[object] = SlurmJob(f"{self._folder}/%j", job_id)
        if job.paths.result_pickle.exists() and ticket.starts > self.options["max_num_timeout"]:
            return (
                f"Slurm job {job_id} ran out of time {ticket.starts} times: "
                "raise hydra.launcher.timeout_min or hydra.launcher.max_num_timeout"
            )
        return f"Slurm job {job_id} ended as {job.state} (see {job.paths.folder})"

    def close(self) -> None:
        if self._busy and (arrays := sorted({name.partition("_")[0] for name in self.ids()})):
            if subprocess.run(["scancel", *arrays], check=False).returncode:
                log.warning("Slurm jobs may be left. End them with: scancel %s", " ".join(arrays))
            else:
                log.info("Cancelled Slurm job %s.", ", ".join(arrays))


class SubmititLocal(_Submitit):
    def __init__(self, choice: LauncherChoice, needs: Needs) -> None:
        super().__init__(choice, needs)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        each = self.options["cpus_per_task"]
        workers = max((cores or 1) // each, 1) if each else None
        gpus = visible_gpus() if needs.gpus else []
        self._shares = divide(workers, needs.devices, cores or 1, gpus)

    @property
    def workers(self) -> int:
        return len(self._shares)

    def run(self, tickets: Sequence[Ticket], secrets: list[str]) -> None:
        """In waves, because the local executor has no queue and starts all that it is given."""
        worker = Worker(tickets[0].folder, Path.cwd(), {}, tuple(self._shares), os.getpid())
        # What this thread starts inherits it. On Ctrl-C submitit would kill a job within a second.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        for start in range(0, len(tickets), self.workers):
            if tickets[start].is_withdrawn:
                return
            with suppress(UncompletedJobError):
                self.submit(tickets[start : start + self.workers], secrets, worker)
            psutil.wait_procs(self._controllers())

    def fate(self, ticket: Ticket) -> str:
        return f"its process died (see {ticket.log} and {ticket.folder / 'submitit'})"

    def close(self) -> None:
        for controller in self._controllers():
            with suppress(psutil.NoSuchProcess):
                for process in (controller, *controller.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()

    def _controllers(self) -> list[psutil.Process]:
        """A local job's id is its process's."""
        ids = self.ids()
        return [child for child in psutil.Process().children() if str(child.pid) in ids]


def _submitit_folder(first: Ticket) -> Path:
    return first.folder / "submitit" / f"from-{first.number}"
