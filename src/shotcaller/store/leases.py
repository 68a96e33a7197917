"""Who is doing which run, so that no two processes do the same one.

MLflow has no locks, so a lease is a tag on the experiment. A process writes a tag of its own and
then reads all of them: of two that overlap, at least one sees the other, and steps back.
"""

import json
import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from mlflow.exceptions import MlflowException

from shotcaller.process import uninterrupted
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS, PatientClient
from shotcaller.store.holders import SILENT_SECONDS, Holder, holders_in, work_of, work_under_way

log = logging.getLogger(__name__)

BEAT_SECONDS = 10.0
_BEATS_WATCHED = 3


class Taken(Exception):
    """Another process holds the lease. The message says which."""


class Leases:
    """The leases of one experiment. `work` is the key of a run, the same in every command."""

    def __init__(self, client: PatientClient, experiment_id: str) -> None:
        self._client, self._experiment_id = client, experiment_id
        self._first_seen: dict[Holder, float] = {}

    @contextmanager
    def holding(self, work: str) -> Iterator[threading.Event]:
        """Raises `Taken`, or yields an event that is set if the lease is ever taken away."""
        key = f"{_prefix(work)}{uuid.uuid4().hex}"
        lost, ended = threading.Event(), threading.Event()
        beating = threading.Thread(target=self._beat, args=(key, lost, ended), daemon=True)
        try:
            self._acquire(work, key)
            with uninterrupted():
                beating.start()
            yield lost
        finally:
            ended.set()
            if beating.is_alive():
                beating.join(timeout=1)
            # A lease that stays behind expires.
            with self._client.without_waiting(), suppress(*STORE_ERRORS):
                self._release(key)

    def holder(self, work: str) -> Holder | None:
        return next(iter(self.living(_prefix(work)).values()), None)

    def work_under_way(self, listen: bool = False) -> set[str]:
        """Writes nothing, and takes a holder that has long been silent for dead.

        With `listen` it goes by `living`, which is slower and sure.
        """
        return set(map(work_of, self.living())) if listen else work_under_way(self._tags())

    def living(self, prefix: str = schema.LEASE) -> dict[str, Holder]:
        """The leases of living processes, by tag. The others are deleted."""
        holders = self._read(prefix)
        dead = {key for key, holder in holders.items() if holder.is_known_dead}
        silent = {k for k, holder in holders.items() if self._age(holder) > SILENT_SECONDS} - dead
        if silent:
            # Its clock may be behind, or the store may have been away: listen before judging.
            log.info("Checking whether %s is alive.", holders[min(silent)])
            time.sleep(_BEATS_WATCHED * BEAT_SECONDS)
            before, holders = holders, self._read(prefix)
            dead |= {key for key in silent if holders.get(key) == before[key]}
        for key in dead:
            with suppress(*STORE_ERRORS):  # another command may have been quicker
                self._release(key)
        return {key: holder for key, holder in holders.items() if key not in dead}

    def _age(self, holder: Holder) -> float:
        """By our own watch too, since a beat from a clock that is ahead would never grow old."""
        now = time.monotonic()
        return max(time.time() - holder.beat, now - self._first_seen.setdefault(holder, now))

    def _acquire(self, work: str, key: str) -> None:
        while True:
            if holder := self.holder(work):
                raise Taken(str(holder))
            self._write(key)
            if self._read(_prefix(work)).keys() == {key}:
                return
            self._release(key)
            time.sleep(random.SystemRandom().uniform(0, 0.5))

    def _beat(self, key: str, lost: threading.Event, ended: threading.Event) -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(*STORE_ERRORS):
                if not self._read(key):
                    lost.set()
                    return
                if not ended.is_set():
                    self._write(key)

    def _write(self, key: str) -> None:
        value = json.dumps(asdict(Holder.this_process()))
        self._client.set_experiment_tag(self._experiment_id, key, value)

    def _release(self, key: str) -> None:
        try:
            self._client.delete_experiment_tag(self._experiment_id, key)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            # A server of MLflow 2 cannot delete an experiment's tag, so there it is emptied.
            self._client.set_experiment_tag(self._experiment_id, key, "")

    def _read(self, prefix: str) -> dict[str, Holder]:
        return holders_in(self._tags(), prefix)

    def _tags(self) -> dict[str, str]:
        return dict(self._client.get_experiment(self._experiment_id).tags)


def _prefix(work: str) -> str:
    return f"{schema.LEASE}{work}."
