"""Which rows are demonstrations and which are scored."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from shotcaller.tasks.records import Example

Split = Literal["train", "dev", "test", ""]

SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
}
_SPLIT_NAME = re.compile(rf"(?:(.*)[-_. ])?({'|'.join(SPLITS)})(?:-\d+-of-\d+)?", re.IGNORECASE)


def split_of(name: str) -> tuple[str, Split]:
    """`reviews_train` is the training split of `reviews`."""
    if match := _SPLIT_NAME.fullmatch(name.strip()):
        return match[1] or "", SPLITS[match[2].lower()]
    return name, ""


def input_key(row: Example) -> str:
    return " ".join(row.input.casefold().split())


def draw_apart(rows: Sequence[Example], size: int | None) -> tuple[list[Example], list[Example]]:
    """Return a pool of at most `size` demonstrations and the rows to score, in file order.

    A hash of the input decides, so the order of the file does not matter, and rows with the same
    input stay on one side.
    """
    if size is None:
        size = min(max(len(rows) // 4, 16), len(rows) // 2, 256)
    keys = [hashlib.sha256(input_key(row).encode(errors="replace")).digest() for row in rows]
    chosen = set()
    for key, count in sorted(Counter(keys).items()):
        if count <= size:
            chosen.add(key)
            size -= count
    pool = [row for row, key in zip(rows, keys, strict=True) if key in chosen]
    return pool, [row for row, key in zip(rows, keys, strict=True) if key not in chosen]
