"""One data set, divided into training, Dev and Test rows.

Unless the file or the user says which rows are Dev, all rows outside Test are cross-validated. A
draw then holds a fifth of the file out: a fold, which scores it, and half as many rows again, which
choose its epoch. Consecutive split seeds take the folds in turn, and then deal new ones.
"""

import hashlib
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from shotcaller.data.episodes import at_most
from shotcaller.data.files.reading import FileTask, read_tasks
from shotcaller.data.folds import Groups, deal
from shotcaller.data.records import EvalTask, Example, TrainTask, comparable, question
from shotcaller.data.settings import SuiteSettings
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest, seeded_order
from shotcaller.wording import counted, listing

logger = logging.getLogger(__name__)

_MOST_DEMONSTRATION_ROWS = 256
# An input that this share of a multiple-choice task's rows have is an instruction.
_INSTRUCTION_SHARE = 0.1
_HELD_OUT = " without the Test rows "
_DEV_SHARE, _FOLD_SHARE = 0.2, 2 / 3  # of the file, and of that


@dataclass(frozen=True)
class SingleDataSet:
    """A task whose Test rows are fixed, and whose other rows each `split_seed` divides anew."""

    task: FileTask
    test_rows: Groups
    test_pool: Groups  # Test's demonstrations, which no seed changes
    always_training: Groups
    redrawn: Groups  # Dev takes `dev_size` rows of these, and training the rest
    dev_size: int
    folds: int  # 0 unless it is cross-validated
    dev_part: float  # the share of any further rows that could become Dev rows

    @property
    def draws_dev(self) -> bool:
        """Whether one draw's Dev rows are training rows in others."""
        return _size(self.redrawn) > self.dev_size

    @property
    def test(self) -> EvalTask:
        """Its rows are in an order of which every beginning has the labels in proportion."""
        groups = self.test_rows
        rows = _rows(groups[key] for key in _stratified(groups, self.task, 0, "Test order"))
        return self.task.scored_on(self.task.name, rows, _rows(self.test_pool.values()))

    @property
    def all_dev(self) -> EvalTask:
        """The rows that any draw may take for Dev, with those that none does as their pool."""
        rows, pool = _rows(self.redrawn.values()), _rows(self.always_training.values())
        return self.task.scored_on(f"{self.task.name}_dev", rows, pool)

    def dev(self, split_seed: int, shots: int | None = None) -> EvalTask:
        """The Dev rows of one draw, with that draw's training rows as their demonstrations."""
        if self.folds:
            dev = [row for part in self.held_out(split_seed) for row in part]
            held = set(map(id, dev))
            rest = [row for row in _rows(self.redrawn.values()) if id(row) not in held]
        else:
            drawn, left = _divide(self.redrawn, self.dev_size, self.task, split_seed, "Dev")
            dev, rest = list(_rows(drawn.values())), list(_rows(left.values()))
        training = at_most([*_rows(self.always_training.values()), *rest], shots, split_seed)
        return self.task.scored_on(f"{self.task.name}_dev", tuple(dev), tuple(training))

    def held_out(self, split_seed: int) -> tuple[Sequence[Example], Sequence[Example]]:
        """A cross-validated draw's fold, and then the rows that choose its epoch.

        Every beginning of either has the labels in proportion.
        """
        groups, (repeat, number) = self.redrawn, divmod(split_seed, self.folds)
        fold = set(deal(groups, self.folds, repeat, self.task.kind == "classification")[number])
        fold |= self._of_missing_labels(fold, split_seed)
        scoring = {key: rows for key, rows in groups.items() if key in fold}
        others = {key: rows for key, rows in groups.items() if key not in fold}
        choosing: list[Example] = []
        room = self.dev_size - _size(scoring)
        for key in _stratified(others, self.task, split_seed, "epoch")[:-1]:
            if choosing and len(choosing) + len(groups[key]) > room:
                break
            choosing += groups[key]
        in_order = _stratified(scoring, self.task, split_seed, "fold")
        return _rows(groups[key] for key in in_order), choosing

    def _of_missing_labels(self, fold: set[str], split_seed: int) -> set[str]:
        """A group of each label that is too rare for every fold, if Dev has room for them all.

        Macro-F1 ignores a label that is absent, which would flatter a model that never gives it.
        """
        if self.task.metric != "macro_f1" or self.task.kind != "classification":
            return set()
        groups, spare = self.redrawn, defaultdict(list)
        present = {row.output for key in fold for row in groups[key]}
        rare = [key for key, rows in groups.items() if rows[0].output not in present]
        for key in seeded_order(rare, split_seed, "rare labels"):
            spare[groups[key][0].output].append(key)
        added = {first for first, *others in spare.values() if others}  # one is left to learn from
        return added if sum(len(groups[key]) for key in fold | added) < self.dev_size else set()

    def dev_was_trained_on(self, seen: Collection[str]) -> bool:
        """Whether a model with these seen tasks was trained on rows that some draws use for Dev."""
        return f"{self.task.name}_train" in seen and self.draws_dev

    def training(
        self, split_seed: int, shots: int | None = None, on_all_rows: bool = False
    ) -> TrainTask:
        """The rows that one draw may train on, or also its Dev rows, as far as `shots` allow."""
        dev = self.dev(split_seed, shots)
        rows = tuple(at_most([*dev.pool, *dev.rows], shots)) if on_all_rows else dev.pool
        return TrainTask(f"{self.task.name}_train", rows, self.task.source)


