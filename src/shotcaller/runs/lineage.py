"""Where a model came from, and which tasks and rows it has seen on the way."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from shotcaller.data.leakage import LeakScreen
from shotcaller.data.records import TrainTask
from shotcaller.data.seen_rows import SeenRows
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.suites import Suite, load_suite
from shotcaller.data.training_data import open_training_data
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import manifest_of
from shotcaller.learners.settings import ModelSettings
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun

if TYPE_CHECKING:
    from shotcaller.store.store import Store

SEEN_ROWS_FILE = "seen_rows.txt"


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


def seen_rows(store: "Store", ancestors: Sequence[Ancestor]) -> SeenRows:
    """The rows of those tasks, as far as they are known."""
    manifest = manifest_of(ModelSettings(**ancestors[-1].config["model"]))
    seen = SeenRows.parse(manifest.seen_rows if manifest else "")
    for run, config in (ancestor for ancestor in ancestors if ancestor.run.has_checkpoint):
        if _lists_its_rows(run):
            with store.artifact(run.id, SEEN_ROWS_FILE) as path:
                seen |= SeenRows.parse(path.read_text(encoding="utf-8"))
        else:
            with suppress(ShotcallerError, ValidationError):  # its files are gone
                seen |= _read_again(run, config)
    return seen


def rows_of_fit(suite: Suite, tasks: Sequence[TrainTask], dev_seed: int | None) -> SeenRows:
    """Of a fit on these tasks, whose epoch the Dev rows of that draw choose."""
    dev = () if dev_seed is None else suite.dev(dev_seed)
    return SeenRows.of(*([task.rows for task in its] for its in (tasks, dev, suite.test)))


def _lists_its_rows(run: LoggedRun) -> bool:
    return f"sha256.{SEEN_ROWS_FILE}" in run.tags


def _read_again(run: LoggedRun, config: dict[str, Any]) -> SeenRows:
    """A run of an earlier release has only the paths of the user's files."""
    training = TypeAdapter(TrainDataSettings).validate_python(config["train_data"])
    if {source.name for source in (training, *training.mix)} - {"suite", "files"}:
        return SeenRows()
    settings = TypeAdapter(SuiteSettings).validate_python(config["suite"])
    is_own = settings.name in ("single", "files")  # a published suite would be downloaded
    suite, seed = load_suite(settings if is_own else SuiteSettings()), int(config["split_seed"])
    if not (single := suite.single) or training.name != "suite":
        screen = LeakScreen(suite.dev(seed), suite.unseen, drop=True)  # then of exact copies alone
        sources = open_training_data(training, suite).sources
        rows = (screen.clean_rows(s.read(name), near=False) for s in sources for name in s.names)
        return SeenRows.of(rows, (), ()) | rows_of_fit(suite, (), seed if is_own else None)
    if single.mark != run.tags.get(schema.HELD_OUT):  # so any row may have been a training row
        return SeenRows.of(single.task.splits.values(), (), ())
    on_all_rows = run.is_refit or bool(single.joined_rows)
    return rows_of_fit(suite, [single.training(seed, settings.shots, on_all_rows)], seed)


def split_trained_on(
    store: "Store", run_id: str, has_joined_rows: bool
) -> tuple[int, float | None] | None:
    """The `split_seed` and `suite.dev_share` whose Dev rows this run's weights have never learned.

    None if they were trained on several divisions of one data set, or on all of its rows, or by a
    release that parted the near copies which the data set has.
    """
    splits = {
        None
        if run.is_refit or (has_joined_rows and not _lists_its_rows(run))
        else (int(config["split_seed"]), config["suite"]["dev_share"])
        for run, config in ancestry(store, run_id)
        if run.has_checkpoint and schema.HELD_OUT in run.tags
    }
    return splits.pop() if len(splits) == 1 else None
