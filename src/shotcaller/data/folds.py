"""Dealing rows into parts, so that a pass through the parts scores each row once."""

import heapq
from collections.abc import Mapping, Sequence

from shotcaller.data.records import Example
from shotcaller.hashing import seeded_order

Groups = Mapping[str, Sequence[Example]]  # the rows that must stay together, by a hash


def deal(groups: Groups, parts: int, seed: int, by_label: bool) -> list[list[str]]:
    """The keys in parts of about equal size, each with the labels in proportion if `by_label`."""
    labelled: dict[str, list[str]] = {}
    for key in seeded_order(groups, seed, "folds"):
        label = min(row.output for row in groups[key]) if by_label else ""
        labelled.setdefault(label, []).append(key)
    dealt: list[list[str]] = [[] for _ in range(parts)]
    sizes = [(0, part) for part in range(parts)]
    for key in (key for keys in labelled.values() for key in keys):
        size, part = sizes[0]
        heapq.heapreplace(sizes, (size + len(groups[key]), part))
        dealt[part].append(key)
    return dealt
