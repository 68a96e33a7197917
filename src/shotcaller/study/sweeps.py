"""Going through the jobs of a sweep, of which one may fail without stopping the rest."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, TypeVar

from shotcaller.errors import ShotcallerError
from shotcaller.report.files import write_result
from shotcaller.runs.orders import Done, Failed, order_for, steps_of
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import Job
from shotcaller.store.run_log import RunLog
from shotcaller.study.parents import parent_run
from shotcaller.workers.launching import Launcher
from shotcaller.workers.runner import Runner


class Record(Protocol):
    """What a finished run is summed up as."""

    @property
    def id(self) -> str: ...

    def to_json(self) -> dict[str, Any]: ...


R = TypeVar("R", bound=Record)


class RunsFailed(ShotcallerError):
    """Some runs of a sweep failed. `runs` has the records of the others."""

    def __init__(self, message: str, runs: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.runs = list(runs)


def sweep(
    verb: str,
    planner: Planner,
    plans: Sequence[Plan],
    jobs: Sequence[Job],
    launcher: Launcher | None,
    record_of: Callable[[Plan, Done, Path | None], R],
) -> list[R]:
    """Does every plan's run, and returns their records in order.

    Jobs that share an `out` get a numbered folder each, and a list of all in result.json.
    """
    folders = {plan.settings.out for plan in plans}
    shared = folders.pop() if len(plans) > 1 and len(folders) == 1 else None
    records: dict[int, R] = {}
    failures = []
    with ExitStack() as stack:
        parents = _open_parents(verb, planner, plans, jobs, stack)
        orders = [
            order_for(plan, steps_of(verb, plan), job.swept, parent.id if parent else None)
            for plan, job, parent in zip(plans, jobs, parents, strict=True)
        ]
        runner = Runner(planner, launcher, len(orders))
        numbers = {order.id: number for number, order in enumerate(orders)}
        for order, ending in runner.do(orders):
            plan = plans[number := numbers[order.id]]
            if isinstance(ending, Done):
                out = shared / str(number) if shared else plan.settings.out
                records[number] = record_of(plan, ending, out)
                write_result(out, records[number].to_json())
            elif len(plans) == 1:
                raise RunsFailed(runner.explain(order, ending))
            else:
                failures.append(_failure(plan, ending))
        for parent in filter(None, set(parents)):
            # Runs that were reused are not its children.
            parent.link([record.id for n, record in records.items() if parents[n] is parent])
        in_order = [records[number] for number in sorted(records)]
        write_result(shared, {"runs": [run.to_json() for run in in_order], "failures": failures})
        if failures:
            raise RunsFailed(
                f"{len(failures)} of {len(plans)} runs failed: the causes are above", in_order
            )
    return in_order


def _open_parents(
    verb: str, planner: Planner, plans: Sequence[Plan], jobs: Sequence[Job], stack: ExitStack
) -> list[RunLog | None]:
    """Each plan's parent: one in every experiment that the sweep writes to."""
    stores = [planner.store(plan.settings) for plan in plans]
    members = [(plan.fingerprint, plan.settings.seed, plan.settings.split_seed) for plan in plans]
    parents = {}
    for store, plan in dict(zip(stores, plans, strict=True)).items():
        store.reconcile()
        if len(plans) > 1:
            config = {"tracking": plan.settings.config()["tracking"]}
            parent = parent_run(store, verb, "sweep", jobs, members, config)
            parents[store] = stack.enter_context(parent)
    return [parents.get(store) for store in stores]


def _failure(plan: Plan, failed: Failed) -> dict[str, Any]:
    return {"run": plan.run_name, "run_id": failed.run_id, "error": failed.cause}
