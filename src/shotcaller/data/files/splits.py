"""Which rows are demonstrations and which are scored."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from shotcaller.data.copies import with_units
from shotcaller.data.records import Example, question

FilePart = Literal["train", "dev", "test", ""]

SPLITS: dict[str, FilePart] = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
}
# What a column may say, as `column_key` spells it.
SPLIT_VALUES: dict[str, FilePart] = SPLITS | {
    "development": "dev",
    "eval": "dev",
    "evaluation": "dev",
    "testing": "test",
    "holdout": "test",
    "heldout": "test",
}
SPLIT_VALUES |= {word + end: part for word, part in SPLIT_VALUES.items() for end in ("set", "data")}
SHARD = re.compile(r"-\d+-of-\d+(?:-[0-9a-f]+)?$")

_WORD = f"(?P<split>{'|'.join(SPLITS)})"
_SPLIT_NAMES = (
    re.compile(rf"(?:(?P<before>.*)[-_. /])?{_WORD}(?P<after>)", re.IGNORECASE),
    re.compile(rf"(?P<before>.*/|){_WORD}[-_. /](?P<after>.+)", re.IGNORECASE),
)


def pair_up(names: Iterable[str]) -> dict[str, tuple[str, FilePart]]:
    """Each name's task and split: `a_train` and `a_test` are two splits of `a`.

    Without a training split and another, a name is a task's own, even if it is `unit_test`.
    """
    parsed = {name: _parse(name) for name in names}
    trained = {task for task, split in parsed.values() if split == "train"}
    paired = {task for task, split in parsed.values() if split in ("dev", "test")} & trained
    return {
        name: (task, split) if task in paired and split else (SHARD.sub("", name), "")
        for name, (task, split) in parsed.items()
    }


def _parse(name: str) -> tuple[str, FilePart]:
    for pattern in _SPLIT_NAMES:
        if match := pattern.fullmatch(SHARD.sub("", name).strip()):
            return (match["before"] or "") + match["after"], SPLITS[match["split"].lower()]
    return name, ""


def draw_apart(rows: Sequence[Example], size: int | None) -> tuple[list[Example], list[Example]]:
    """Return a pool of at most `size` demonstrations and the rows to score, in file order.

    A hash of the question decides, so the order of the file does not matter, and rows that ask
    the same, or are of one group, stay on one side.
    """
    if size is None:
        size = min(max(len(rows) // 4, 16), len(rows) // 2, 256)
    tied = with_units(rows)
    keys = [hashlib.sha256((row.unit or question(row)).encode()).digest() for row in tied]
    chosen = set()
    for key, count in sorted(Counter(keys).items()):
        if count <= size:
            chosen.add(key)
            size -= count
    pool = [row for row, key in zip(rows, keys, strict=True) if key in chosen]
    return pool, [row for row, key in zip(rows, keys, strict=True) if key not in chosen]
