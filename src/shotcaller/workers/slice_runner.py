"""Getting slices scored, here or through a launcher."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event

from shotcaller.redaction import without_credentials
from shotcaller.runs.orders import Failed, SliceOrder, SliceScore
from shotcaller.store import with_our_settings
from shotcaller.workers.launching import JobLost, Launcher
from shotcaller.workers.messages import Ended, Line
from shotcaller.workers.run_client import execute

SliceEnding = SliceScore | Failed

_MOST_AHEAD = 32


class SliceRunner:
    """Scores slices in processes that keep their models loaded.

    Where a batch costs much besides its slices, because each job waits in a queue or the models
    do not fit in memory together, it scores each candidate's next slices as well.
    """

    def __init__(self, launcher: Launcher | None) -> None:
        self._launcher = launcher
        self._seconds: dict[str, float] = {}  # of each candidate's latest slice, by order
        # For each batch, how many rounds could have been scored in the time that it lost.
        self._rounds_lost = [0.0]

    def do(self, wanted: Sequence[SliceOrder]) -> Iterator[tuple[SliceOrder, SliceEnding]]:
        """The endings of these slices and perhaps of later ones, as they come."""
        # One slow batch is no pattern: it started a process, or loaded a model.
        ahead = min(int(min(self._rounds_lost[-2:])), _MOST_AHEAD)
        jobs = self._divided(_with_later_ones(wanted, ahead))
        started = time.perf_counter()
        for order, ending in self._launched(jobs) if self._launcher else scored(jobs[0]):
            if isinstance(ending, SliceScore):
                self._seconds[order.candidate.id] = ending.seconds
            yield order, ending
        if busy := max(sum(map(self._cost, job)) for job in jobs):
            lost = max(time.perf_counter() - started - busy, 0.0)
            self._rounds_lost.append(lost / busy * (1 + ahead))

    def _cost(self, order: SliceOrder) -> float:
        return self._seconds.get(order.candidate.id, 0.0)

    def _divided(self, orders: Sequence[SliceOrder]) -> list[list[SliceOrder]]:
        """A job of about equal cost for each worker, with the slices of a model side by side."""
        orders = sorted(orders, key=lambda order: (order.weights, order.candidate.name))
        costs = [self._cost(order) or max(self._seconds.values(), default=1) for order in orders]
        jobs: list[list[SliceOrder]] = [[] for _ in range(self._workers)]
        share, before = sum(costs) / len(jobs), 0.0
        for order, cost in zip(orders, costs, strict=True):
            jobs[int((before + cost / 2) / share)].append(order)
            before += cost
        return [job for job in jobs if job]

    @property
    def _workers(self) -> int:
        return self._launcher.workers if self._launcher else 1

    def _launched(self, jobs: list[list[SliceOrder]]) -> Iterator[tuple[SliceOrder, SliceEnding]]:
        assert self._launcher is not None
        futures = {self._launcher.submit("slices", partial(_endings, job)): job for job in jobs}
        for future in as_completed(futures):
            job = futures[future]
            try:
                yield from zip(job, future.result(), strict=True)
            except JobLost as lost:
                yield from ((order, Failed(str(lost))) for order in job)


def scored(orders: Sequence[SliceOrder]) -> Iterator[tuple[SliceOrder, SliceEnding]]:
    """Scores slices on this machine, one by one."""
    for order in orders:
        ending = _attempt(order)
        # A failure ends the process, and may be due to the other models that it held.
        yield order, _attempt(order) if isinstance(ending, Failed) else ending


def _endings(orders: Sequence[SliceOrder]) -> list[SliceEnding]:
    return [ending for _, ending in scored(orders)]


def _attempt(order: SliceOrder) -> SliceEnding:
    order, lines = replace(order, variables=with_our_settings(os.environ)), []
    ending: SliceEnding = Failed("it gave no score")
    with closing(execute(order, lease_lost=Event())) as messages:
        for message in messages:
            match message:
                case Line(level, text):
                    lines.append((level, text))
                case SliceScore():
                    ending = replace(message, lines=tuple(lines))
                case Ended(Failed(cause)):
                    ending = Failed(without_credentials(" ".join(cause.splitlines())))
    return ending


def _with_later_ones(wanted: Sequence[SliceOrder], ahead: int) -> list[SliceOrder]:
    """Never more than a candidate has had already, since it may drop out at any time."""
    orders = {
        (order.candidate.id, number): replace(order, number=number)
        for order in wanted
        for number in range(order.number, order.number + 1 + min(ahead, order.number))
    }
    return list(orders.values())
