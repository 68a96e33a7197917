"""The sections on the verdict: the ranking, what it guarantees, and the runner-up."""

from dataclasses import asdict

from shotcaller.report import side_by_side
from shotcaller.report.page.canvas import ACCENT, OTHER, Canvas
from shotcaller.report.page.forest import ForestRow, Mark, Panel, draw_forest
from shotcaller.report.page.study import Section, Study
from shotcaller.report.tables import BELIEF, COUNT, Cell, Column, Table, Unit, percent, work_time
from shotcaller.report.verdict import cheaper_rival, describe_bound, why_screened
from shotcaller.scoring.intervals import Difference, Estimate, mean_over_draws
from shotcaller.selection.records import Standing
from shotcaller.wording import counted, disk_size, listing

_MOST_DRAWN, _MOST_DRAWN_NARROW = 60, 8
_MOST_NAMED = 12
_MOST_LISTED = 100
_FOOTPRINT = ("ms_per_row", "bytes", "cost_per_1000_rows")


def ranking(study: Study) -> Section:
    """The section that ranks the candidates, with intervals."""
    section = Section("ranking", "Candidates")
    scores, unit = study.scores, study.unit
    means = {n: mean_over_draws(scores[n], study.splits, [(1, study.rows[n])]) for n in scores}
    if study.are_shares:
        means = {name: mean.clipped() for name, mean in means.items()}
    gaps = {
        name: study.difference((name, study.best))
        for name in study.ranks
        if study.best is not None and name != study.best
        if name in study.race_gaps or {name, study.best} <= scores.keys()
    }
    section.tables = [_candidates(study, means, gaps), _runs(study)]
    section.warnings = [f"Retired {s.name}: {s.retired}" for s in study.standings if s.retired]
    if gaps:
        name, gap = next(iter(gaps.items()))
        how = f"on the {counted(gap.draws, _shared(study))} they share" if gap.draws else "unpaired"
        section.findings.append(
            f"Next comes {name}, at {f'{unit.estimate(gap.estimate, True)} {unit.name}'.strip()} "
            f"from the {study.role}, {how}."
            + (" That interval includes zero." if gap.estimate.includes_zero else "")
        )
    if cheaper := cheaper_rival(study.verdict, study.selector, unit.points):
        section.findings.append(cheaper[1])
    if means:
        section.figure = _figure(study, means, gaps)
        section.narrow_figure = _narrow_figure(study, means)
    section.method.append(
        f"Brackets and bars are 95% Student intervals over {study.piece}s; one {study.piece}, or "
        "scores that never vary, give none."
        + (" Runs on one split count as one measurement." if study.splits else "")
        + (
            " A row counts once, however often it is scored."
            if study.verdict.about == "rows"
            else ""
        )
    )
    if study.race_gaps:
        section.method.append(
            f"The interval of a difference from the {study.role} is the race's own, on the work "
            "that the two share. It allows for the number of rivals and for the choice of when to "
            "stop, and the verdict's bound is the end that most favours a rival."
        )
    elif gaps:
        section.method.append(
            f"A difference is paired on the {_shared(study)}s that both candidates ran, so it need "
            "not equal the gap between their means; without any, its interval is Welch's. "
            "The scores decided who ran again, who leads and when to stop, so these intervals "
            "are descriptive: they are not significance tests, they are not corrected for the "
            f"number of comparisons, and they flatter the {study.role}."
        )
    if any(column.header == "Adjusted" for column in section.tables[0].columns):
        section.method.append(
            "Adjusted is what the method ranks by. For paired, it is the mean with the luck of "
            "the candidate's draws taken out. For race, it is the leader's mean, less the lead on "
            "the work that the two share."
        )
    if any(standing.seconds for standing in study.standings):
        section.method.append(
            "Seconds are the time in which a candidate was trained and scored on Dev tasks, "
            "whenever that was. Those of slices leave out loading the model."
        )
    if any(standing.ms_per_row for standing in study.standings):
        section.method.append("The time for a row is that of scoring, on the machine that did it.")
    section.headlines["candidates"] = [
        {
            "name": s.name,
            "runs": s.runs,
            "slices": s.slices,
            "seconds": s.seconds,
            **{key: getattr(s, key) for key in _FOOTPRINT},
            "mean": s.mean,
            "low": means[s.name].low if s.name in means else None,
            "high": means[s.name].high if s.name in means else None,
            "belief": None if study.confidence is None else s.belief,
            "difference": {**asdict(gaps[s.name].estimate), "draws": gaps[s.name].draws}
            if s.name in gaps
            else None,
        }
        for s in study.standings
    ]
    return section


