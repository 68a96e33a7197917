"""The Test result: the only figure of a report that is fit to quote as final."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

from shotcaller.reporting.report.canvas import ACCENT, OTHER, Canvas
from shotcaller.reporting.report.forest import Mark, Panel, Row, draw_forest
from shotcaller.reporting.report.section import Section
from shotcaller.reporting.report.study import ByTask, HeldOutScores, Study
from shotcaller.reporting.report.tables import Cell, Column, Table
from shotcaller.reporting.report.units import COUNT, POINTS
from shotcaller.results.intervals import Estimate, bootstrap_interval
from shotcaller.wording import counted

_ALL = "All tasks"
_TIE = 1e-9


@dataclass(frozen=True)
class _Result:
    tasks: int
    mean: Estimate | None
    worst: Estimate | None
    untuned_mean: Estimate | None
    untuned_worst: Estimate | None
    difference: Estimate | None
    majority: float | None


def held_out(study: Study) -> Section:
    test = study.evidence.held_out
    section = Section("test", "Test result", headlines={"test": None})
    winner, untuned = test.winner, test.untuned
    if winner is None:
        section.findings = [
            "There is no Test result, so this report has no final figure: the scores that chose "
            f"the {study.role} flatter it.",
            *test.notes,
        ]
        return section

    groups = {_ALL: list(winner.scores), **test.settings}
    gains = {task: s - untuned.scores[task] for task, s in winner.scores.items() if untuned}
    results = {name: _result(tasks, winner, untuned, gains) for name, tasks in groups.items()}
    section.findings = [*_findings(study, results[_ALL], gains), *test.notes]
    section.warnings += test.warnings
    if study.role != "winner":
        section.warnings.append(
            "The selection did not settle on a winner, so the Test result is the leader's. If it "
            "steers what you run next, it is no longer a Test result."
        )
    if study.metric.startswith("test/"):
        section.warnings.append(f"The Test tasks chose the {study.role}, so they flatter it.")
    section.figure = _figure(study, winner, groups, results, gains)
    section.tables = [_by_setting(study, results), _by_task(study, winner, untuned, gains)]
    section.method = [
        "Intervals are 95% bootstrap intervals over tasks (expanded percentiles, and never "
        f"narrower than Student's){', paired by task for the difference' * bool(gains)}. "
        "They cover the choice of tasks, and not the luck of training this one checkpoint. "
        + "The worst case takes each task's worst demonstrations."
        * bool(winner.worst),
        f"The {study.role}'s scores are those of run {winner.run_id}"
        + (f", and the untuned model's those of run {untuned.run_id}." if untuned else ".")
        + " Untuned means the weights that this training began with." * bool(untuned),
    ]
    section.headlines["test"] = {
        "run_id": winner.run_id,
        "scope": test.scope,
        "untuned_run_id": untuned and untuned.run_id,
        **asdict(results[_ALL]),
        "settings": {name: asdict(results[name]) for name in test.settings},
    }
    return section


def _result(
    tasks: Sequence[str], winner: HeldOutScores, untuned: HeldOutScores | None, gains: ByTask
) -> _Result:
    def over(scores: ByTask) -> Estimate | None:
        interval = bootstrap_interval([scores[task] for task in tasks]) if scores else None
        return POINTS.bounded(interval) if interval and scores is not gains else interval

    theirs = (over(untuned.scores), over(untuned.worst)) if untuned else (None, None)
    majority = fmean(winner.majority[task] for task in tasks) if winner.majority else None
    own = over(winner.scores), over(winner.worst)
    return _Result(len(tasks), *own, *theirs, over(gains), majority)


def _findings(study: Study, whole: _Result, gains: ByTask) -> list[str]:
    assert whole.mean is not None
    worst, scope = whole.worst, study.evidence.held_out.scope
    findings = [
        f"On {counted(whole.tasks, 'Test task')} ({scope}), the {study.role} scores "
        f"{POINTS.estimate(whole.mean)} points"
        + (f", and {POINTS.estimate(worst)} in the worst case." if worst else ".")
    ]
    if whole.majority is not None:
        findings[0] += f" The majority baseline scores {POINTS.number(whole.majority)}."
    if whole.difference and whole.untuned_mean:
        better, worse = (sum(sign * gain > _TIE for gain in gains.values()) for sign in (1, -1))
        unclear = whole.difference.low is not None and not whole.difference.excludes_zero
        findings.append(
            f"The untuned model scores {POINTS.estimate(whole.untuned_mean)}. The {study.role} "
            f"differs from it by {POINTS.estimate(whole.difference, signed=True)} points: ahead "
            f"on {counted(better, 'task')} and behind on {worse}."
            + " That interval includes zero, so these tasks do not show a difference."
            * unclear
        )
    if len(means := study.evidence.held_out.other_runs) > 1:
        findings.append(
            f"The Test means of {len(means)} runs of the {study.role} average "
            f"{POINTS.number(fmean(means))}, and run from {POINTS.number(min(means))} to "
            f"{POINTS.number(max(means))}."
        )
    return findings


def _by_setting(study: Study, results: dict[str, _Result]) -> Table:
    columns = [Column("Setting"), Column("Tasks", COUNT)]
    headers = (study.role.title(), "Worst case", "Untuned", "Untuned worst case")
    columns += [Column(header, POINTS) for header in headers]
    columns += [Column("Difference", POINTS, signed=True), Column("Majority", POINTS)]
    rows: list[list[Cell]] = [[name, *vars(result).values()] for name, result in results.items()]
    caption = "Test score (points), with 95% intervals over tasks"
    return Table("test", caption, columns, rows).trimmed()


def _by_task(
    study: Study, winner: HeldOutScores, untuned: HeldOutScores | None, gains: ByTask
) -> Table:
    scores = {
        study.role.title(): winner.scores,
        "Worst case": winner.worst,
        "Untuned": untuned.scores if untuned else {},
        "Untuned worst case": untuned.worst if untuned else {},
        "Difference": gains,
        "Majority": winner.majority,
    }
    columns = [Column("Task"), *(Column(name, POINTS, name == "Difference") for name in scores)]
    rows: list[list[Cell]] = [[t, *(own.get(t) for own in scores.values())] for t in winner.scores]
    return Table("test_tasks", "Test score by task (points)", columns, rows, True).trimmed()


def _figure(
    study: Study,
    winner: HeldOutScores,
    groups: dict[str, Sequence[str]],
    results: dict[str, _Result],
    gains: ByTask,
) -> Canvas:
    untuned, rows = study.evidence.held_out.untuned, []
    for name, tasks in groups.items():
        result = results[name]
        marks = [
            [Mark(estimate, colour, [scores[task] for task in tasks])] if estimate else []
            for estimate, colour, scores in (
                (result.mean, ACCENT, winner.scores),
                (result.untuned_mean, OTHER, untuned.scores if untuned else {}),
                (result.difference, ACCENT, gains),
            )
        ]
        aside = counted(len(tasks), "task")
        rows.append(Row(name, aside, [marks[0] + marks[1], marks[2]], bold=name == _ALL))
    canvas = Canvas(
        "test",
        "Test result",
        "A dot is one task. A diamond is their mean, and its bar a 95% interval over tasks.",
    )
    canvas.legend([(winner.name, ACCENT), *([(untuned.name, OTHER)] if untuned else [])])
    panels = [Panel("Test score", 3), *[Panel("Minus untuned", 2, signed=True)] * bool(gains)]
    draw_forest(canvas, rows, panels, POINTS)
    return canvas
