"""Demonstrations in which every label is equally frequent."""

from collections import Counter
from collections.abc import Iterable

from shotcaller.data.records import Example


def label_balanced(rows: Iterable[Example]) -> list[Example]:
    """The rows in rounds: each label's first row, then each label's second, and so on.

    So any start of the result is as balanced as the rows allow, also once the last are dropped.
    """
    seen = Counter[str]()

    def round_of(row: Example) -> int:
        seen[row.output.strip()] += 1
        return seen[row.output.strip()]

    return sorted(rows, key=round_of)