def _shared(study: Study) -> str:
    """What the candidates have in common, and are paired on."""
    return "slice" if study.on_slices else "draw"


def _candidates(study: Study, means: dict[str, Estimate], gaps: dict[str, Difference]) -> Table:
    unit, standings = study.unit, study.standings
    adjusted = any(
        unit.number(s.mean) != unit.number(s.estimate)
        for s in standings
        if s.mean is not None and s.estimate is not None
    )
    has_failures = any(standing.failures for standing in standings)

    def cells(s: Standing) -> dict[Column, Cell]:
        gap = gaps.get(s.name)
        return {
            Column("Rank", COUNT): study.ranks[s.name],
            Column("Candidate"): s.name,
            Column("Runs", COUNT): None if study.on_slices else s.runs,
            Column("Slices", COUNT): s.slices or None,
            Column("Failed", COUNT): s.failures if has_failures else None,
            Column("Mean", unit): means.get(s.name),
            Column("Seconds", Unit(",.1f")): s.seconds,
            Column("ms a row", Unit(",.2f")): s.ms_per_row,
            Column("Size, MB", Unit(",.1f", 1e-6)): s.bytes,
            Column("Cost of 1,000 rows", Unit(".2g")): s.cost_per_1000_rows,
            Column("Adjusted", unit): s.estimate if adjusted else None,
            Column("P(best)", BELIEF): None if study.confidence is None else s.belief,
            Column(f"Minus the {study.role}", unit, signed=True): gap.estimate if gap else None,
            Column(f"Paired {_shared(study)}s", COUNT): gap.draws if gap and study.paired else None,
            Column("Screened out"): why_screened(s, study.selector, unit.points),
        }

    columns, rows = list(cells(standings[0])), [list(cells(s).values()) for s in standings]
    caption = f"Candidates by {unit.label(study.measure)}, with intervals"
    return Table("candidates", caption, columns, rows, folded=len(rows) > 12).trimmed()


def _runs(study: Study) -> Table:
    evidence = study.evidence
    columns = [Column("Order", COUNT), Column("Candidate"), Column(_shared(study).title(), COUNT)]
    columns += [Column(key) for key in evidence.pair_by]
    columns += [Column(study.measure, study.unit), Column("Failure"), Column("Run")]
    rows: list[list[Cell]] = [
        [
            order,
            run.candidate,
            run.draw,
            *(evidence.draws.get(run.draw, {}).get(key) for key in evidence.pair_by),
            run.score,
            run.failure,
            evidence.run_ids.get((run.candidate, run.draw)),
        ]
        for order, run in enumerate(study.outcomes, start=1)
    ]
    caption = f"Every {study.piece}'s {study.unit.label(study.measure)}"
    return Table(f"{study.piece}s", caption, columns, rows, folded=True).trimmed()


def _figure(study: Study, means: dict[str, Estimate], gaps: dict[str, Difference]) -> Canvas:
    rows = []
    for standing in [s for s in study.standings if s.name in means][:_MOST_DRAWN]:
        name, wins = standing.name, standing.name == study.best
        colour, dots = ACCENT if wins else OTHER, list(study.scores[name].values())
        aside = counted(len(dots), study.piece)
        if standing.failures:
            aside += f", {standing.failures} failed"
        if study.confidence is not None and standing.belief is not None:
            aside += " · retired" if standing.retired else f" · P(best) {percent(standing.belief)}"
        if ms := standing.ms_per_row:
            aside += f" · {ms:{'.2g' if ms < 10 else ',.0f'}} ms a row"
            aside += f" · {disk_size(standing.bytes)}" if standing.bytes else ""
        elif standing.seconds:
            aside += f" · {work_time(standing.seconds)}"
        gap = [Mark(gaps[name].estimate, colour)] if name in gaps else []
        rows.append(
            ForestRow(study.label(name), aside, [[Mark(means[name], colour, dots)], gap], bold=wins)
        )
    panels = [Panel(study.measure, 3)]
    if gaps:
        paired = ", paired" if all(gap.draws for gap in gaps.values()) else ""
        panels.append(Panel(f"Minus the {study.role}{paired}", 2, signed=True))
    canvas = Canvas(
        "ranking",
        f"Candidates ranked by {study.measure}",
        f"A dot is one {study.piece}. A diamond is a mean, and its bar an interval. "
        f"{'Higher' if study.selector.maximize else 'Lower'} is better."
        f"{study.omissions(len(rows))}",
    )
    draw_forest(canvas, rows, panels, study.unit)
    return canvas


