"""The slices of a live selection: having them scored, and keeping them in MLflow."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from statistics import fmean

from shotcaller.runs.orders import Ending, Failed, Order, order_for
from shotcaller.runs.plan import Plan
from shotcaller.runs.slicing import slice_tags
from shotcaller.selection.records import Outcome, Request
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS
from shotcaller.store.partial import SliceLog, new_slice_run
from shotcaller.study.field import Field
from shotcaller.study.limits import Limits
from shotcaller.wording import counted
from shotcaller.workers.run_client import unload_models
from shotcaller.workers.runner import Runner

log = logging.getLogger(__name__)


class LiveSlices:
    """Answers requests for slices of the candidates in `plans`, and scores none twice."""

    def __init__(
        self, field: Field, plans: Mapping[str, Plan], runner: Runner, limits: Limits
    ) -> None:
        self._field, self._store, self._plans = field, field.store, plans
        self._limits, self._measured = limits, defaultdict[tuple[str, str], list[float]](list)
        self._runner, self._session = runner, uuid.uuid4().hex
        self._orders = {name: order_for(plans[name], ["slice"]) for name in field.allowed.sliceable}
        self._names = {order.id: name for name, order in self._orders.items()}
        self._logs: dict[str, SliceLog] = {}
        self._said: set[str] = set()

    def launch(self, requests: Sequence[Request], parent: str) -> Iterator[Outcome]:
        """The outcome of each request, as they come."""
        scored = self._field.slices_scored
        yield from [scored[request] for request in requests if request in scored]
        if not (wanted := [request for request in requests if request not in scored]):
            return
        self._prepare(wanted, parent)
        for order, ending in self._runner.do([self._order_of(request) for request in wanted]):
            request = Request(self._names[order.id], order.slice_number, is_slice=True)
            if request not in scored:
                scored[request] = outcome = self._outcome(request, ending)
                if not outcome.lost:
                    self._logs[request.candidate].add(outcome)
                if request in wanted:
                    yield outcome

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """At the end of this block the models' memory is freed, and the last slices are written."""
        try:
            yield
        except BaseException:
            # The store may be the very thing that failed, and the user is waiting.
            with self._store.client.without_waiting(), suppress(*STORE_ERRORS):
                self._save()
            raise
        finally:
            unload_models()
        self._save()

    def _save(self) -> None:
        for slice_log in self._logs.values():
            slice_log.save()

    def _prepare(self, requests: Sequence[Request], parent: str) -> None:
        runs = self._field.slice_runs
        if not self._logs:
            log.info(
                "Scoring %s on slices of %s rows a task.",
                counted(len(self._orders), "untuned candidate"),
                self._field.slice_tags[schema.SLICE_ROWS],
            )
        for name in dict.fromkeys(r.candidate for r in requests if r.candidate not in self._logs):
            if name not in runs:
                plan = self._plans[name]
                config = plan.settings.config("selector", "out")
                runs[name] = new_slice_run(self._store, name, config, slice_tags(plan), parent)
            self._logs[name] = SliceLog(self._store, runs[name].id)

    def _order_of(self, request: Request) -> Order:
        order, run = self._orders[request.candidate], self._field.slice_runs[request.candidate]
        order = replace(order, run_id=run.id, slice_number=request.draw, session=self._session)
        return replace(order, is_timed=self._limits.wants_timing(request.candidate))

    def _outcome(self, request: Request, ending: Ending) -> Outcome:
        if isinstance(ending, Failed):
            self._say_once(logging.ERROR, f"A slice of {request.candidate} failed: {ending.cause}")
            return Outcome.failed(request, ending.cause, lost=ending.lost)
        for level, text in ending.lines:
            self._say_once(level, text)
        self._field.spent += ending.spent
        if ending.tags:
            self._tag(request.candidate, ending.tags)
        outcome = Outcome.of(request, ending.slice_score, ending.seconds)
        return replace(outcome, rows=ending.slice_rows)

    def _tag(self, name: str, tags: Mapping[str, str]) -> None:
        """With the mean over the candidate's slices so far."""
        for tag, value in tags.items():
            self._measured[name, tag].append(float(value))
        tags = {tag: str(fmean(self._measured[name, tag])) for tag in tags}
        run = self._field.slice_runs[name]
        self._store.add_tags(run.id, tags)
        self._field.slice_runs[name] = replace(run, tags={**run.tags, **tags})

    def _say_once(self, level: int, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log.log(level, "%s", text)
