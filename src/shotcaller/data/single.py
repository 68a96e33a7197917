"""One data set, divided into training, Dev and Test rows.

Unless the file or the user says which rows are Dev, all rows outside Test are cross-validated. A
draw then holds a fifth of the file out: a fold, which scores it, and half as many rows again, which
choose its epoch. Consecutive split seeds take the folds in turn, and then deal new ones.

Exact repeats, near copies and the rows of a group are never parted.
"""

import hashlib
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from shotcaller.data.copies import Joined, join
from shotcaller.data.episodes import at_most
from shotcaller.data.files.reading import FileTask, read_tasks
from shotcaller.data.folds import Groups, deal
from shotcaller.data.records import EvalTask, Example, Kind, TrainTask, comparable, question
from shotcaller.data.settings import SuiteSettings
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest, seeded_order
from shotcaller.wording import counted, listing

logger = logging.getLogger(__name__)

_MOST_DEMONSTRATION_ROWS = 256
# An input that this share of a multiple-choice task's rows have is an instruction.
_INSTRUCTION_SHARE = 0.1
_HELD_OUT = " without the Test rows "
_AND_COPIES = " or their near copies"
_DEV_SHARE, _FOLD_SHARE = 0.2, 2 / 3  # of the file, and of that

_Parts = tuple[Sequence[Example], Sequence[Example]]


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
    left_out: Counter[str]  # as in `Joined`
    _held_out: dict[int, _Parts] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def mark(self) -> str:
        """Stands among a model's seen tasks for this file less its Test rows.

        Earlier releases trained on near copies of given Test rows, so their models have another.
        """
        return held_out_mark(self.test) + _AND_COPIES * bool(self.left_out.keys() - {"repeat"})

    @property
    def joined_rows(self) -> int:
        """How many rows were joined or left out as near copies, or for their group."""
        sets = {**self.test_rows, **self.always_training, **self.redrawn}.values()
        left_out = self.left_out.total() - self.left_out["repeat"]
        return sum(len(rows) for rows in sets if rows[0].unit) + left_out

    @property
    def draws_dev(self) -> bool:
        """Whether one draw's Dev rows are training rows in others."""
        return _size(self.redrawn) > self.dev_size

    @property
    def test(self) -> EvalTask:
        """Its rows are in an order of which every beginning has the labels in proportion."""
        groups = self.test_rows
        rows = _rows(groups[key] for key in _stratified(groups, self.task.kind, 0, "Test order"))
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
            drawn, left = _divide(self.redrawn, self.dev_size, self.task.kind, split_seed, "Dev")
            dev, rest = list(_rows(drawn.values())), list(_rows(left.values()))
        training = at_most([*_rows(self.always_training.values()), *rest], shots, split_seed)
        return self.task.scored_on(f"{self.task.name}_dev", tuple(dev), tuple(training))

    def held_out(self, split_seed: int) -> _Parts:
        """A cross-validated draw's fold, and then the rows that choose its epoch.

        Every beginning of either has the labels in proportion.
        """
        if split_seed not in self._held_out:
            self._held_out[split_seed] = self._hold_out(split_seed)
        return self._held_out[split_seed]

    def _hold_out(self, split_seed: int) -> _Parts:
        groups, (repeat, number) = self.redrawn, divmod(split_seed, self.folds)
        fold = set(deal(groups, self.folds, repeat, self.task.kind == "classification")[number])
        fold |= self._of_missing_labels(fold, split_seed)
        scoring = {key: rows for key, rows in groups.items() if key in fold}
        others = {key: rows for key, rows in groups.items() if key not in fold}
        choosing: list[Example] = []
        room = self.dev_size - _size(scoring)
        for key in _stratified(others, self.task.kind, split_seed, "epoch")[:-1]:
            if choosing and len(choosing) + len(groups[key]) > room:
                break
            choosing += groups[key]
        in_order = _stratified(scoring, self.task.kind, split_seed, "fold")
        return _rows(groups[key] for key in in_order), tuple(choosing)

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
        is_renamed = _digest_of(self.test.rows, self.task.kind) in _marked_digests(seen)
        trained = any(name.endswith("_train") for name in seen) and is_renamed
        return (trained or f"{self.task.name}_train" in seen) and self.draws_dev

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
    joined = _joined(task)
    given = joined.splits
    rest = given["train"]
    size = _size(rest)
    test = given["test"]
    if not test:
        test, rest = _divide(rest, round(settings.test_share * size), task.kind, 0, "Test")
    folds, share = 0, settings.dev_share
    if redrawn := given["dev"]:
        pool, always, dev_size, dev_part = rest, rest, _size(redrawn), 1.0
    else:
        dev_size = 0 if share == 0 else max(round((share or _DEV_SHARE) * size), 2)
        training = _size(rest) - dev_size
        pool_size = task.pool_size or min(training // 2, _MOST_DEMONSTRATION_ROWS)
        pool, redrawn = _divide(rest, min(pool_size, training), task.kind, 0, "demonstrations")
        always = pool
        if share is None:
            always, redrawn, folds = {}, rest, _fold_count(rest, dev_size)
        dev_part = _size(redrawn) / size
    if not (test and pool) or _size(redrawn) < dev_size or (folds and len(rest) < 3):
        if any(row.group for row in chain(*task.splits.values())):
            raise ShotcallerError(
                f"{task.source} has too few groups to give training, Dev and Test rows of their "
                "own: name a column with more values as suite.files.group, or leave it out."
            )
        raise ShotcallerError(
            f"{task.source} has too few different inputs to give training, Dev and Test rows: add "
            "rows, or lower suite.test_share and suite.dev_share."
        )
    sizes = dev_size, folds, dev_part
    return SingleDataSet(task, test, pool, always, redrawn, *sizes, joined.left_out)


def describe(data: SingleDataSet, columns: Sequence[str]) -> str:
    """How the file was read and divided. `columns` are its input and output, if known."""
    task, tested = data.task, _size(data.test_rows)
    others = _size(data.always_training) + _size(data.redrawn)
    rows = [row for split in task.splits.values() for row in split]
    answers = f"{task.kind} answers"
    if task.kind == "classification":
        labels = [label for label, _ in Counter(row.output for row in rows).most_common()]
        answers = f"{counted(len(labels), 'label')} ({listing(labels, 4)})"
    where = "The input is {!r}, and {!r} has".format(*columns) if columns else "It has"
    test = "The file marks" if "test" in task.splits else "Shotcaller keeps back"
    use = f"cross-validated in {data.folds} folds" if data.folds else "for training and Dev"
    return (
        f"{task.name} has {counted(len(rows), 'row')}. {where} {answers}, scored by "
        f"{task.metric}.\n{test} {counted(tested, 'row')} for Test, and {others:,} are {use}."
    )


def _fold_count(groups: Groups, dev_size: int) -> int:
    """Six, at the usual shares. A fold leaves at least one of the Dev rows to choose the epoch."""
    rows = _size(groups)
    wanted = max(round(rows / (_FOLD_SHARE * dev_size)), math.ceil(rows / (dev_size - 1)))
    return min(wanted, len(groups))


def held_out_mark(test: EvalTask) -> str:
    """Stands among a model's seen tasks for the rest of the data set that `test` was taken from."""
    return f"{test.name}{_HELD_OUT}{_digest_of(test.rows, test.kind)}"


def seen_before(
    tests: Iterable[EvalTask], seen: Collection[str], single: SingleDataSet | None = None
) -> list[str]:
    """The names of those Test tasks whose rows may have shaped a model with these seen tasks.

    `single` is the data set that they were taken from, if any.
    """
    marks, digests = defaultdict[str, set[str]](set), _marked_digests(seen)
    for name in seen:
        marks[name.rpartition(_HELD_OUT)[0]].update(_marked_digests([name]))

    def was_seen(task: EvalTask) -> bool:
        own = _digest_of(task.rows, task.kind)
        if task.name in seen or marks.get(task.name, {own}) != {own}:
            return True
        if own in digests:
            return single is not None and single.mark.endswith(_AND_COPIES) and not digests[own]
        if not digests:
            return False
        # A model that has only its mark to go by knows its file by that file's usual Test rows.
        rows = [*chain(*single.task.splits.values())] if single else [*task.rows, *task.pool]
        repeats = defaultdict(list)
        for key, row in _keyed({"": rows}, task.kind)[""]:
            repeats[key].append(row)
        usual, _ = _divide(
            repeats, round(SuiteSettings.test_share * len(rows)), task.kind, 0, "Test"
        )
        return _digest_of(_rows(usual.values()), task.kind) in digests

    return [task.name for task in tests if was_seen(task)]


def _digest_of(test: Iterable[Example], kind: Kind) -> str:
    # Label words are no part of it, as they move no row.
    asked = (question(row) if kind == "multi-choice" else row.input for row in test)
    return digest(sorted(set(map(_key, asked))))[:12]


def _marked_digests(seen: Iterable[str]) -> dict[str, bool]:
    """The digest in each mark, and whether near copies of those rows were always kept out too."""
    ends = sorted((name.rpartition(_HELD_OUT)[2] for name in seen if _HELD_OUT in name), key=len)
    return {end.removesuffix(_AND_COPIES): end.endswith(_AND_COPIES) for end in ends[::-1]}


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


def _joined(task: FileTask) -> Joined:
    """What the file has in two splits stays in Test, or else in Dev."""
    given = {"test": task.splits.get("test", ()), "dev": task.splits.get("dev", ())}
    splits = given | {"train": task.splits.get("train") or task.splits[""]}
    joined = join(_keyed(splits, task.kind), whole=list(given))
    if copies := joined.left_out["repeat"] + joined.left_out["near"]:
        logger.warning(
            "%s: left out %s with a copy, a near copy or its group in the file's Dev or Test rows.",
            task.name,
            counted(copies, "row"),
        )
    if bridges := joined.left_out["bridge"]:
        logger.warning(
            "%s: left out %s whose input another group has too.", task.name, counted(bridges, "row")
        )
    return joined


def _keyed(
    splits: Mapping[str, Sequence[Example]], kind: Kind
) -> dict[str, list[tuple[str, Example]]]:
    """Each row with the key of its exact repeats, which also seeds its place in every draw."""
    keyed = {split: [(_key(row.input), row) for row in rows] for split, rows in splits.items()}
    if kind != "multi-choice":
        return keyed
    inputs = Counter(key for key, _ in chain(*keyed.values()))
    most = max(_INSTRUCTION_SHARE * inputs.total(), 2)
    return {
        split: [(_key(question(row)) if inputs[key] > most else key, row) for key, row in pairs]
        for split, pairs in keyed.items()
    }


def _divide(
    groups: Groups, size: int, kind: Kind, seed: int, purpose: str
) -> tuple[Groups, Groups]:
    """About `size` rows with the labels in proportion, and the others."""
    taken = set[str]()
    for key in _stratified(groups, kind, seed, purpose):
        if len(groups[key]) < 2 * size:
            taken.add(key)
            size -= len(groups[key])
    chosen = {key: rows for key, rows in groups.items() if key in taken}
    return chosen, {key: rows for key, rows in groups.items() if key not in taken}


def _stratified(groups: Groups, kind: Kind, seed: int, purpose: str) -> list[str]:
    """The keys in a seeded order, over which each label's rows are evenly spread."""
    labelled = kind == "classification"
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