def _narrow_figure(study: Study, means: dict[str, Estimate]) -> Canvas:
    rows = []
    for name in list(means)[:_MOST_DRAWN_NARROW]:
        wins, dots = name == study.best, list(study.scores[name].values())
        marks = [[Mark(means[name], ACCENT if wins else OTHER, dots)]]
        rows.append(ForestRow(study.label(name), counted(len(dots), study.piece), marks, wins))
    canvas = Canvas(
        "ranking",
        f"Candidates by {study.measure}",
        f"{'Higher' if study.selector.maximize else 'Lower'} is better. A bar is a 95% interval."
        f"{study.omissions(len(rows))}",
        narrow=True,
    )
    draw_forest(canvas, rows, [Panel(study.measure, 1)], study.unit)
    return canvas


def guarantee(study: Study) -> Section | None:
    """None if nothing was compared."""
    verdict, in_points = study.verdict, study.unit.points
    if study.confidence is None or study.best is None:
        return None
    section = Section("guarantee", "How sure it is")
    if study.standings[0].belief is not None:
        section.findings.append(
            "P(best) is a posterior probability. It takes each repeat of a row for news, and "
            "overstates where candidates are close."
        )
    section.findings.append(describe_bound(verdict, study.selector, in_points))
    if verdict.failure_score is not None:
        worst = study.unit.number(verdict.failure_score)
        section.findings.append(f"A run that failed by its own fault counts as a score of {worst}.")
    screened = {
        s.name: why for s in study.standings if (why := why_screened(s, study.selector, in_points))
    }
    if rivals := verdict.not_ruled_out[1:]:
        section.findings.append(
            f"Besides the {study.role}, these are not ruled out as the best: "
            f"{listing(rivals, _MOST_NAMED)}."
        )
    elif verdict.not_ruled_out:
        some_left = screened or any(standing.retired for standing in study.standings)
        which = " that stayed in" if some_left else ""
        section.findings.append(f"Every rival{which} is ruled out as the best.")
    if screened:
        reasons = [f"{name} ({why})" for name, why in screened.items()]
        section.warnings.append(
            f"Screened out: {listing(reasons, _MOST_NAMED)}. No guarantee covers them, since a "
            "candidate that starts badly can still end best."
        )
    section.method.append(
        "The bound is from Student's t, made wider to hold whenever the selection stops. It is "
        "exact for Gaussian differences between two candidates, and approximate for others."
    )
    section.headlines |= {
        "guaranteed": verdict.guaranteed,
        "gap_bound": verdict.gap_bound,
        "about": verdict.about,
        "rows_needed": verdict.rows_needed,
        "not_ruled_out": list(verdict.not_ruled_out),
        "screened_out": list(screened),
    }
    return section


def runner_up(study: Study) -> Section | None:
    """None unless the two have predictions or slices in common."""
    if (comparison := study.evidence.runner_up) is None:
        return None
    labels = [f"the {study.role}", "the runner-up"]
    headline = comparison.to_json()
    return Section(
        "runner-up",
        f"The {study.role} and the runner-up",
        findings=[
            f"The runner-up is {comparison.names[1]}.",
            *side_by_side.findings(comparison, labels),
        ],
        warnings=list(comparison.caveats),
        tables=[
            *side_by_side.summary_tables(comparison, labels, _MOST_LISTED),
            side_by_side.rows_table(comparison, labels, _MOST_LISTED),
        ],
        method=[side_by_side.method(comparison)],
        headlines={"runner_up": {k: v for k, v in headline.items() if k != "disagreements"}},
    )
