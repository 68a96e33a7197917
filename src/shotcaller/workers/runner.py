"""Getting orders done, here or through a launcher, and saying how each one went."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from dataclasses import replace
from functools import partial

from shotcaller.errors import HaltError
from shotcaller.report.terminal import points
from shotcaller.runs.orders import Busy, Done, Ending, Failed, Order
from shotcaller.runs.planner import Planner
from shotcaller.runs.reuse import Action, decide
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.client import check_reachable
from shotcaller.store.location import locate_store
from shotcaller.store.store import Store
from shotcaller.workers.launching import JobLost, Launcher
from shotcaller.workers.supervisor import supervise

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_MOST_AHEAD = 32  # slices of a candidate that are scored before they are asked for


def check_store(settings: RunSettings) -> None:
    """Refuses a server that does not answer, before planning, which can take minutes."""
    check_reachable(locate_store(settings.tracking))


class Runner:
    """Does orders in this process, one by one, or on a launcher's workers.

    An order that another command is doing comes last, when its run can be reused. `total` is the
    number of orders, if that is known, for the messages.
    """

    def __init__(
        self, planner: Planner, launcher: Launcher | None, total: int | None = None
    ) -> None:
        self._planner, self._launcher, self._total = planner, launcher, total
        self._numbers: dict[str, int] = {}
        self._queued: deque[Order] = deque()
        self._launched: dict[Future[Ending | Busy], Order] = {}
        self._elsewhere: list[Order] = []
        self._batcher = _Batcher()
        self._session = uuid.uuid4().hex

    def do(self, orders: Sequence[Order]) -> Iterator[tuple[Order, Ending]]:
        """Each order and its ending, as they come. No earlier run may be under way.

        Slices do not wait for runs, and a candidate's later slices may come with those asked for.
        """
        if slices := [order for order in orders if order.is_slice]:
            yield from self._do_slices(slices)
        if runs := [order for order in orders if not order.is_slice]:
            self._queued += runs
            while self._unfinished:
                yield self._next_ending()

    def until_a_worker_is_free(self, orders: Sequence[Order]) -> Iterator[tuple[Order, Ending]]:
        """Adds runs to those under way, and yields one or more endings, until more would fit."""
        self._queued += orders
        yield self._next_ending()
        while self._unfinished >= self._workers or any(job.done() for job in self._launched):
            yield self._next_ending()

    def _do_slices(self, wanted: Sequence[Order]) -> Iterator[tuple[Order, Ending]]:
        batches, started = self._batcher.batches(wanted, self._workers), time.perf_counter()
        for order, ending in self._do_batches(batches):
            assert not isinstance(ending, Busy)  # a slice has no lease
            _halt_if_told(ending)
            self._batcher.note_ending(order, ending)
            yield order, ending
        self._batcher.note_wait(batches, time.perf_counter() - started)

    def _do_batches(self, batches: list[list[Order]]) -> Iterator[tuple[Order, Ending | Busy]]:
        if not self._launcher:
            yield from ((order, supervise(order)) for order in batches[0])
            return
        jobs = {self._launcher.submit("slices", partial(_supervise_each, b)): b for b in batches}
        for job in as_completed(jobs):
            try:
                yield from zip(jobs[job], job.result(), strict=True)
            except JobLost as lost:
                yield from ((order, Failed(str(lost), lost=True)) for order in jobs[job])

    @property
    def _workers(self) -> int:
        return self._launcher.workers if self._launcher else 1

    @property
    def _unfinished(self) -> int:
        return len(self._queued) + len(self._launched) + len(self._elsewhere)

    def _next_ending(self) -> tuple[Order, Ending]:
        while True:
            order, ending = self._next_attempt()
            if not isinstance(ending, Busy):
                _halt_if_told(ending)
                self._show(order, ending)
                return order, ending
            self._elsewhere.append(order)
            self._say(order, f"is under way in {ending.holder}")

    def _next_attempt(self) -> tuple[Order, Ending | Busy]:
        while True:
            while self._queued:
                order = self._queued.popleft()
                if reused := self._reusable(order):
                    return order, reused
                sent = replace(order, session=self._session) if order.is_light else order
                if not self._launcher:
                    last_step = "is refitted" if order.refits else "is scored on the Test tasks"
                    self._say(order, last_step if order.run_id else "")
                    return order, supervise(sent)
                self._launched[self._launcher.submit(order.name, partial(supervise, sent))] = order
            if not self._launched:
                time.sleep(_POLL_SECONDS)
            elif ended := wait(self._launched, _POLL_SECONDS, FIRST_COMPLETED).done:
                return self._collect(ended.pop())
            free = [o for o in self._elsewhere if not self._store(o).leases.holder(o.work)]
            self._elsewhere = [order for order in self._elsewhere if order not in free]
            self._queued += free

    def _collect(self, job: Future[Ending | Busy]) -> tuple[Order, Ending | Busy]:
        order = self._launched.pop(job)
        try:
            return order, job.result()
        except JobLost as lost:
            self._store(order).reconcile()
            finished = self._reusable(order)
            return order, Done(finished.run_id) if finished else Failed(str(lost), lost=True)

    def _reusable(self, order: Order) -> Done | None:
        decision = decide(self._store(order), order)
        if decision.run and decision.action is Action.REUSE:
            return Done(decision.run.id, reused=True)
        return None

    def _show(self, order: Order, ending: Ending) -> None:
        if isinstance(ending, Failed):
            # The command's last line gives the cause of a lone run's failure.
            if self._total != 1:
                log.error("%s failed: %s", order.name, self.explain(order, ending))
        elif order.run_id:
            return
        elif ending.reused:
            self._say(order, f"is already logged, as run {ending.run_id}")
        elif self._launcher:
            fresh = self._store(order).run(ending.run_id).metrics.get(schema.FRESH_DEV)
            self._say(order, "is done" if fresh is None else f"is done: fresh Dev {points(fresh)}")

    def explain(self, order: Order, failed: Failed) -> str:
        """The cause of a failure, and where the run's log is."""
        if failed.run_id is None:
            return failed.cause
        artifacts = self._store(order).artifacts(failed.run_id)
        return f"{failed.cause} (log: {artifacts.whereabouts(schema.LOG_FILE)})"

    def _say(self, order: Order, news: str = "") -> None:
        label = ""
        if self._total != 1 and not order.run_id:
            number = self._numbers.setdefault(order.id, len(self._numbers) + 1)
            label = f"[{number}/{self._total}]" if self._total else f"[run {number}]"
        extent = f"up to epoch {order.until_epoch}" if order.until_epoch else ""
        log.info("%s", " ".join(filter(None, (label, order.name, extent, news))))

    def _store(self, order: Order) -> Store:
        return self._planner.store(order.settings)


