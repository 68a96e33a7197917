"""Workers on this machine, which last as long as the command, in joblib's loky processes."""

import math
import os
import time
from concurrent.futures import wait
from multiprocessing import resource_tracker
from threading import Event
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from shotcaller.threads import usable_cores
from shotcaller.workers.launchers.engine import Engine, Needs, Shares
from shotcaller.workers.launchers.worker import POLL_SECONDS, Ticket, exit_with
from shotcaller.workers.launching import JobLost


class Joblib(Engine):
    """Each worker is a pool of one, because loky ends a whole pool when one of its workers dies."""

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        super().__init__(options, needs)
        wanted = options["n_jobs"]
        if wanted < 1 and wanted != -1:
            raise self.refusal("n_jobs", "give the number of workers, or -1 for as many as fit")
        self._shares = Shares(None if wanted == -1 else wanted, usable_cores(), needs)
        self.workers = len(self._shares)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        if self.workers > 1:
            # Left to loky, this would unblock Ctrl-C in the thread that starts the first worker.
            resource_tracker.ensure_running()

    def run(self, ticket: Ticket, abandoned: Event) -> object:
        with self._shares.borrowed() as (number, share):
            if number not in self._pools:
                self._pools[number] = ProcessPoolExecutor(
                    1, initializer=exit_with, initargs=(os.getpid(),), env=share
                )
            deadline = time.monotonic() + (self.options["timeout"] or math.inf)
            try:
                job = self._pools[number].submit(ticket)
                while not wait([job], POLL_SECONDS).done:
                    if abandoned.is_set() or time.monotonic() > deadline:
                        self._end(number)
                        raise JobLost("it took longer than hydra.launcher.timeout allows")
                return job.result()
            except BrokenProcessPool as error:
                self._end(number)
                raise JobLost(f"its worker died (see {ticket.log})") from error

    def close(self) -> None:
        for number in list(self._pools):
            self._end(number)

    def _end(self, number: int) -> None:
        self._pools.pop(number).shutdown(kill_workers=True)
