"""A suite: the Dev tasks that choose between candidates and the Test tasks that are reported."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from shotcaller.data import catalogue
from shotcaller.data.available import Available, available_tasks
from shotcaller.data.copies import without_twins
from shotcaller.data.findings import require_scorable
from shotcaller.data.leakage import LeakScreen
from shotcaller.data.records import EvalTask, Split, TrainTask, labels_of, rows_digest
from shotcaller.data.settings import SuiteSettings
from shotcaller.data.single import SingleDataSet, read_single
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest, seeded_order
from shotcaller.plugins import find
from shotcaller.wording import counted, listing, suggestion

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Suite:
    """The loaded splits, each sorted by task name. A split that was not asked for is empty."""

    settings: SuiteSettings
    splits: tuple[Split, ...]
    all_dev: tuple[EvalTask, ...]
    test: tuple[EvalTask, ...]
    missing: tuple[str, ...] = ()
    provenance: Mapping[str, str] = field(default_factory=dict)
    single: SingleDataSet | None = (
        None  # of suite=single, where `all_dev` is the first draw's, uncapped
    )

    @property
    def name(self) -> str:
        return self.settings.name

    def dev(self, split_seed: int) -> tuple[EvalTask, ...]:
        """The Dev tasks of one draw: all of them, unless `draw_dev` asks for fewer."""
        if self.single and self.all_dev:
            return (self.single.dev(split_seed, self.settings.shots),)
        names = seeded_order((task.name for task in self.all_dev), split_seed, "dev tasks")
        drawn = set(names[: self.settings.draw_dev])
        return tuple(task for task in self.all_dev if task.name in drawn)

    @property
    def folds(self) -> int:
        """0 unless it is one data set that is cross-validated."""
        return self.single.folds if self.single else 0

    @cached_property
    def all_dev_rows(self) -> tuple[EvalTask, ...]:
        """The Dev tasks, with every row that is a Dev row in some draw."""
        return (self.single.all_dev,) if self.single and self.all_dev else self.all_dev

    def test_of_draw(self, split_seed: int) -> tuple[EvalTask, ...]:
        """The Test tasks. With `shots`, one data set's demonstrations are the draw's own rows."""
        if not (self.single and self.settings.shots):
            return self.test
        pool = self.single.training(split_seed, self.settings.shots).rows
        return tuple(replace(task, pool=pool) for task in self.test)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Those of the one data set. There are none in a suite of tasks, or for other answers."""
        return labels_of(self.single.test.rows) if self.single else ()

    def dev_rows(self, most: int, split_seed: int) -> int:
        """The rows of a Dev episode. One data set keeps half of its own for the fresh episode."""
        if self.single is None:
            return most
        return min(most, max(len(self.single.dev(split_seed).rows) // 2, 1))

    @property
    def unseen(self) -> tuple[EvalTask, ...]:
        """The Test tasks, with only those demonstrations that must not be trained on."""
        return tuple(replace(task, pool=()) for task in self.test) if self.single else self.test

    @cached_property
    def dev_digest(self) -> str:
        shots: list[object] = [self.settings.shots] if self.settings.shots else []
        if self.single:
            if shots and not self.all_dev:  # the Test demonstrations may be any of these rows
                shots.append(task_digest(self.single.dev(split_seed=0)))
            folds = [{"folds": self.folds}] if self.folds else []
            return digest(
                sorted(self.single.redrawn), *map(task_digest, self.all_dev), *shots, *folds
            )
        drawn = min(self.settings.draw_dev or len(self.all_dev), len(self.all_dev))
        return digest(drawn, *map(task_digest, self.all_dev), *shots)

    @cached_property
    def test_digest(self) -> str:
        return digest(*map(task_digest, self.test))

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:
        """Each published setting's Test tasks, as far as this suite has them."""
        groups = {
            name: tuple(task.name for task in self.test if task.name in setting.test)
            for name, setting in catalogue.SETTINGS.items()
            if self.name in ("metaicl", name)
        }
        return {name: tasks for name, tasks in groups.items() if tasks}


def load_suite(settings: SuiteSettings, splits: Sequence[Split] = ("dev", "test")) -> Suite:
    """Read the tasks of `splits`, and nothing of the other split."""
    if settings.name == "single":
        return _single(settings, splits)
    available = available_tasks(settings, splits)
    lists = {split: sorted(set(available.lists[split])) for split in splits}
    if both := sorted(set(lists.get("dev", ())) & set(lists.get("test", ()))):
        raise ShotcallerError(
            f"{listing(both)} would be both Dev and Test, so the choice would be made on the Test "
            "scores; change suite.dev or suite.test."
        )
    missing = [
        name for split in splits for name in _absent(lists[split], split, available, settings)
    ]

    def read(split: Split) -> tuple[EvalTask, ...]:
        tasks = available.read([name for name in lists.get(split, ()) if name not in missing])
        if settings.name == "files":  # whose tasks may also be in MetaICL's layout
            tasks = [task if task.published else without_twins(task) for task in tasks]
        for task in tasks:
            require_scorable(task)
        return tuple(
            replace(task, shots=settings.shots) if task.kind == "classification" else task
            for task in tasks
        )

    dev = read("dev")
    if "dev" in splits and settings.draw_dev and settings.draw_dev > len(dev):
        raise ShotcallerError(
            f"suite.draw_dev={settings.draw_dev} is more than the {len(dev)} Dev tasks to draw "
            "from; lower it."
        )
    test = read("test")
    if settings.name == "files":
        dev = tuple(task if task.published else _without_test_rows(task, test) for task in dev)
    _require_labels_for_shots((*dev, *test), settings)
    return Suite(settings, tuple(splits), dev, test, tuple(missing), available.provenance)


def _single(settings: SuiteSettings, splits: Sequence[Split]) -> Suite:
    data = read_single(settings)
    dev, test = data.dev(split_seed=0), data.test
    if not dev.rows and tuple(splits) == ("dev",):
        raise ShotcallerError("suite.dev_share=0 leaves no Dev rows to score: raise it.")
    for task in (test, dev) if dev.rows else (test,):
        require_scorable(task)
    _require_labels_for_shots([test], settings)
    return Suite(
        settings,
        tuple(splits),
        (dev,) if "dev" in splits and dev.rows else (),
        (test,) if "test" in splits else (),
        provenance={
            "path": str(settings.root),
            "held_out": data.mark,
            "dev_part": f"{data.dev_part:.2f}",
            **({"joined_rows": str(data.joined_rows)} if data.joined_rows else {}),
        },
        single=data,
    )


def _without_test_rows(dev: EvalTask, test: Sequence[EvalTask]) -> EvalTask:
    """A choice on copies of Test rows would flatter Test. Other labels make another task."""
    labels = set(labels_of(dev.rows))
    alike = [replace(task, pool=()) for task in test if set(labels_of(task.rows)) == labels]
    if not alike:
        return dev
    rows = LeakScreen((), alike, drop=True).clean_rows(TrainTask(dev.name, dev.rows))
    if not rows:
        raise ShotcallerError(
            f"every row of {dev.name} copies a Test row, so the choice would be made on the Test "
            "scores; change suite.dev or suite.test, or divide one file with suite=single."
        )
    if copies := len(dev.rows) - len(rows):
        logger.warning("%s: left out %s with a copy in Test.", dev.name, counted(copies, "Dev row"))
    return replace(dev, rows=rows) if copies else dev


def _require_labels_for_shots(tasks: Sequence[EvalTask], settings: SuiteSettings) -> None:
    if settings.shots and tasks and all(task.kind != "classification" for task in tasks):
        raise ShotcallerError(
            f"suite.shots caps the rows of each label, but {tasks[0].name} is {tasks[0].kind}: "
            "use prompt.k or train_data.max_rows instead."
        )


def _absent(
    names: Sequence[str], split: Split, available: Available, settings: SuiteSettings
) -> list[str]:
    absent = [name for name in names if name not in available.names]
    # A published task may be absent; any other name that nobody knows is a typing mistake.
    known = {*available.names, *(catalogue.KINDS if settings.name in catalogue.SUITES else ())}
    unknown = [name for name in absent if name not in known]
    if unknown:
        raise ShotcallerError(
            f"suite.{split}: {available.place} has no task {unknown[0]}; "
            f"{suggestion(unknown[0], sorted(available.names))}"
        )
    if absent and len(absent) == len(names) and settings.only_present:
        raise ShotcallerError(
            f"{available.place} has none of the {split.title()} tasks ({listing(absent)}); check "
            f"suite.root, or name others in suite.{split}."
        )
    if absent and not settings.only_present:
        raise ShotcallerError(
            f"{available.place} lacks {len(absent)} of the {len(names)} {split.title()} tasks "
            f"({listing(absent, most=8)}); add them, or use the rest: suite.only_present=true."
        )
    return absent


def task_digest(task: EvalTask) -> str:
    """A hash of a task's name and rows, and of how they are scored."""
    published = {seed: rows_digest(rows) for seed, rows in task.published.items()}
    parts = [task.name, task.kind, task.metric, rows_digest(task.rows), rows_digest(task.pool)]
    # These count only where they are set, so that all other tasks keep their hashes.
    version, pattern = find("metric", task.metric).version, task.answer_pattern
    extra = [] if version is None and not pattern else [version, pattern]
    if any(units := [row.unit for row in (*task.rows, *task.pool)]):
        parts.append(digest(units))
    return digest(*parts, published, *extra, *([{"shots": task.shots}] if task.shots else []))
