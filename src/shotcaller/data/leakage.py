"""Find training rows that repeat Dev or Test rows, whatever their tasks are called."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from shotcaller.data.catalogue import SAME_SOURCE
from shotcaller.data.questions import comparable
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.data.row_index import Match, RowIndex
from shotcaller.errors import ShotcallerError
from shotcaller.wording import counted, listing

# Unrelated tasks share a short text by chance, but not several that are this share of the smaller.
MANY_ROWS, LARGE_SHARE = 3, 0.05
# Nor do all the training tasks together hold this share of a Test task.
SCATTERED_SHARE = 0.25

_SAME_SOURCE_PAIRS = {
    frozenset((train, test))
    for group in SAME_SOURCE
    for train in group.train
    for test in group.test
}


@dataclass(frozen=True)
class _Overlap:
    """The rows that one training task has in common with one Test task."""

    train: str
    test: str
    positions: tuple[int, ...]
    texts: frozenset[bytes]
    example: str
    stray: bool


class LeakScreen:
    """Passes training tasks one by one, and keeps what it found for the run's record."""

    def __init__(self, dev: Sequence[EvalTask], test: Sequence[EvalTask], *, drop: bool) -> None:
        # A Test task's demonstrations are part of the task, so they must be unseen too.
        test_rows = {task.name: [*task.rows, *task.pool] for task in test}
        self._test = RowIndex(test_rows)
        self._test_sizes = {task.name: len(task.rows) for task in test}
        self._dev = RowIndex({task.name: task.rows for task in dev})
        self._dev_tasks = dev
        self._drop = drop
        self._overlaps: list[_Overlap] = []
        self._strays: dict[str, set[bytes]] = defaultdict(set)
        self._dev_rows: Counter[str] = Counter()

    def clean_rows(self, task: TrainTask) -> list[Example]:
        """The rows that may be trained on. Raises if the task leaks Test rows."""
        texts = [comparable(row.input) for row in task.rows]
        dropped = {
            position
            for position, (row, text) in enumerate(zip(task.rows, texts, strict=True))
            if any(self._dev.matches(task.name, text, row))
        }
        if dropped:
            self._dev_rows[task.name] += len(dropped)
        for overlap in self._test_overlaps(task, texts):
            self._overlaps.append(overlap)
            if self._drop:
                dropped.update(overlap.positions)
            elif not _same_source(overlap):
                self._refuse_unless_chance(overlap)
        return [row for position, row in enumerate(task.rows) if position not in dropped]

    def warnings(self, trained: Collection[str]) -> Iterator[str]:
        """What was dropped or let through, given the names of the tasks that are trained on."""
        if self._dev_rows:
            yield (
                f"Dropped {_rows(self._dev_rows.total())} of {listing(self._dev_rows)} from "
                "training: Dev evaluation rows are never trained on."
            )
        if shared := list(self._dev_in_test()):
            yield f"Dev rows that are also Test rows flatter the chosen model: {_pairs(shared)}."
        if self._drop and self._overlaps:
            yield f"Dropped training rows that match Test rows: {_pairs(self._overlaps)}."
        kept = [] if self._drop else self._overlaps
        if stray := [overlap for overlap in kept if not _same_source(overlap)]:
            yield (
                f"Kept short training rows that match Test rows, probably by chance, such as "
                f"{stray[0].example!r}: {_pairs(stray)}."
            )
        for group in SAME_SOURCE:
            for sources, targets in (group.train, group.test), (group.test, group.train):
                train = [name for name in sources if name in trained]
                test = [name for name in targets if name in self._test_sizes]
                if train and test:
                    yield _same_source_warning(train, test, kept)

    def _refuse_unless_chance(self, overlap: _Overlap) -> None:
        strays = self._strays[overlap.test]
        strays |= overlap.texts
        if not overlap.stray:
            who, count = f"task {overlap.train} repeats", len(overlap.positions)
        elif len(strays) >= max(MANY_ROWS, SCATTERED_SHARE * self._test_sizes[overlap.test]):
            who, count = f"task {overlap.train} and others repeat", len(strays)
        else:
            return
        raise ShotcallerError(
            f"The training {who} the Test task {overlap.test} in {_rows(count)}, such as "
            f"{overlap.example!r}; remove them, or set train_data.on_leak=drop."
        )

    def _test_overlaps(self, task: TrainTask, texts: Sequence[bytes]) -> list[_Overlap]:
        found: dict[str, list[tuple[int, Match]]] = defaultdict(list)
        for position, (row, text) in enumerate(zip(task.rows, texts, strict=True)):
            for match in self._test.matches(task.name, text, row):
                found[match.task].append((position, match))
        return [self._overlap(task, test, matches) for test, matches in found.items()]

    def _dev_in_test(self) -> Iterator[_Overlap]:
        for task in self._dev_tasks:
            texts = [comparable(row.input) for row in task.rows]
            for overlap in self._test_overlaps(TrainTask(task.name, task.rows), texts):
                if not overlap.stray and not _same_source(overlap):
                    yield overlap

    def _overlap(
        self, task: TrainTask, test: str, matches: Sequence[tuple[int, Match]]
    ) -> _Overlap:
        texts = frozenset(match.text for _, match in matches)
        smaller = min(len(task.rows), self._test_sizes[test])
        many = len(texts) >= min(max(MANY_ROWS, LARGE_SHARE * smaller), max(smaller, 2))
        position, longest = max(matches, key=lambda found: len(found[1].text))
        row = task.rows[position]
        return _Overlap(
            task.name,
            test,
            tuple(position for position, _ in matches),
            texts,
            example=" ".join((row.input.strip() or row.output).split())[:60],
            stray=not (many or longest.long),
        )


def _same_source(overlap: _Overlap) -> bool:
    return frozenset((overlap.train, overlap.test)) in _SAME_SOURCE_PAIRS


def _same_source_warning(train: list[str], test: list[str], kept: Sequence[_Overlap]) -> str:
    rows = {
        (overlap.train, position)
        for overlap in kept
        if overlap.train in train and overlap.test in test
        for position in overlap.positions
    }
    found = f" Kept {_rows(len(rows))} found in both; train_data.on_leak=drop removes them."
    return (
        f"Same source, as in the published splits: {', '.join(train)} (training) and "
        f"{', '.join(test)} (Test).{found if rows else ''}"
    )


def _pairs(overlaps: Sequence[_Overlap]) -> str:
    return listing([f"{_rows(len(o.positions))} of {o.train} in {o.test}" for o in overlaps], 20)


def _rows(count: int) -> str:
    return counted(count, "row")
