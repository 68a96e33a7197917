"""One data set, divided into training, Dev and Test rows."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from shotcaller.data.episodes import at_most
from shotcaller.data.files.reading import FileTask, read_tasks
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

Groups = Mapping[str, Sequence[Example]]  # the rows that share an input, by its hash


@dataclass(frozen=True)
class SingleDataSet:
    """A task whose Test rows are fixed, and whose other rows each `split_seed` divides anew."""

    task: FileTask
    test_rows: Groups
    # Test takes its demonstrations from these, so that no seed changes a Test prompt.
    always_training: Groups
    redrawn: Groups  # Dev takes `dev_size` rows of these, and training the rest
    dev_size: int

    @property
    def test(self) -> EvalTask:
        """Its rows are in an order of which every beginning has the labels in proportion."""
        groups = self.test_rows
        rows = _rows(groups[key] for key in _stratified(groups, self.task, 0, "Test order"))
        return self.task.scored_on(self.task.name, rows, _rows(self.always_training.values()))

    def dev(self, split_seed: int, shots: int | None = None) -> EvalTask:
        """The Dev rows of one draw, with that draw's training rows as their demonstrations."""
        dev, rest = _divide(self.redrawn, self.dev_size, self.task, split_seed, "Dev")
        training = at_most(
            _rows([*self.always_training.values(), *rest.values()]), shots, split_seed
        )
        return self.task.scored_on(f"{self.task.name}_dev", _rows(dev.values()), tuple(training))

    def dev_was_trained_on(self, seen: Collection[str]) -> bool:
        """Whether a model with these seen tasks was trained on rows that some draws use for Dev."""
        return f"{self.task.name}_train" in seen and _size(self.redrawn) > self.dev_size

    def training(self, split_seed: int, shots: int | None = None) -> TrainTask:
        """The rows that one draw may train on."""
        rows = self.dev(split_seed, shots).pool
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
    if redrawn := given["dev"]:
        always, dev_size = rest, _size(redrawn)
    else:
        dev_size = max(round(settings.dev_share * size), 2) if settings.dev_share else 0
        training = _size(rest) - dev_size
        pool_size = task.pool_size or min(training // 2, _MOST_DEMONSTRATION_ROWS)
        always, redrawn = _divide(rest, min(pool_size, training), task, 0, "demonstrations")
    if not (test and always) or _size(redrawn) < dev_size:
        raise ShotcallerError(
            f"{task.source} has too few different inputs to give training, Dev and Test rows: add "
            "rows, or lower suite.test_share and suite.dev_share."
        )
    return SingleDataSet(task, test, always, redrawn, dev_size)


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
