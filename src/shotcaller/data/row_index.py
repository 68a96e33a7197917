"""Which tasks hold a row, in a time that depends on the matches and not on the tasks' size."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from shotcaller.data.questions import comparable
from shotcaller.data.records import Example

# Unrelated tasks share short texts ("Thank you!") by chance, but not this many bytes.
LONG_TEXT = 32

_comparable_answer = lru_cache(maxsize=4096)(comparable)  # labels and options recur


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
    """Rows by their input. A long input matches under any label; a short one needs the same.

    An input that comes with different options is an instruction: the options tell its rows apart.
    """

    def __init__(self, tasks: Mapping[str, Sequence[Example]]) -> None:
        self._inputs, self._instructions = _Holders(), _Holders()
        # These keys have a space after the input, which no comparable text contains.
        self._answers, self._options = _Holders(), _Holders()
        for name, rows in tasks.items():
            self._add(name, rows)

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

    def _add(self, name: str, rows: Sequence[Example]) -> None:
        firsts: dict[bytes, Example] = {}
        option_sets = defaultdict[bytes, set[bytes]](set)
        for row in rows:
            text = comparable(row.input)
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
