"""Going through a sweep's jobs, and the run that groups the runs of a sweep or a selection."""

import logging
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.plugins import find
from shotcaller.report.files import write_result
from shotcaller.roles import Role, role_of
from shotcaller.runs.orders import Done, order_for, steps_of
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import Job
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.leases import Taken
from shotcaller.store.location import command_line
from shotcaller.store.other_programs import varying
from shotcaller.store.run_log import RunLog
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.store import Store
from shotcaller.store.ui import show_in_view
from shotcaller.workers.launching import Launcher
from shotcaller.workers.runner import Runner

log = logging.getLogger(__name__)


class Record(Protocol):
    """What a finished run is summed up as."""

    @property
    def run_ids(self) -> Sequence[str]:
        """Its own, and that of any other run that holds some of its scores."""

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
    record_of: Callable[[Plan, Job, Done, Path | None], R],
    show: Callable[[list[R]], object] | None,
) -> list[R]:
    """Does every plan's run, and returns their records in order.

    `show` gets the records of the runs that ended well, even if others failed.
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
                records[number] = record_of(plan, jobs[number], ending, out)
                write_result(out, records[number].to_json())
            elif len(plans) == 1:
                raise RunsFailed(runner.explain(order, ending))
            else:
                failure = {"run": plan.run_name, "run_id": ending.run_id, "error": ending.cause}
                failures.append(failure)
        for parent in filter(None, set(parents)):
            # Runs that were reused are not its children.
            own = (record for n, record in records.items() if parents[n] is parent)
            parent.link([run_id for record in own for run_id in record.run_ids])
        in_order = [records[number] for number in sorted(records)]
        write_result(shared, {"runs": [run.to_json() for run in in_order], "failures": failures})
        if show and in_order:
            show(in_order)
            if first := parents[0]:
                command = command_line("report", [f"run={first.id}"], plans[0].settings.tracking)
                log.info("For its tables and figures: %s", command)
        if failures:
            raise RunsFailed(
                f"{len(failures)} of {len(plans)} runs failed: the causes are above", in_order
            )
    return in_order


def suite_overrides(job: Job) -> tuple[str, ...]:
    """Those of its swept overrides that change the rows, and so are not in a candidate's name."""
    roles = (role_of(text.partition("=")[0].lstrip("+")) for text in job.swept)
    return tuple(t for t, r in zip(job.swept, roles, strict=True) if r in (Role.SUITE, Role.TEST))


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


@contextmanager
def parent_run(
    store: Store, verb: str, kind: str, jobs: Sequence[Job], members: Any, config: Mapping[str, Any]
) -> Iterator[RunLog]:
    """The same command, with the same `members`, continues the same parent."""
    swept = _swept_values(jobs)
    name = f"{verb} {', '.join(swept)}".strip()
    selector = config.get("selector")
    policy = find("policy", selector["method"]).version if selector else None
    work = digest(verb, members, selector, policy)
    tags = {schema.SWEPT: " ".join(f"{key}={','.join(values)}" for key, values in swept.items())}
    if policy:
        tags[schema.POLICY_VERSION] = policy
    with ExitStack() as lease:
        try:
            lease.enter_context(store.leases.holding(work))
        except Taken:
            lease.enter_context(store.leases.holding(work := uuid.uuid4().hex))
        # A finished selection is the record of its verdict, and stays as it is.
        runs = store.runs_tagged(schema.WORK, work)
        earlier = runs[-1] if runs and (kind == "sweep" or not runs[-1].is_complete) else None
        run = store.start(name, kind, config, tags | {schema.WORK: work}, earlier)
        with run.to_its_end():
            if swept:
                params = [flatten(job.settings.config("selector", "out")) for job in jobs]
                show_in_view(store, dict.fromkeys([*varying(params), *OUR_DRAW]))
            yield run


def _swept_values(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """Each swept key's values, as they were typed."""
    values: dict[str, dict[str, None]] = {}
    for override in (override for job in jobs for override in job.swept):
        key, _, value = override.partition("=")
        values.setdefault(key.lstrip("+"), {})[value] = None
    return {key: list(spelled) for key, spelled in values.items()}
