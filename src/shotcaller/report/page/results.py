"""The table for a paper: candidates by tasks, with the mean and the spread over seeds."""

from collections.abc import Sequence

from shotcaller.report.page.canvas import ACCENT, Canvas
from shotcaller.report.page.forest import ForestRow, Mark, Panel, draw_forest
from shotcaller.report.page.study import ResultRow, Results, Section
from shotcaller.report.tables import COUNT, POINTS, Cell, Column, Spread, Table
from shotcaller.scoring.repeats import interval
from shotcaller.wording import counted, listing

MEAN = "Mean"
_MOST_ACROSS = 6  # tasks that fit a paper's page as columns
_MOST_DRAWN = 40
_REPEAT = {"seeds": "seed", "demonstrations": "demonstration set"}
INTERVALS = (
    "Intervals are 95%, and hold for these very tasks. They cover the seeds, of which those on one "
    "split count once, and with fewer than five tasks the scored rows too."
)


def results_by_task(results: Results, with_figure: bool = False) -> Section:
    """The section with every candidate that has scores on the split."""
    section = Section("results", f"Candidates by {results.split} task", names=results.names)
    if results.untested:
        section.findings.append(
            f"There are no Test scores of {listing(results.untested)}. {results.remedy}"
        )
    section.headlines["results"] = [_as_json(row, results) for row in results.rows]
    section.headlines["results_split"] = results.split.lower()
    if not results.rows:
        return section
    section.tables = [_by_candidate(results), _runs(results)]
    if len(results.tasks) > _MOST_ACROSS:
        section.tables.insert(1, _by_task(results))
    refitted = {row.candidate: None for row in results.rows if row.is_refit}
    shots = {row.shots for row in results.rows if row.is_refit}
    if plain := {r.candidate: None for r in results.rows if r.lacks_refit and r.shots in shots}:
        section.warnings.append(
            f"The terms differ: {listing(refitted)} learned from all rows outside Test, and "
            f"{listing(plain)} without the Dev rows. `select`, and then `report score_test=true`, "
            "refits them all."
        )
    by_sets = any(row.on([t]).over == "demonstrations" for row in results.rows for t in row.tasks)
    section.method.append(
        "A cell is a mean ± the sample standard deviation over seeds, which one seed does not "
        "give. It is no interval, and leaves out the luck of the scored rows."
        + " Where the seeds change nothing, it is over the sets of demonstrations." * by_sets
        + " The Mean column averages the tasks first, for each seed." * (len(results.tasks) > 1)
    )
    if with_figure and results.complete:
        section.figure = _figure(results)
        section.narrow_figure = _figure(results, narrow=True)
        section.method.append(INTERVALS)
    return section


def describe_best(results: Results) -> str:
    """Who scores highest over all the tasks, and how far ahead of the next."""
    tasks = counted(len(results.tasks), f"{results.split} task")
    if not results.complete:
        candidates = counted(len({row.candidate for row in results.rows}), "candidate")
        return f"The scores of {candidates} on {tasks}. None was scored on all of them."
    best, *others = sorted(results.complete, key=lambda row: -row.on(results.tasks).mean)
    ours = best.on(results.tasks)
    score = f"{POINTS.estimate(results.bounded(interval(ours)))} points on {tasks}."
    if not others:
        return f"{best.title} scores {score}"
    lead = interval(ours, others[0].on(results.tasks))
    return (
        f"{best.title} has the highest mean, {score} Its lead over {others[0].title} is "
        f"{POINTS.estimate(lead, signed=True)}"
        + (", which may be noise." if not lead.excludes_zero else ".")
    )


def _cell(row: ResultRow, tasks: Sequence[str]) -> Spread | None:
    if not row.tasks.keys() >= set(tasks):
        return None
    repeats = row.on(tasks)
    return Spread(repeats.mean, repeats.spread)


def _groups(results: Results) -> list[tuple[str, Sequence[str]]]:
    """Each task, and then all of them."""
    each = [(task, [task]) for task in results.tasks]
    return [*each, (MEAN, results.tasks)] if each[1:] else [*each]


def _over(row: ResultRow) -> str:
    repeats = [row.on([task]) for task in row.tasks]
    counts = sorted({(len(one.scores), one.over) for one in repeats})
    are_alike = counts[-1][0] > 1 and not any(one.spread for one in repeats)
    return " or ".join(counted(n, _REPEAT[over]) for n, over in counts) + ", all alike" * are_alike


def _caption(results: Results) -> str:
    return f"{results.measure} (points): mean ± standard deviation"


def _by_candidate(results: Results) -> Table:
    groups = _groups(results)
    columns = [Column("Candidate"), Column("Shots", COUNT)]
    columns += [*(Column(name, POINTS) for name, _ in groups), Column("Over")]
    rows: list[list[Cell]] = [
        [row.candidate, results.shots(row), *(_cell(row, its) for _, its in groups), _over(row)]
        for row in results.rows
    ]
    return Table("results", _caption(results), columns, rows).trimmed()


def _by_task(results: Results) -> Table:
    columns = [Column("Task"), *(Column(row.title, POINTS) for row in results.rows)]
    rows: list[list[Cell]] = [
        [name, *(_cell(row, tasks) for row in results.rows)] for name, tasks in _groups(results)
    ]
    caption = f"{_caption(results)}, with a row for each task"
    return Table("results_by_task", caption, columns, rows, folded=True)


def _runs(results: Results) -> Table:
    columns = [Column("Candidate"), Column("Shots", COUNT), Column("Task"), Column("seed")]
    columns += [Column("split_seed"), Column("Metric"), Column("Score", POINTS), Column("Run")]
    rows: list[list[Cell]] = [
        [row.candidate, results.shots(row), task, *seeds, run.metric, run.score, run.run_id]
        for row in results.rows
        for task, runs in row.tasks.items()
        for seeds, run in runs.items()
    ]
    caption = f"Every run's {results.split} score (points)"
    return Table("results_runs", caption, columns, rows, folded=True).trimmed()


def _as_json(row: ResultRow, results: Results) -> dict[str, object]:
    def summary(tasks: Sequence[str]) -> dict[str, object]:
        one = row.on(tasks)
        return {"mean": one.mean, "sd": one.spread, "repeats": len(one.scores), "over": one.over}

    return {
        "candidate": row.candidate,
        "shots": row.shots,
        "refitted": row.is_refit,
        "all_tasks": summary(results.tasks) if row in results.complete else None,
        "tasks": {task: summary([task]) for task in row.tasks},
    }


def _figure(results: Results, narrow: bool = False) -> Canvas:
    ranked = sorted(results.complete, key=lambda row: -row.on(results.tasks).mean)
    rows = []
    for row in ranked[:_MOST_DRAWN]:
        repeats = row.on(results.tasks)
        mark = Mark(results.bounded(interval(repeats)), ACCENT, list(repeats.scores.values()))
        aside = counted(len(repeats.scores), "seed" if repeats.over == "seeds" else "set")
        rows.append(ForestRow(results.names.shorten(row.title), aside, [[mark]]))
    some = f" It shows {len(rows)} of {len(ranked)}." if ranked[_MOST_DRAWN:] else ""
    canvas = Canvas(
        "results",
        f"Candidates by {results.split} score",
        f"A dot is one repeat. A diamond is a mean, and its bar a 95% interval.{some} "
        f"{results.names.shared}",
        narrow=narrow,
    )
    draw_forest(canvas, rows, [Panel(results.measure, 1)], POINTS)
    return canvas
