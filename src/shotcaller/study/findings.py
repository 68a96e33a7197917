"""What runs found doubtful in their tasks and predictions, as their tags hold it."""

from collections.abc import Iterable

from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.study.record import SelectionRecord


def leaders_runs(record: SelectionRecord) -> list[str]:
    """The leader's first run, and its best, which is the one to be tested and exported."""
    draws = record.leaders_draws
    ids = [record.run_ids.get((record.best or "", d)) for d in (*sorted(draws)[:1], *draws[:1])]
    return [id for id in (*ids, record.best_run_id) if id]


def logged_findings(
    details: Details, dev_run_ids: Iterable[str], test_run_id: str | None = None
) -> list[str]:
    """A sentence for each, from the Dev episodes of some runs and the Test episode of one."""
    dev = details.runs(dev_run_ids).values()
    episodes = [(run, name) for run in dev for name in ("dev", "dev_fresh")]
    episodes += [(run, "test") for run in details.runs(filter(None, [test_run_id])).values()]
    texts = (run.tags.get(f"{schema.FINDINGS}{name}", "") for run, name in episodes)
    return list(dict.fromkeys(line for text in texts for line in text.splitlines()))
