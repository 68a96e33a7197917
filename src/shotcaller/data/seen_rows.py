"""The rows that shaped a model, as short hashes, by which a copy is known under any name."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from shotcaller.data.copies import gists
from shotcaller.data.leakage import LONG_TEXT, are_many
from shotcaller.data.records import Example, comparable, labels_of

_HASH_BYTES = 6
_MOST_HASHES = 500_000  # 4 MB as text. Beyond it the least are kept, which is a fair sample.
_TELLING_TEXT = 16  # A shorter input, such as "2 + 2", is the same row only with the same answer.

Tasks = Iterable[Sequence[Example]]


@dataclass(frozen=True)
class SeenRows:
    """The hashes of the rows that a model learned, and of those that chose among its epochs."""

    learned: frozenset[bytes] = frozenset()
    chosen_on: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, learned: Tasks, chosen_on: Tasks, test: Tasks) -> Self:
        """What the run's own Test rows share with the others was screened then, and is left out."""
        passed = _all_hashes(test)
        kept = (
            sorted(_all_hashes(tasks) - passed)[:_MOST_HASHES] for tasks in (learned, chosen_on)
        )
        return cls(*map(frozenset, kept))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The reverse of `text`. Raises ValueError if it is damaged."""
        learned, chosen_on = (base64.b64decode(p, validate=True) for p in (text or ",").split(","))
        return cls(_in_pieces(learned), _in_pieces(chosen_on))

    def text(self) -> str:
        """For a file. It is empty if no rows are known."""
        parts = (b"".join(sorted(hashes)) for hashes in (self.learned, self.chosen_on))
        return b",".join(map(base64.b64encode, parts)).decode() if self else ""

    def __bool__(self) -> bool:
        return bool(self.learned or self.chosen_on)

    def __or__(self, other: "SeenRows") -> "SeenRows":
        return SeenRows(self.learned | other.learned, self.chosen_on | other.chosen_on)

    def count_in(self, rows: Sequence[Example], learned_only: bool = False) -> int:
        """How many of a task's rows were seen. A few short ones are chance, and count as none."""
        seen = self.learned if learned_only else self.learned | self.chosen_on
        found = [row for row in _hashes(rows) if not seen.isdisjoint(row[0])] if seen else []
        smaller = min(len(rows), len(seen) // 2)  # a row has up to two hashes
        is_leak = any(long for _, long in found) or are_many(len(set(found)), smaller)
        return len(found) if is_leak else 0


def _hashes(rows: Sequence[Example]) -> Iterator[tuple[tuple[bytes, ...], bool]]:
    """Each row's hashes, of its text as it is and of its gist, and whether the text is long."""
    by_options = not labels_of(rows)
    for row, near in zip(rows, gists(rows), strict=True):
        rest = b" ".join(sorted(map(comparable, row.options))) if by_options else b""
        long = len(near + rest) >= LONG_TEXT
        if len(near + rest) < _TELLING_TEXT:
            rest += b"\n" + comparable(row.output)
        texts = (text + b" " + rest for text in (near, comparable(row.input)))
        yield tuple(hashlib.sha256(text).digest()[:_HASH_BYTES] for text in texts), long


def _all_hashes(tasks: Tasks) -> set[bytes]:
    return {one for rows in tasks for hashes, _ in _hashes(rows) for one in hashes}


def _in_pieces(data: bytes) -> frozenset[bytes]:
    return frozenset(data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES))
