"""Getting a batch of runs done, here or through a launcher, and saying how each one went."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launching import Launcher, Lost
from shotcaller.execution.run_client import warm_up
from shotcaller.execution.supervisor import supervise
from shotcaller.planning import reuse
from shotcaller.planning.orders import Busy, Done, Failed, Order, Step
from shotcaller.planning.plan import Plan
from shotcaller.planning.planner import Planner
from shotcaller.planning.settings import RunSettings
from shotcaller.redaction import without_credentials
from shotcaller.reporting.scores import points
from shotcaller.tracking import schema
from shotcaller.tracking.client import STORE_ERRORS, check_reachable
from shotcaller.tracking.location import locate_store
from shotcaller.tracking.store import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 2


def get_ready(settings: RunSettings, launcher: Launcher | None) -> None:
    """Before planning, which can take minutes."""
    check_reachable(locate_store(settings.tracking))
    if launcher is None:
        warm_up()


def order_for(
    plan: Plan, steps: Sequence[Step], swept: Sequence[str] = (), parent: str | None = None
) -> Order:
    """In a sweep a run is named by what is `swept`, since MLflow's UI cuts long names short."""
    tags = plan.tags | ({schema.PARENT: parent} if parent else {})
    if swept:
        tags[schema.SWEPT] = " ".join(map(without_credentials, swept))
    steps = tuple(step for step in steps if step != "test" or plan.suite.test)
    return Order(
        plan.settings, steps, tags.get(schema.SWEPT, plan.run_name), tags, plan.measurement
    )


class Runner:
    def __init__(
        self, planner: Planner, launcher: Launcher | None, total: int | None = None
    ) -> None:
        self._planner, self._launcher, self._total = planner, launcher, total
        self._numbers: dict[str, int] = {}
        self._shown: set[str] = set()

    def do(self, orders: Sequence[Order]) -> Iterator[tuple[int, Done | Failed]]:
        """Each order's index and ending, as they come. Runs under way elsewhere come last."""
        pending = dict(enumerate(orders))
        while pending:
            busy = {}
            for index, ending in self._attempt(pending):
                if isinstance(ending, Busy):
                    busy[index] = pending[index]
                    self._say(pending[index], f"is under way in {ending.holder}")
                    continue
                self._show(pending[index], ending)
                yield index, ending
            if pending := busy:
                self._wait_for_one(list(busy.values()))

    def _attempt(self, orders: dict[int, Order]) -> Iterator[tuple[int, Done | Failed | Busy]]:
        to_launch = {}
        for index, order in orders.items():
            if reused := self._reusable(order):
                yield index, reused
            elif self._launcher:
                to_launch[index] = order
            else:
                self._say(order, "is scored on the Test tasks" * bool(order.run_id))
                yield index, supervise(order)
        if not to_launch or not self._launcher:
            return
        log.info("Launching %d run%s.", len(to_launch), "s" * (len(to_launch) > 1))
        with self._watching(list(to_launch.values())):
            endings = self._launcher.launch([partial(supervise, o) for o in to_launch.values()])
        for (index, order), ending in zip(to_launch.items(), endings, strict=True):
            yield index, self._after_loss(order, ending) if isinstance(ending, Lost) else ending

    def _reusable(self, order: Order) -> Done | None:
        store = self._store(order)
        run = reuse.finished_run(store, order)
        return (
            Done(run.id, reused=True) if run and not reuse.lacks_test(store, order, run) else None
        )

    def _after_loss(self, order: Order, lost: Lost) -> Done | Failed:
        self._store(order).reconcile()
        finished = self._reusable(order)
        return Done(finished.run_id) if finished else Failed(without_credentials(lost.reason))

    def _wait_for_one(self, orders: Sequence[Order]) -> None:
        log.info("Waiting for another process to end its run.")
        while all(self._store(order).leases.holder(order.work) for order in orders):
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _watching(self, orders: Sequence[Order]) -> Iterator[None]:
        """A launcher says nothing until its whole batch has ended, so MLflow is asked meanwhile."""
        by_id, ended = {order.id: order for order in orders}, threading.Event()

        def watch() -> None:
            pause = _POLL_SECONDS
            while not ended.wait(pause):
                began = time.monotonic()
                with suppress(ShotcallerError, *STORE_ERRORS):
                    self._show_ended(by_id)
                pause = _POLL_SECONDS + round(20 * (time.monotonic() - began))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join(_POLL_SECONDS)

    def _show_ended(self, orders: dict[str, Order]) -> None:
        parents = {(self._store(o), o.tags.get(schema.PARENT)) for o in orders.values()}
        for store, parent in parents:
            for run in store.runs_tagged(schema.PARENT, parent) if parent else ():
                if order := orders.get(run.tags.get(schema.LAUNCH, "")):
                    if run.is_complete and not reuse.lacks_test(store, order, run):
                        self._show(order, Done(run.id))
                    elif run.status == "FAILED":
                        self._show(order, Failed(run.tags[schema.FAILURE], run.id))

    def _show(self, order: Order, ending: Done | Failed) -> None:
        if order.id in self._shown:
            return
        self._shown.add(order.id)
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
            self._say(order, "is done" + f": fresh Dev {points(fresh)}" * (fresh is not None))

    def explain(self, order: Order, failed: Failed) -> str:
        if failed.run_id is None:
            return failed.cause
        artifacts = self._store(order).artifacts(failed.run_id)
        return f"{failed.cause} (log: {artifacts.whereabouts(schema.LOG_FILE)})"

    def _say(self, order: Order, news: str = "") -> None:
        label = ""
        if self._total != 1 and not order.run_id:
            number = self._numbers.setdefault(order.id, len(self._numbers) + 1)
            label = f"[{number}/{self._total}]" if self._total else f"[run {number}]"
        log.info("%s", " ".join(filter(None, (label, order.name, news))))

    def _store(self, order: Order) -> Store:
        return self._planner.store(order.settings)
