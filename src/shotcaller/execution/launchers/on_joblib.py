"""Several workers on this machine, which live from batch to batch."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from shotcaller.execution.launchers.choice import LauncherChoice
from shotcaller.execution.launchers.engine import Engine, Needs, as_environment, launch
from shotcaller.execution.launchers.shares import divide, visible_gpus
from shotcaller.execution.launchers.tickets import Ticket
from shotcaller.execution.launchers.worker import Worker, serve

log = logging.getLogger(__name__)

_TRIES_IN_COMPANY = 2
_IDLE_SECONDS = 14 * 24 * 3600  # a new worker would spend seconds on importing torch again


class Joblib(Engine):
    def __init__(self, choice: LauncherChoice, needs: Needs) -> None:
        super().__init__(choice, needs)
        wanted = self.options["n_jobs"]
        if wanted < 1 and wanted != -1:
            raise self.refusal("n_jobs", "give the number of workers, or -1 for as many as fit")
        gpus = visible_gpus() if needs.gpus else []
        self._shares = divide(None if wanted == -1 else wanted, needs.devices, cpu_count(), gpus)
        self._started = False

    @property
    def workers(self) -> int:
        return len(self._shares)

    def run(self, tickets: Sequence[Ticket], secrets: list[str]) -> None:
        """When one worker dies joblib kills the rest, so a job is blamed only if it dies alone."""
        worker = Worker(tickets[0].folder, Path.cwd(), as_environment(secrets), tuple(self._shares))
        while batch := [t for t in _open(tickets) if t.starts < _TRIES_IN_COMPANY]:
            starts = sum(ticket.starts for ticket in batch)
            try:
                self._launch(batch, worker)
                break
            except TerminatedWorkerError:
                if sum(ticket.starts for ticket in batch) == starts:
                    raise
                if _open(tickets):
                    log.warning("A worker died. The unfinished jobs start again.")
        for ticket in tickets:
            if _open([ticket]):
                try:
                    self._launch([ticket], worker)
                except TerminatedWorkerError:
                    continue

    def _launch(self, tickets: Sequence[Ticket], worker: Worker) -> None:
        self._started = True
        plugin: Any = self.plugin(worker, {"n_jobs": self.workers})
        plugin.joblib.update(
            idle_worker_timeout=_IDLE_SECONDS, initializer=serve, initargs=(os.getpid(),)
        )
        launch(plugin, tickets)

    def close(self) -> None:
        if self._started:
            get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def _open(tickets: Sequence[Ticket]) -> list[Ticket]:
    return [ticket for ticket in tickets if not (ticket.is_answered or ticket.is_withdrawn)]
