"""Find training rows that copy or nearly copy Dev or Test rows, whatever their tasks' names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from shotcaller.data.catalogue import KINDS, SAME_SOURCE
from shotcaller.data.copies import gists
from shotcaller.data.records import EvalTask, Example, TrainTask, comparable
from shotcaller.errors import ShotcallerError
from shotcaller.wording import counted, listing

# Unrelated tasks share short texts ("Thank you!") by chance, but not this many bytes.
LONG_TEXT = 32
# Shared short texts are a leak once they are this many, and this share of the smaller task.
MANY_ROWS, LARGE_SHARE = 3, 0.05
# They are also a leak once all training tasks together hold this share of a Test task.
SCATTERED_SHARE = 0.25

_SAME_SOURCE_PAIRS = {
    frozenset((train, test))
    for group in SAME_SOURCE
    for train in group.train
    for test in group.test
}
_comparable_answer = lru_cache(maxsize=4096)(comparable)  # labels and options recur
_Texts = Sequence[tuple[bytes, bytes | None]]  # of each row: its comparable input, and its gist


def are_many(shared: int, smaller: int) -> bool:
    """Whether two tasks share too many short texts for chance, given the size of the smaller."""
    return shared >= min(max(MANY_ROWS, LARGE_SHARE * smaller), max(smaller, 2))


def has_same_source(test: str, trained: Collection[str]) -> bool:
    """Whether the published splits take that Test task and one of these from one source."""
    return any(frozenset((train, test)) in _SAME_SOURCE_PAIRS for train in trained)


def _exact(rows: Sequence[Example]) -> list[bytes]:
    return [comparable(row.input) for row in rows]


class Match(NamedTuple):
    """A task that holds a row, and the comparable text that the two have in common."""

    task: str
    text: bytes

    @property
    def long(self) -> bool:
        return len(self.text) >= LONG_TEXT


class _Holders:
    """The names of the tasks that hold each key.

    The keys of one task alone share one value. A container for each row would have Python's
    garbage collector walk them all, again and again.
    """

    def __init__(self) -> None:
        self._names: dict[bytes, dict[str, None]] = {}
        self._alone: dict[str, dict[str, None]] = {}

    def add(self, key: bytes, name: str) -> None:
        names = self._names.setdefault(key, self._alone.setdefault(name, {name: None}))
        if name not in names:
            if len(names) == 1:
                names = self._names[key] = dict(names)
            names[name] = None

    def of(self, key: bytes) -> Mapping[str, None]:
        return self._names.get(key, {})


class RowIndex:
    """Which tasks hold a row, in a time that depends on the matches and not on the tasks' size.

    A long input matches under any label, and a short one only under the same label.
    An input that comes with different options is an instruction: the options tell its rows apart.
    """

    def __init__(
        self,
        tasks: Mapping[str, Sequence[Example]],
        texts_of: Callable[[Sequence[Example]], list[bytes]] = _exact,
    ) -> None:
        self._inputs, self._instructions = _Holders(), _Holders()
        # These keys have a space after the input, which no comparable text contains.
        self._answers, self._options = _Holders(), _Holders()
        for name, rows in tasks.items():
            self._add(name, rows, texts_of(rows))

    def matches(self, task: str, text: bytes, row: Example) -> Iterator[Match]:
        """The tasks that hold `row`, which is a row of `task` and whose input is `text`."""
        inputs, instructions = self._inputs.of(text), self._instructions.of(text)
        if not inputs and not instructions:
            return
        answer = _comparable_answer(row.output)
        options = _comparable_options(row) if instructions else b""
        same_answer = self._answers.of(text + b" " + answer)
        same_options = self._options.of(text + b" " + options) if options else {}
        for name in same_options if len(text + options) >= LONG_TEXT else ():
            if name not in same_answer:
                yield Match(name, text + options)
        for name in same_answer:
            if name in same_options:
                yield Match(name, text + options)
            else:
                yield Match(name, answer if name in instructions else text + answer)
        namesake = [task] if text and task in inputs else []
        for name in inputs if len(text) >= LONG_TEXT else namesake:
            if name not in same_answer:
                yield Match(name, text)

    def _add(self, name: str, rows: Sequence[Example], texts: Sequence[bytes]) -> None:
        firsts: dict[bytes, Example] = {}
        option_sets = defaultdict[bytes, set[bytes]](set)
        for row, text in zip(rows, texts, strict=True):
            for answer in row.answers:
                self._answers.add(text + b" " + _comparable_answer(answer), name)
            first = firsts.setdefault(text, row)
            if first.options is not row.options and first.options != row.options:
                option_sets[text].update(map(_comparable_options, (first, row)))
        for text in firsts:
            distinct = option_sets.get(text, set())
            if len(distinct) > 1:
                self._instructions.add(text, name)
                for options in distinct:
                    self._options.add(text + b" " + options, name)
            else:
                self._inputs.add(text, name)


def _comparable_options(row: Example) -> bytes:
    return b"|".join(sorted(set(map(_comparable_answer, row.options))))


class _Split:
    """The Dev or the Test rows. Each index is built when it is first asked."""

    def __init__(self, tasks: Mapping[str, Sequence[Example]]) -> None:
        self._tasks = tasks

    @cached_property
    def _exact(self) -> RowIndex:
        return RowIndex(self._tasks)

    @cached_property
    def _near(self) -> tuple[RowIndex, _Holders]:
        groups = _Holders()
        for name, rows in self._tasks.items():
            for group in {row.group for row in rows if row.group}:
                groups.add(_as_long_text(group), name)
        return RowIndex(self._tasks, gists), groups

    def matches(self, task: str, row: Example, text: bytes, near: bytes | None) -> list[Match]:
        """One for each task that holds the row or, given its gist, a near copy or its group."""
        found = list(self._exact.matches(task, text, row))
        if near is None:
            return found
        index, groups = self._near
        more = list(index.matches(task, near, row))
        if row.group:
            group = _as_long_text(row.group)
            more += [Match(name, group) for name in groups.of(group)]
        for match in more:
            # Between MetaICL's own tasks, only what its published splits were checked for counts.
            is_published = task in KINDS and match.task in KINDS
            if not is_published and all(match.task != other.task for other in found):
                found.append(match)
        return found


def _as_long_text(group: str) -> bytes:
    """One shared group is a leak, as one long text is."""
    return ascii(group).encode().ljust(LONG_TEXT)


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
        self._test = _Split(test_rows)
        self._test_sizes = {task.name: len(task.rows) for task in test}
        self._dev = _Split({task.name: task.rows for task in dev})
        self._dev_tasks = dev
        self._drop = drop
        self._overlaps: list[_Overlap] = []
        self._strays: dict[str, set[bytes]] = defaultdict(set)
        self._dev_rows: Counter[str] = Counter()
        self.dropped_near_dev = False  # which earlier releases trained on

    def clean_rows(self, task: TrainTask, near: bool = True) -> list[Example]:
        """The rows that may be trained on. Raises if the task leaks Test rows.

        Without `near`, only exact copies count.
        """
        texts = _texts(task.rows, near)
        dropped = set()
        for position, (row, (text, gist)) in enumerate(zip(task.rows, texts, strict=True)):
            if self._dev.matches(task.name, row, text, gist):
                dropped.add(position)
                self.dropped_near_dev |= not self._dev.matches(task.name, row, text, None)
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

    def _test_overlaps(self, task: TrainTask, texts: _Texts) -> list[_Overlap]:
        found: dict[str, list[tuple[int, Match]]] = defaultdict(list)
        for position, (row, text) in enumerate(zip(task.rows, texts, strict=True)):
            for match in self._test.matches(task.name, row, *text):
                found[match.task].append((position, match))
        return [self._overlap(task, test, matches) for test, matches in found.items()]

    def _dev_in_test(self) -> Iterator[_Overlap]:
        for task in self._dev_tasks:
            texts = _texts(task.rows, near=task.name not in KINDS)
            for overlap in self._test_overlaps(TrainTask(task.name, task.rows), texts):
                if not overlap.stray and not _same_source(overlap):
                    yield overlap

    def _overlap(
        self, task: TrainTask, test: str, matches: Sequence[tuple[int, Match]]
    ) -> _Overlap:
        texts = frozenset(match.text for _, match in matches)
        smaller = min(len(task.rows), self._test_sizes[test])
        many = are_many(len(texts), smaller)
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


def _texts(rows: Sequence[Example], near: bool) -> _Texts:
    return list(zip(_exact(rows), gists(rows) if near else [None] * len(rows), strict=True))


def _same_source(overlap: _Overlap) -> bool:
    return has_same_source(overlap.test, [overlap.train])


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
