"""Where the noise comes from, whether it looks Gaussian, and how much pairing helped."""

from dataclasses import asdict
from itertools import combinations
from statistics import fmean

from shotcaller.report.page.study import Section, Study
from shotcaller.report.tables import COUNT, PERCENT, RATIO, Cell, Column, Table
from shotcaller.scoring.variance import (
    LEAST_SHARED,
    LEAST_TO_TEST,
    far_from_gaussian,
    noise_parts,
    pairing,
)
from shotcaller.wording import counted, listing

_MOST_FOR_ALL_PAIRS = 6


def noise(study: Study) -> Section:
    """The section that divides the noise between seeds and splits."""
    section = Section("noise", "Where the noise comes from")
    _add_sources(section, study)
    checked = far_from_gaussian({name: _measurements(study, name) for name in study.scores})
    unit = "splits" if study.splits else "runs"
    if far := [name for name in checked if checked[name]]:
        section.warnings.append(
            f"The scores of {listing(far, most=3)} look far from Gaussian, which the confidence "
            "and the intervals assume. Look among the runs for outliers or two clusters."
        )
    elif checked:
        section.findings.append(
            "No candidate's scores look far from Gaussian, though few runs show only a gross "
            "departure."
        )
    else:
        section.findings.append(
            f"Checking that scores look Gaussian takes {LEAST_TO_TEST} {unit} of a candidate whose "
            "scores vary, and none has that many."
        )
    if checked:
        section.method.append(
            "The check is Shapiro and Wilk's, on each candidate with "
            f"{LEAST_TO_TEST} {unit} or more, at 1% of false alarms in all."
        )
    section.headlines["far_from_gaussian"] = far
    return section


def _measurements(study: Study, name: str) -> list[float]:
    """Runs on one split cluster by nature, so they count as one."""
    by_split: dict[str | int, list[float]] = {}
    for draw, score in study.scores[name].items():
        split = study.splits.get(draw, draw)
        by_split.setdefault(split, []).append(study.selector.comparable(score))
    return [fmean(scores) for scores in by_split.values()]


def _add_sources(section: Section, study: Study) -> None:
    draws, parts = study.evidence.draws, {}
    if {"seed", "split_seed"} == set(study.evidence.pair_by):
        for name, scores in study.scores.items():
            runs = [
                (draws[n]["split_seed"], draws[n]["seed"], scores[n]) for n in scores if n in draws
            ]
            if len(runs) > 2 and (found := noise_parts(runs)):
                parts[name] = found
    section.headlines["noise"] = [{"name": name, **asdict(part)} for name, part in parts.items()]
    if not parts:
        section.findings.append(
            "These runs cannot tell the split's noise from the seed's. That takes two splits or "
            "more, with several seeds on one of them"
            + (", as in a sweep of split_seed=0,1,2 seed=0,1" if study.evidence.ours else "")
            + "."
        )
        return
    name, first = next(iter(parts.items()))
    section.findings.append(
        f"For {name}, the split accounts for {PERCENT.estimate(first.split_share)} of the variance "
        "between runs, and the seed for the rest."
    )
    unit = study.unit
    columns = [Column("Candidate"), Column("Runs", COUNT), Column("Splits", COUNT)]
    columns += [Column("SD from the split", unit), Column("SD from the seed", unit)]
    columns.append(Column("The split's share", PERCENT))
    rows: list[list[Cell]] = [
        [name, part.runs, part.splits, part.split, part.seed, part.split_share]
        for name, part in parts.items()
    ]
    caption = unit.label("Noise from the split and from the seed")
    section.tables.append(Table("noise", caption, columns, rows, folded=len(rows) > 12))
    section.method.append(
        "The seed's part is how far a score moves when the seed alone changes. The split's part "
        "is what more seeds on one split would not average away. The share has an approximate "
        "95% interval."
    )


def pairing_gain(study: Study) -> Section | None:
    """The section on what shared draws saved, if two candidates have scores."""
    scores, unit = study.scores, study.unit
    if len(scores) < 2:
        return None
    section = Section("pairing", "How much pairing helped", headlines={"pairing": None})
    few = len(scores) <= _MOST_FOR_ALL_PAIRS
    pairs = {
        (first, second): found
        for first, second in combinations(scores, 2)
        if study.paired and (few or first == study.best)
        if (found := pairing(scores[first], scores[second], study.splits))
    }
    if not pairs:
        section.findings.append(
            f"Saying so takes two candidates whose scores vary over {LEAST_SHARED} shared draws."
            if study.paired
            else "These runs are not paired. selector.pair_by names the params of a shared draw."
        )
        return section

    weights = [found.draws - 1 for found in pairs.values()]
    correlation = fmean([found.correlation.value for found in pairs.values()], weights)
    ratio = fmean([found.variance_ratio.value for found in pairs.values()], weights)
    fewest, most = min(weights) + 1, max(weights) + 1
    section.findings.append(
        f"Across shared draws, two candidates' scores correlate at {RATIO.number(correlation)} on "
        f"average, and a paired difference has {RATIO.number(ratio)} times the variance of an "
        "unpaired one. Below 1, that is the share of the runs that pairing needs for the same "
        f"precision. This rests on {counted(len(pairs), 'pair')} of candidates with "
        f"{f'{fewest} to ' if fewest < most else ''}{most} shared draws"
        + (", so it is rough" if most < 10 else "")
        + "."
    )
    ends = [pair.variance_ratio.high for pair in pairs.values() if pair.variance_ratio.high]
    if ends and min(ends) >= 1:
        section.findings.append("No pair's interval lies below 1, so a gain is not established.")
    columns = [Column("Candidate"), Column("Against"), Column("Draws", COUNT)]
    columns += [Column("Correlation", RATIO), Column("SD paired", unit)]
    columns += [Column("SD unpaired", unit), Column("Variance ratio", RATIO)]
    rows: list[list[Cell]] = [
        [*names, pair.draws, pair.correlation, pair.paired, pair.unpaired, pair.variance_ratio]
        for names, pair in pairs.items()
    ]
    caption = unit.label("The scatter of a difference, paired and unpaired")
    section.tables.append(Table("pairing", caption, columns, rows, folded=len(rows) > 6))
    section.method.append(
        "The ratio is var(a − b) / (var(a) + var(b)) over the draws that both ran, with Pitman's "
        "95% interval; a correlation has Fisher's. The averages weigh each pair in the table by "
        "its draws less one."
        + (" Draws that repeat a split give no interval." if study.splits else "")
    )
    section.headlines["pairing"] = {
        "correlation": correlation,
        "variance_ratio": ratio,
        "pairs": [{"candidates": list(names), **asdict(pair)} for names, pair in pairs.items()],
    }
    return section
