"""Where a model came from, and which tasks it has seen on the way."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from shotcaller.learners.kinds import manifest_of
from shotcaller.learners.settings import ModelSettings
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun

if TYPE_CHECKING:
    from shotcaller.store.store import Store


class Ancestor(NamedTuple):
    """A run that a model descends from, and its config."""

    run: LoggedRun
    config: dict[str, Any]


def ancestry(store: "Store", run_id: str) -> list[Ancestor]:
    """The run, the one that was its `model.run`, and so on back to one that named a model."""
    config = store.config(run_id)
    parent = config["model"]["run"]
    return [Ancestor(store.run(run_id), config), *(ancestry(store, parent) if parent else ())]


def seen_tasks(store: "Store", ancestors: Sequence[Ancestor]) -> tuple[str, ...]:
    """The tasks that trained these runs' weights or chose among them, an exported base's too."""
    trained = [run for run, _ in ancestors if run.has_checkpoint]
    names = {task for run in trained for task in store.tasks_used(run.id)}
    names |= {run.tags[schema.HELD_OUT] for run in trained if schema.HELD_OUT in run.tags}
    manifest = manifest_of(ModelSettings(**ancestors[-1].config["model"]))
    return tuple(sorted(names.union(manifest.seen_tasks if manifest else ())))


def split_trained_on(store: "Store", run_id: str) -> tuple[int, float | None] | None:
    """The `split_seed` and `suite.dev_share` whose Dev rows this run's weights have never learned.

    None if they were trained on several divisions of one data set, or on all of its rows.
    """
    splits = {
        None if run.is_refit else (int(config["split_seed"]), config["suite"]["dev_share"])
        for run, config in ancestry(store, run_id)
        if run.has_checkpoint and schema.HELD_OUT in run.tags
    }
    return splits.pop() if len(splits) == 1 else None
