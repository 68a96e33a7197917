"""What each swept setting does to the score."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from shotcaller.report.page.canvas import ACCENT, OTHER, WARM, Canvas
from shotcaller.report.page.forest import ForestRow, Mark, Panel, draw_forest
from shotcaller.report.page.study import Section, Study
from shotcaller.report.page.tables import Cell, Column, Table
from shotcaller.report.page.units import COUNT
from shotcaller.scoring.contrasts import Factor, Level, factors
from shotcaller.scoring.intervals import Difference
from shotcaller.wording import counted, listing

_FINE_TUNING = "Fine-tuning"
_MOST_DRAWN = 24
_LONGEST_LABEL = 120
_MOST_AGAINST_UNTUNED = 6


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
    untuned = {
        name: params for name, params in settings.items() if evidence.untuned.get(name) == name
    }
    trained = {name: params for name, params in settings.items() if name not in untuned}
    found = list(_of_fine_tuning(study, list(trained)))
    entangled: list[str] = []
    for group, suffix in ((trained, ""), (untuned, (" (untuned)" if trained else ""))):
        for factor in factors(group):
            found += _of_factor(study, factor, suffix)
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
    if found:
        section.figure = _figure(study, found)
        section.tables.append(_table(study, found))
        section.method.append(
            "An effect is the mean difference between candidates that differ in that setting "
            "alone, on the draws that they all share. Settings that only change together are "
            "taken as one. Its 95% interval is descriptive, as above, and holds for the other "
            "settings that were tried."
            + (
                " Only the params in selector.group_by are compared, so whatever else changed with "
                "them is part of the effect."
                if not evidence.ours
                else ""
            )
            + (
                f" Fine-tuning is shown for the first {_MOST_AGAINST_UNTUNED} candidates."
                if sum(name in evidence.untuned for name in trained) > _MOST_AGAINST_UNTUNED
                else ""
            )
        )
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
            level, baseline = _named_by_candidates(contrast.pairs)
        yield _Effect(keys + suffix, level, baseline, study.difference(*contrast.pairs))


def _named_by_candidates(pairs: Sequence[tuple[str, str]]) -> list[str]:
    return [f"as in {name}" if len(pairs) > 1 else name for name in pairs[0]]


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
    caption = f"Effects on {study.unit.label(study.measure)}, with descriptive 95% intervals"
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
        "Bars are descriptive 95% intervals. Blue helps and orange hurts; grey does not exclude "
        "zero."
        + (f" Of {len(found)} effects, {len(rows)} are shown." if len(rows) < len(found) else "")
        + study.omissions(),
    )
    draw_forest(canvas, rows, [Panel(f"Change in {study.measure}", 1, signed=True)], study.unit)
    return canvas
