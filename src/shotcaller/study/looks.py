"""How often an experiment's Test scores had been measured before a report's own."""

from collections import Counter

from shotcaller.store import schema
from shotcaller.store.details import Details


def earlier_looks(details: Details, selection_id: str | None, tested: str | None) -> Counter[str]:
    """The other runs with Test scores, by candidate. `tested` holds those that are reported.

    What was scored after both that run and the selection had ended cannot have steered either.
    """
    ends = details.runs(filter(None, (selection_id, tested))).values()
    is_over = selection_id is not None and all(run.is_complete for run in ends)
    last = max((run.ended for run in ends), default=0)
    return Counter(
        run.tags.get(schema.CANDIDATE, "")
        for run in details.store.runs(f"metrics.`{schema.TEST_MEAN}` >= 0")
        if run.is_ours and run.id != tested and (not is_over or run.ended <= last)
    )
