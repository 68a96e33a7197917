"""Which candidates differ in one setting alone, so that their difference is its effect."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

Settings = Mapping[str, str]
Level = tuple[str, ...]

_UNSET = "unset"
_MOST_FOR_ALL_PAIRS = 3


@dataclass(frozen=True)
class Contrast:
    """One value of a setting against another, with all else equal."""

    level: Level
    baseline: Level
    pairs: tuple[tuple[str, str], ...]  # a candidate at the level, and its twin at the baseline


@dataclass(frozen=True)
class Factor:
    """A setting in which the candidates differ, and the contrasts between its values."""

    keys: tuple[str, ...]  # several, where they only ever change together
    contrasts: tuple[Contrast, ...]  # none, if it never changes alone


def factors(candidates: Mapping[str, Settings]) -> list[Factor]:
    """Each setting that varies among the candidates, with the comparisons that isolate it."""
    keys = sorted({key for settings in candidates.values() for key in settings})
    columns = {key: [params.get(key, _UNSET) for params in candidates.values()] for key in keys}
    columns = {key: column for key, column in columns.items() if len(set(column)) > 1}
    found = []
    for group in _moving_together(columns):
        by_level: dict[Level, dict[Level, str]] = {}
        for row, name in enumerate(candidates):
            others = tuple(column[row] for key, column in columns.items() if key not in group)
            level = tuple(columns[key][row] for key in group)
            by_level.setdefault(level, {}).setdefault(others, name)
        found.append(Factor(group, tuple(_contrasts(by_level))))
    return found


def _moving_together(columns: Mapping[str, Sequence[str]]) -> list[tuple[str, ...]]:
    """A key joins one that decides it, such as a source's kind and its path."""
    groups: dict[str, list[str]] = {}
    for key in sorted(columns, key=lambda key: -len(set(columns[key]))):
        for first, group in groups.items():
            levels = len(set(columns[first]))
            decided = len(set(zip(columns[first], columns[key], strict=True))) == levels
            related = key.partition(".")[0] == first.partition(".")[0]
            if decided and (related or len(set(columns[key])) == levels):
                group.append(key)
                break
        else:
            groups[key] = [key]
    return sorted(tuple(sorted(group)) for group in groups.values())


def _contrasts(by_level: Mapping[Level, Mapping[Level, str]]) -> Iterator[Contrast]:
    """Each level against the lowest that has a twin of it; of a few levels, every pair."""
    levels = sorted(by_level, key=lambda level: [_natural(value) for value in level])
    for position, level in enumerate(levels):
        for baseline in levels[:position]:
            at_level, twins = by_level[level], by_level[baseline]
            if pairs := tuple(
                (at_level[others], twins[others]) for others in at_level if others in twins
            ):
                yield Contrast(level, baseline, pairs)
                if len(levels) > _MOST_FOR_ALL_PAIRS:
                    break


def _natural(value: str) -> tuple[float, str]:
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    return math.inf if math.isnan(number) else number, value