def _halt_if_told(ending: Ending) -> None:
    if isinstance(ending, Failed) and ending.halts:
        raise HaltError(ending.cause)


def _supervise_each(orders: Sequence[Order]) -> list[Ending | Busy]:
    return [supervise(order) for order in orders]


class _Batcher:
    """Makes a batch of slices for each worker, going by the time that earlier ones took.

    Where a batch costs much besides its slices, because each job waits in a queue or the models
    do not fit in memory together, it adds each candidate's next slices as well.
    """

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}  # of each candidate's latest slice, by order
        # Each time, how many rounds could have been scored in the time that was lost.
        self._rounds_lost = [0.0]

    def batches(self, wanted: Sequence[Order], workers: int) -> list[list[Order]]:
        """Of about equal cost, with the slices of a model side by side."""
        orders = self._with_later_ones(wanted)
        orders.sort(key=lambda order: (order.tags[schema.WEIGHTS], order.name))
        costs = [self._cost(order) or max(self._seconds.values(), default=1) for order in orders]
        batches: list[list[Order]] = [[] for _ in range(workers)]
        share, before = sum(costs) / workers, 0.0
        for order, cost in zip(orders, costs, strict=True):
            batches[int((before + cost / 2) / share)].append(order)
            before += cost
        return [batch for batch in batches if batch]

    def note_ending(self, order: Order, ending: Ending) -> None:
        """Remembers how long the candidate's slice took."""
        if isinstance(ending, Done):
            self._seconds[order.id] = ending.seconds

    def note_wait(self, batches: Iterable[Sequence[Order]], seconds: float) -> None:
        """Takes the time from the start of the latest batches to their last ending."""
        if busy := max(sum(map(self._cost, batch)) for batch in batches):
            self._rounds_lost.append(max(seconds - busy, 0.0) / busy * (1 + self._ahead))

    @property
    def _ahead(self) -> int:
        # One slow batch is no pattern: it started a process, or loaded a model.
        return min(int(min(self._rounds_lost[-2:])), _MOST_AHEAD)

    def _cost(self, order: Order) -> float:
        return self._seconds.get(order.id, 0.0)

    def _with_later_ones(self, wanted: Sequence[Order]) -> list[Order]:
        """Never more than a candidate has had already, since it may drop out at any time."""
        orders = {}
        for order in wanted:
            first = order.slice_number
            for number in range(first, first + 1 + min(self._ahead, first)):
                orders[order.id, number] = replace(
                    order, slice_number=number, is_timed=order.is_timed and number == first
                )
        return list(orders.values())
