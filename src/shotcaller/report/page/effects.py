"""What each swept setting does to the score, from the candidates that differ in it alone."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

from shotcaller.report.page.canvas import ACCENT, OTHER, WARM, Canvas
from shotcaller.report.page.forest import ForestRow, Mark, Panel, draw_forest
from shotcaller.report.page.study import Section, Study
from shotcaller.report.tables import COUNT, Cell, Column, Table
from shotcaller.scoring.intervals import Difference
from shotcaller.wording import counted, listing

_FINE_TUNING = "Fine-tuning"
_MOST_DRAWN = 24
_LONGEST_LABEL = 120
_MOST_AGAINST_UNTUNED = 6
_MOST_FOR_ALL_PAIRS = 3
_UNSET = "unset"

Settings = Mapping[str, str]
Level = tuple[str, ...]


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


@dataclass(frozen=True)
class _Effect:
    setting: str
    level: str
    baseline: str
    difference: Difference


def effects(study: Study) -> Section | None:
    """The section on what each swept setting changes, if candidates differ in any."""
    evidence = study.evidence
    settings = {name: params for name, params in evidence.settings.items() if name in study.scores}
    # An untuned model's training settings do nothing, so it is no twin of a trained candidate.
    # Nor is a candidate the twin of another kind of learner, which reads other settings.
    groups: dict[tuple[str | None, bool], dict[str, Settings]] = {}
    for name, params in settings.items():
        kind = params.get("model.kind") if evidence.ours else None
        groups.setdefault((kind, evidence.untuned.get(name) == name), {})[name] = params
    trained = [name for name in settings if evidence.untuned.get(name) != name]
    found = list(_of_fine_tuning(study, trained))
    entangled: list[str] = []
    for (kind, is_untuned), group in sorted(groups.items(), key=lambda item: item[0][1]):
        words = [str(kind)] * any(other != kind for other, _ in groups)
        words += ["untuned"] * (is_untuned and (kind, False) in groups)
        for factor in factors(group):
            found += _of_factor(study, factor, f" ({', '.join(words)})" if words else "")
            entangled += [] if factor.contrasts else factor.keys
    if not found and not entangled:
        return None

    section = Section("effects", "Effects of the swept settings")
    if entangled:
        section.findings.append(
            f"No two candidates differ in {listing(entangled)} alone, so no effect is given there."
        )
    section.headlines["effects"] = [
        {"setting": e.setting, "level": e.level, "baseline": e.baseline}
        | asdict(e.difference.estimate)
        for e in found
    ]
    if not found:
        return section
    method = (
        "An effect is the mean difference between candidates that differ in that setting alone, "
        "on the draws that they all share. Settings that only change together are taken as one. "
        "Its interval is as above, and holds for the other settings that were tried."
    )
    if not evidence.ours:
        method += (
            " Only the params in selector.group_by are compared, so whatever else changed with "
            "them is part of the effect."
        )
    if sum(name in evidence.untuned for name in trained) > _MOST_AGAINST_UNTUNED:
        method += f" Fine-tuning is shown for the first {_MOST_AGAINST_UNTUNED} candidates."
    section.figure, section.tables = _figure(study, found), [_table(study, found)]
    section.method.append(method)
    return section


def _of_fine_tuning(study: Study, trained: Sequence[str]) -> Iterator[_Effect]:
    twins = {n: t for n in trained if (t := study.evidence.untuned.get(n)) in study.scores}
    for name, twin in list(twins.items())[:_MOST_AGAINST_UNTUNED]:
        assert twin is not None
        yield _Effect(_FINE_TUNING, name, "untuned", study.difference((name, twin)))


def _of_factor(study: Study, factor: Factor, suffix: str) -> Iterator[_Effect]:
    for contrast in factor.contrasts:
        keys, level, baseline = _what_differs(factor.keys, contrast.level, contrast.baseline)
        if len(keys + level + baseline) > _LONGEST_LABEL:
            keys = " and ".join(dict.fromkeys(key.partition(".")[0] for key in factor.keys))
            as_in = "as in " if len(contrast.pairs) > 1 else ""
            level, baseline = (as_in + name for name in contrast.pairs[0])
        yield _Effect(keys + suffix, level, baseline, study.difference(*contrast.pairs))


def _what_differs(keys: Sequence[str], level: Level, baseline: Level) -> list[str]:
    differing = [row for row in zip(keys, level, baseline, strict=True) if row[1] != row[2]]
    shortened = []
    for key, *values in differing:
        ends = [re.split(r"[/\\]", value.rstrip("/\\"))[-1] for value in values]
        is_path = key.endswith(".path") and ends[0] != ends[1]
        shortened.append((key, *(ends if is_path else values)))
    names, *values = zip(*shortened, strict=True)
    return [" and ".join(names), *(", ".join(dict.fromkeys(level)) for level in values)]


def _table(study: Study, found: Sequence[_Effect]) -> Table:
    columns = [Column("Setting"), Column("Value"), Column("Against")]
    columns += [Column("Effect", study.unit, signed=True), Column("Paired draws", COUNT)]
    columns.append(Column("Pairs of candidates", COUNT))
    rows: list[list[Cell]] = [
        [e.setting, e.level, e.baseline, gap.estimate, gap.draws or None, gap.pairs]
        for e in found
        for gap in [e.difference]
    ]
    caption = f"Effects on {study.unit.label(study.measure)}, with intervals"
    return Table("effects", caption, columns, rows, folded=True).trimmed()


def _figure(study: Study, found: Sequence[_Effect]) -> Canvas:
    rows = []
    for effect in found[:_MOST_DRAWN]:
        gap = effect.difference
        helps = (gap.estimate.value > 0) == study.selector.maximize
        colour = (ACCENT if helps else WARM) if gap.estimate.excludes_zero else OTHER
        baseline = "its untuned model" if effect.setting == _FINE_TUNING else effect.baseline
        label = study.names.shorten(f"{effect.setting}: {effect.level} against {baseline}")
        aside = counted(gap.draws, "paired draw") if gap.draws else "unpaired"
        rows.append(ForestRow(label, aside, [[Mark(gap.estimate, colour)]]))
    canvas = Canvas(
        "effects",
        f"Effect of each setting on {study.measure}",
        "Bars are intervals. Blue helps and orange hurts; grey does not exclude "
        "zero."
        + (f" Of {len(found)} effects, {len(rows)} are shown." if len(rows) < len(found) else "")
        + study.omissions(),
    )
    draw_forest(canvas, rows, [Panel(f"Change in {study.measure}", 1, signed=True)], study.unit)
    return canvas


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
