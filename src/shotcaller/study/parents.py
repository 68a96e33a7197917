"""The run that stands for a whole sweep or selection, with the others grouped under it."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from shotcaller.hashing import digest
from shotcaller.plugins import find
from shotcaller.redaction import without_credentials
from shotcaller.runs.settings import Job
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.leases import Taken
from shotcaller.store.other_programs import varying
from shotcaller.store.run_log import RunLog
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.store import Store
from shotcaller.store.ui import show_in_view


def swept_values(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """Each swept key's values, as they were typed."""
    values: dict[str, dict[str, None]] = {}
    for override in (override for job in jobs for override in job.swept):
        key, _, value = without_credentials(override).partition("=")
        values.setdefault(key.lstrip("+"), {})[value] = None
    return {key: list(spelled) for key, spelled in values.items()}


@contextmanager
def parent_run(
    store: Store, verb: str, kind: str, jobs: Sequence[Job], members: Any, config: Mapping[str, Any]
) -> Iterator[RunLog]:
    """The same command, with the same `members`, continues the same parent."""
    swept = swept_values(jobs)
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
