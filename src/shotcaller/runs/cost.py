"""How long a run has worked, over all the processes that took it further."""

import time

from shotcaller.store import schema
from shotcaller.store.run_log import RunLog


class Cost:
    """A clock that starts at the cost of the epoch that the run continues from."""

    def __init__(self, run: RunLog) -> None:
        epoch = int(run.tag(schema.RESUME_EPOCH) or 0)
        self._run = run
        self._zero = time.perf_counter() - float(run.tag(schema.seconds_tag(epoch)) or 0)

    def record_epoch(self, epoch: int) -> None:
        self._record(schema.seconds_tag(epoch))

    def record_total(self) -> None:
        self._record(schema.SECONDS)

    def _record(self, tag: str) -> None:
        self._run.tags({tag: f"{time.perf_counter() - self._zero:.3f}"})