def read_single(settings: SuiteSettings) -> SingleDataSet:
    """Reads `suite.root`. Rows that come with a split keep it, and missing splits are drawn."""
    task = _only_task(settings)
    given = _groups_by_split(task)
    rest = given["train"]
    size = _size(rest)
    test = given["test"]
    if not test:
        test, rest = _divide(rest, round(settings.test_share * size), task, 0, "Test")
    folds, share = 0, settings.dev_share
    if redrawn := given["dev"]:
        pool, always, dev_size, dev_part = rest, rest, _size(redrawn), 1.0
    else:
        dev_size = 0 if share == 0 else max(round((share or _DEV_SHARE) * size), 2)
        training = _size(rest) - dev_size
        pool_size = task.pool_size or min(training // 2, _MOST_DEMONSTRATION_ROWS)
        pool, redrawn = _divide(rest, min(pool_size, training), task, 0, "demonstrations")
        always = pool
        if share is None:
            always, redrawn, folds = {}, rest, _fold_count(rest, dev_size)
        dev_part = _size(redrawn) / size
    if not (test and pool) or _size(redrawn) < dev_size or (folds and len(rest) < 3):
        raise ShotcallerError(
            f"{task.source} has too few different inputs to give training, Dev and Test rows: add "
            "rows, or lower suite.test_share and suite.dev_share."
        )
    return SingleDataSet(task, test, pool, always, redrawn, dev_size, folds, dev_part)


def _fold_count(groups: Groups, dev_size: int) -> int:
    """Six, at the usual shares. A fold leaves at least one of the Dev rows to choose the epoch."""
    rows = _size(groups)
    wanted = max(round(rows / (_FOLD_SHARE * dev_size)), math.ceil(rows / (dev_size - 1)))
    return min(wanted, len(groups))


def held_out_mark(test: EvalTask) -> str:
    """Stands among a model's seen tasks for the rest of the data set that `test` was taken from."""
    # Label words are no part of it, as they move no row.
    asked = (question(row) if test.kind == "multi-choice" else row.input for row in test.rows)
    return f"{test.name}{_HELD_OUT}{digest(sorted(set(map(_key, asked))))[:12]}"


def seen_before(tests: Iterable[EvalTask], seen: Collection[str]) -> list[str]:
    """The names of those Test tasks whose rows may have shaped a model with these seen tasks."""
    marks = defaultdict(set)
    for name in seen:
        marks[name.rpartition(_HELD_OUT)[0]].add(name)
    return [
        task.name
        for task in tests
        if task.name in seen or (task.name in marks and marks[task.name] != {held_out_mark(task)})
    ]


def _only_task(settings: SuiteSettings) -> FileTask:
    if settings.root is None:
        raise ShotcallerError("suite=single needs suite.root: a file, or a YAML task.")
    task, *others = read_tasks(settings.root, settings.files)
    if others:
        raise ShotcallerError(
            f"suite=single takes one task, but {settings.root} holds "
            f"{listing([task.name, *(other.name for other in others)])}: give a file with one of "
            "them, or use suite=files."
        )
    if not task.splits.keys() & {"train", ""}:
        raise ShotcallerError(
            f"{settings.root} marks no row as train, so suite=single has no training rows: add "
            "some, or take the split column away to have the rows divided."
        )
    return task


def _groups_by_split(task: FileTask) -> dict[str, Groups]:
    """An input that the file has in two splits stays in Test, or else in Dev."""
    inputs = Counter(_key(row.input) for row in chain(*task.splits.values()))
    most = max(_INSTRUCTION_SHARE * inputs.total(), 2) if task.kind == "multi-choice" else None
    splits: dict[str, Groups] = {}
    repeats = 0
    for split in ("test", "dev", "train"):
        groups = defaultdict(list)
        for row in task.splits.get(split) or (task.splits.get("", ()) if split == "train" else ()):
            key = _key(row.input)
            if most and inputs[key] > most:
                key = _key(question(row))
            if any(key in earlier for earlier in splits.values()):
                repeats += 1
            else:
                groups[key].append(row)
        splits[split] = dict(groups)
    if repeats:
        logger.warning(
            "%s: left out %s whose input is also in the file's Dev or Test rows.",
            task.name,
            counted(repeats, "row"),
        )
    return splits


def _divide(
    groups: Groups, size: int, task: FileTask, seed: int, purpose: str
) -> tuple[Groups, Groups]:
    """About `size` rows with the labels in proportion, and the others."""
    taken = set[str]()
    for key in _stratified(groups, task, seed, purpose):
        if len(groups[key]) < 2 * size:
            taken.add(key)
            size -= len(groups[key])
    chosen = {key: rows for key, rows in groups.items() if key in taken}
    return chosen, {key: rows for key, rows in groups.items() if key not in taken}


def _stratified(groups: Groups, task: FileTask, seed: int, purpose: str) -> list[str]:
    """The keys in a seeded order, over which each label's rows are evenly spread."""
    labelled = task.kind == "classification"
    labels = {key: min(r.output for r in rows) if labelled else "" for key, rows in groups.items()}
    totals, passed, places = Counter[str](), Counter[str](), {}
    for key, rows in groups.items():
        totals[labels[key]] += len(rows)
    for key in seeded_order(groups, seed, purpose):
        label, count = labels[key], len(groups[key])
        places[key] = (passed[label] + count / 2) / totals[label]
        passed[label] += count
    return sorted(places, key=places.__getitem__)


def _key(text: str) -> str:
    return hashlib.sha256(comparable(text)).hexdigest()


def _rows(groups: Iterable[Sequence[Example]]) -> tuple[Example, ...]:
    return tuple(chain.from_iterable(groups))


def _size(groups: Groups) -> int:
    return sum(map(len, groups.values()))
