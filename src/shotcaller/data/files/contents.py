"""What a sheet's columns hold, for when their names do not say which part each one plays."""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from shotcaller.data.files.columns import column_key
from shotcaller.data.files.record import Record
from shotcaller.data.files.splits import SPLIT_VALUES

_SAMPLE = 2000


class Contents:
    """The values of each column, in a sample of the records."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        few = len(records) <= _SAMPLE
        self.sample = records if few else random.Random(0).sample(records, _SAMPLE)

    @cached_property
    def _values(self) -> dict[str, set[str]]:
        values = defaultdict(set)
        for record in self.sample:
            for path, text in record.texts():
                values[path].add(text.strip())
        return values

    def variety(self, column: str) -> int:
        """The number of different values, without the empty one. 0 for an unknown column."""
        key = column_key(column)
        found = self._values.get(column) or next(
            (texts for path, texts in self._values.items() if column_key(path) == key), set()
        )
        return len(found - {""})

    def repeats(self, column: str) -> bool:
        """Whether the column has its values twice each, on average."""
        return 2 * self.variety(column) <= len(self.sample)

    def is_prose(self, column: str) -> bool:
        """Whether most values have several words, or a script that needs no spaces."""
        texts = self._values.get(column, ())
        return 2 * sum(map(_has_words, texts)) > len(texts)

    def likely_input(self, besides: Collection[str] = ()) -> str | None:
        """The column with the most text that does not repeat, and prose before any other."""
        columns = (path for path in self._values if column_key(path) not in besides)
        return max(
            columns,
            key=lambda c: (self.is_prose(c) and not self.repeats(c), self._size(c)),
            default=None,
        )

    def likely_output(self, columns: Sequence[str]) -> str:
        """The one of `columns` with the fewest values, if they repeat, or else the last."""
        labels = [c for c in reversed(columns) if self.variety(c) > 1 and self.repeats(c)]
        return min(labels, key=self.variety, default=columns[-1])

    def _size(self, column: str) -> int:
        return sum(map(len, self._values[column]))

    def split_columns(self) -> list[str]:
        """The columns that say, in words such as train and test, which split a row is in."""
        columns = self._records[0].columns
        return [c for c in columns if self._names_two_splits(c) or self._marks_held_out_rows(c)]

    def _names_two_splits(self, column: str) -> bool:
        few = self.sample[:25]
        if 2 * sum(bool(_split_of(record, column)) for record in few) <= len(few):
            return False
        return len({_split_of(record, column) for record in self._records} - {None}) > 1

    def _marks_held_out_rows(self, column: str) -> bool:
        """Whether it says dev or test in some rows, and is empty in the rest."""
        marked = 0
        for record in self._records:
            if record.values.get(column) not in (None, ""):
                if _split_of(record, column) not in ("dev", "test"):
                    return False
                marked += 1
        return len(self._records) / 20 <= marked < len(self._records)  # fewer are someone's notes


def _has_words(text: str) -> bool:
    """A date with a time has a space, but no letter."""
    return not text.isascii() or (" " in text and any(map(str.isalpha, text)))


def _split_of(record: Record, column: str) -> str | None:
    cell = record.values.get(column)
    return SPLIT_VALUES.get(column_key(cell)) if isinstance(cell, str) and len(cell) < 20 else None
