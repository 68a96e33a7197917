"""Answers that are several labels at once, which no metric here can score."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, islice

from shotcaller.data.files.record import brief, split_cell
from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError

_MOST_TAGS, _MOST_CELLS = 1000, 5000
_LIST_MARKS = ",;|#"
_OTHER_MARKS = "+/& \n"  # These are as often a part of one label.
_NUMBER = re.compile(r"\d+(,(5|[27]5)|(,\d{3})+|/\d+)")

_Lists = Counter[tuple[str, ...]]


def refuse_tags(rows: Sequence[Example]) -> None:
    """Raises if the rows' answers are sets of tags, as lists or joined in one cell."""
    found = None
    if any(row.other_answers for row in rows):
        lists = Counter(row.answers for row in rows)
        if _are_few(lists, 1.5) and len({row.options for row in rows}) == 1:
            found = _crossing(lists) or (_are_few(lists, 3) and _joined_labels(lists))
    elif not rows[0].options:
        found = _in_one_cell(dict(Counter(row.output for row in rows).most_common(_MOST_CELLS)))
    if found:
        row = next(row for row in rows if row.answers == found)
        raise ShotcallerError(
            f"{row.source}: {brief(list(found) if row.other_answers else row.output)} seems to be "
            "several labels in one cell. Give each row one label, or set `kind` to classification "
            "or free-form to take the answers as they are."
        )


def _in_one_cell(cells: dict[str, int]) -> tuple[str, ...] | None:
    for mark in _LIST_MARKS + _OTHER_MARKS:
        joined = [cell for cell in cells if mark in cell.strip()]
        if all(_NUMBER.fullmatch(cell.strip()) for cell in joined):
            continue
        parts = {cell: tuple(map(str, split_cell(cell, mark))) for cell in cells}
        lists: _Lists = Counter()
        for cell, count in cells.items():
            lists[parts[cell]] += count
        if not _are_few(lists, 3):
            continue
        found = _joined_labels(lists) or (mark in _LIST_MARKS and _recombined(lists))
        for cell in joined:
            if parts[cell] == found or (len(parts[cell]) > 1 and cell[0] + cell[-1] == "[]"):
                return (cell,)
    return None


def _are_few(lists: _Lists, uses: float) -> bool:
    """Whether the parts repeat as labels do, each so many times on average."""
    tags = {tag for parts in lists for tag in parts}
    used = sum(len(parts) * count for parts, count in lists.items())
    return len(tags) <= _MOST_TAGS and used >= uses * len(tags)


def _joined_labels(lists: _Lists) -> tuple[str, ...] | None:
    """A list whose parts are all labels by themselves, if half of the lists are like that."""
    several = [parts for parts in lists if len(parts) > 1]
    found = [parts for parts in several if all((part,) in lists for part in parts)]
    return found[0] if found and 2 * len(found) >= len(several) else None


def _recombined(lists: _Lists) -> tuple[str, ...] | None:
    """A list with two parts that other lists have too, if half of the lists are like that.

    In a tree of labels, the finer part is in one label. In a grid, such as thing#aspect, every
    label has as many parts, each with its own place.
    """
    several = [parts for parts in lists if len(parts) > 1]
    firsts, later = {p[0] for p in several}, {part for p in several for part in p[1:]}
    if len(set(map(len, lists))) == 1 and not firsts & later:
        return None
    uses = Counter(part for parts in lists for part in set(parts))
    found = [parts for parts in several if sum(uses[part] > 1 for part in parts) > 1]
    return found[0] if len(found) > 1 and 2 * len(found) > len(several) else None


def _crossing(lists: _Lists) -> tuple[str, ...] | None:
    """Spellings of one answer always come together, while a tag comes with different others."""
    lists_with = defaultdict(list)
    for parts in lists:
        for part in parts:
            lists_with[part].append(parts)
    pairs = (pair for found in lists_with.values() for pair in combinations(islice(found, 20), 2))
    crossing = [a for a, b in pairs if set(a) - set(b) and set(b) - set(a)]
    return crossing[0] if crossing else None
