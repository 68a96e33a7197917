"""The Test result: the only figure of a report that is fit to quote as final."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

from shotcaller.report.page.canvas import ACCENT, OTHER, Canvas
from shotcaller.report.page.forest import ForestRow, Mark, Panel, draw_forest
from shotcaller.report.page.study import TIE, ByTask, HeldOutScores, Section, Study
from shotcaller.report.tables import COUNT, POINTS, Cell, Column, Table
from shotcaller.report.terminal import tasks_of
from shotcaller.scoring.intervals import (
    MOST_TASKS,
    Estimate,
    bootstrap_interval,
    over_rows_and_demos,
)
from shotcaller.scoring.metrics import majority_warning
from shotcaller.wording import counted

_ALL = "All tasks"
_STEERED = "If those scores steered the choice of candidates, the Test result is flattered."


@dataclass(frozen=True)
class HeldOutResult:
    """The means over some Test tasks. None stands for what was not scored."""

    tasks: int
    mean: Estimate | None
    worst: Estimate | None
    untuned_mean: Estimate | None
    untuned_worst: Estimate | None
    difference: Estimate | None
    majority: float | None


@dataclass(frozen=True)
class HeldOutPair:
    """The winner on Test, and the untuned model if it was scored on the same rows."""

    winner: HeldOutScores
    untuned: HeldOutScores | None

    @property
    def gains(self) -> ByTask:
        if self.untuned is None:
            return {}
        return {task: s - self.untuned.scores[task] for task, s in self.winner.scores.items()}

    @property
    def over_rows(self) -> bool:
        """Whether the intervals are over rows and demonstrations, rather than over tasks."""
        return len(self.winner.resampled) == len(self.winner.scores) <= MOST_TASKS

    @property
    def spread(self) -> str:
        """What the intervals are over."""
        if not self.over_rows:
            return "tasks"
        return "rows and demonstrations" if self.winner.worst else "rows"

    def result(self, tasks: Sequence[str]) -> HeldOutResult:
        winner, untuned = self.winner, self.untuned
        majority = [winner.majority[task] for task in tasks if task in winner.majority]
        return HeldOutResult(
            len(tasks),
            self._mean(winner, tasks),
            self._plain(winner.worst, tasks),
            self._mean(untuned, tasks) if untuned else None,
            self._plain(untuned.worst, tasks) if untuned else None,
            self._difference(untuned, tasks) if untuned else None,
            fmean(majority) if len(majority) == len(tasks) else None,
        )

    def _mean(self, model: HeldOutScores, tasks: Sequence[str]) -> Estimate | None:
        if self.over_rows and model.resampled.keys() >= set(tasks):
            return over_rows_and_demos([model.resampled[task] for task in tasks])
        return self._plain(model.scores, tasks)

    def _difference(self, untuned: HeldOutScores, tasks: Sequence[str]) -> Estimate | None:
        ours, theirs = self.winner.resampled, untuned.resampled
        if self.over_rows and all(t in theirs and ours[t].pairs_with(theirs[t]) for t in tasks):
            return over_rows_and_demos([ours[task].minus(theirs[task]) for task in tasks])
        return self._plain(self.gains, tasks, is_share=False)

    def _plain(
        self, scores: ByTask, tasks: Sequence[str], is_share: bool = True
    ) -> Estimate | None:
        """The mean of scores that are known by task alone."""
        if not scores:
            return None
        values = [scores[task] for task in tasks]
        if self.over_rows:
            return Estimate(fmean(values))
        interval = bootstrap_interval(values)
        is_bounded = is_share and min(values) >= 0 and interval.value <= 1
        return interval.clipped() if is_bounded else interval


def final_result(study: Study) -> Section:
    """The section with the winner's Test scores, or with why there are none."""
    test = study.evidence.held_out
    section = Section("test", "Test result", headlines={"test": None})
    section.headlines["earlier_test_looks"] = sum(study.evidence.earlier_looks.values())
    section.headlines["later_test_looks"] = later = study.evidence.later_looks
    looks = [_looks(study)] if study.evidence.earlier_looks else []
    # Other runs of the winner offered nothing to choose between.
    if study.evidence.earlier_looks.keys() - {study.best}:
        section.warnings, looks = [f"{looks[0]} {_STEERED}"], []
    elif not looks and test.winner:
        looks = ["This experiment holds no earlier look at Test."]
    if later:
        looks.append(
            f"After the verdict came {counted(later, 'more look')} at Test. A later selection "
            "counts each as an earlier look."
        )
    winner, untuned = test.winner, test.untuned
    if winner is None:
        section.findings = [
            "There is no Test result, so this report has no final figure: the scores that chose "
            f"the {study.role} flatter it.",
            *test.notes,
            *looks,
        ]
        return section

    pair = HeldOutPair(winner, untuned)
    groups = {_ALL: list(winner.scores), **test.settings}
    results = {name: pair.result(tasks) for name, tasks in groups.items()}
    section.findings = [*_findings(study, results[_ALL], pair), *test.notes, *looks]
    section.findings += _partial_settings(test.settings)
    section.warnings += test.warnings
    mean, majority = results[_ALL].mean, results[_ALL].majority
    if mean and (warning := majority_warning(mean.ends, majority)):
        section.warnings.append(warning)
    if study.metric.startswith("test/"):
        section.warnings.append(f"The Test tasks chose the {study.role}, so they flatter it.")
    section.figure = _figure(study, pair, groups, results)
    section.tables = [_by_setting(study, results, pair), _by_task(study, pair)]
    section.method = [_method(pair), _whose(study, pair)]
    if study.role != "winner":
        section.method.append("If this result steers what you run next, it is no longer held out.")
    section.headlines["test"] = {
        "run_id": winner.run_id,
        "scope": test.scope,
        "untuned_run_id": untuned and untuned.run_id,
        "interval_over": pair.spread,
        **asdict(results[_ALL]),
        "settings": {name: asdict(results[name]) for name in test.settings},
    }
    return section


def result_in_brief(study: Study) -> str:
    """For the first screen: the score, what it stands beside, and what may have flattered it."""
    test, role = study.evidence.held_out, study.role
    if test.winner is None:
        return f"There is no Test result, and the scores that chose the {role} flatter it."
    whole = HeldOutPair(test.winner, test.untuned).result(list(test.winner.scores))
    assert whole.mean is not None
    interval = " to ".join(map(POINTS.number, whole.mean.ends or ()))
    sentence = f"The {role} scores {POINTS.number(whole.mean.value)} points"
    sentence += f" (95% interval {interval})" * bool(interval)
    if whole.untuned_mean:
        sentence += f", the untuned model {POINTS.number(whole.untuned_mean.value)}"
    if whole.majority is not None:
        sentence += f", and the majority baseline {POINTS.number(whole.majority)}"
    if looks := sum(study.evidence.earlier_looks.values()):
        sentence += f", after {counted(looks, 'earlier look')} at Test"
    return f"{sentence}."


def _looks(study: Study) -> str:
    looks = study.evidence.earlier_looks
    whose = f"the {study.role}" if set(looks) == {study.best} else counted(len(looks), "candidate")
    return (
        f"This experiment holds {counted(sum(looks.values()), 'earlier look')} at Test, in other "
        f"runs of {whose}."
    )


def _partial_settings(settings: Mapping[str, Sequence[str]]) -> list[str]:
    used = {name: tasks_of(name, len(tasks)) for name, tasks in settings.items()}
    partial = [f"{name} ({tasks})" for name, tasks in used.items() if " of " in tasks]
    sentence = f"Only a part was scored of {', '.join(partial)}, unlike in published figures."
    return [sentence] if partial else []


def _method(pair: HeldOutPair) -> str:
    if pair.over_rows:
        how = f"intervals over {pair.spread} (by a jackknife over blocks of rows)"
        covered, unit = f"the choice of {pair.spread} on these very tasks", "row"
    else:
        how = (
            "bootstrap intervals over tasks (expanded percentiles, and never narrower than "
            "Student's)"
        )
        covered, unit = "the choice of tasks", "task"
    paired = f", paired by {unit} for the difference" if pair.untuned else ""
    worst = " The worst case takes each task's worst demonstrations."
    return (
        f"Intervals are 95% {how}{paired}. They cover {covered}, and not the luck of training "
        f"this one model.{worst if pair.winner.worst else ''}"
    )


def _whose(study: Study, pair: HeldOutPair) -> str:
    start = f"The {study.role}'s scores are those of run {pair.winner.run_id}"
    if pair.untuned is None:
        return f"{start}."
    return (
        f"{start}, and the untuned model's those of run {pair.untuned.run_id}. "
        "Untuned means the weights that this training began with."
    )


def _findings(study: Study, whole: HeldOutResult, pair: HeldOutPair) -> list[str]:
    assert whole.mean is not None
    worst, scope = whole.worst, study.evidence.held_out.scope
    findings = [
        f"On {counted(whole.tasks, 'Test task')} ({scope}), the {study.role} scores "
        f"{POINTS.estimate(whole.mean)} points"
        + (f", and {POINTS.estimate(worst)} in the worst case." if worst else ".")
    ]
    if pair.over_rows:
        findings[0] += f" The interval is over {pair.spread}."
    if whole.majority is not None:
        findings[0] += f" The majority baseline scores {POINTS.number(whole.majority)}."
    if whole.difference and whole.untuned_mean:
        gains = pair.gains.values()
        better, worse = (sum(sign * gain > TIE for gain in gains) for sign in (1, -1))
        findings.append(
            f"The untuned model scores {POINTS.estimate(whole.untuned_mean)}. The {study.role} "
            f"differs from it by {POINTS.estimate(whole.difference, signed=True)} points: ahead "
            f"on {counted(better, 'task')} and behind on {worse}."
        )
        if whole.difference.includes_zero:
            units = "rows" if pair.over_rows else "tasks"
            findings[-1] += (
                f" That interval includes zero, so these {units} do not show a difference."
            )
    if len(means := study.evidence.held_out.run_means) > 1:
        findings.append(
            f"The Test means of {len(means)} runs of the {study.role} average "
            f"{POINTS.number(fmean(means))}, and run from {POINTS.number(min(means))} to "
            f"{POINTS.number(max(means))}."
        )
    return findings


def _by_setting(study: Study, results: dict[str, HeldOutResult], pair: HeldOutPair) -> Table:
    columns = [Column("Setting"), Column("Tasks", COUNT), *_score_columns(study)]
    rows: list[list[Cell]] = []
    for name, result in results.items():
        count, *scores = vars(result).values()
        used = tasks_of(name, count).removesuffix(" tasks")
        rows.append([name, used if " of " in used else count, *scores])
    caption = f"Test score (points), with 95% intervals over {pair.spread}"
    return Table("test", caption, columns, rows).trimmed()


def _by_task(study: Study, pair: HeldOutPair) -> Table:
    columns = [Column("Task"), *_score_columns(study)]
    rows: list[list[Cell]] = []
    for task in pair.winner.scores:
        _, *cells = vars(pair.result([task])).values()
        rows.append([task, *map(_bare_unless_interval, cells)])
    return Table("test_tasks", "Test score by task (points)", columns, rows, folded=True).trimmed()


def _score_columns(study: Study) -> list[Column]:
    """In the order of `HeldOutResult`."""
    means = (study.role.title(), "Worst case", "Untuned", "Untuned worst case")
    columns = [Column(header, POINTS) for header in means]
    return [*columns, Column("Difference", POINTS, signed=True), Column("Majority", POINTS)]


def _bare_unless_interval(cell: Cell) -> Cell:
    return cell.value if isinstance(cell, Estimate) and cell.low is None else cell


def _figure(
    study: Study,
    pair: HeldOutPair,
    groups: dict[str, Sequence[str]],
    results: dict[str, HeldOutResult],
) -> Canvas:
    winner, untuned, rows = pair.winner, pair.untuned, []
    for name, tasks in groups.items():
        result = results[name]
        marks = [
            [Mark(estimate, colour, [scores[task] for task in tasks])] if estimate else []
            for estimate, colour, scores in (
                (result.mean, ACCENT, winner.scores),
                (result.untuned_mean, OTHER, untuned.scores if untuned else {}),
                (result.difference, ACCENT, pair.gains),
            )
        ]
        aside = tasks_of(name, len(tasks))
        rows.append(ForestRow(name, aside, [marks[0] + marks[1], marks[2]], bold=name == _ALL))
    canvas = Canvas(
        "test",
        "Test result",
        "A dot is one task. A diamond is their mean, and its bar a 95% interval over "
        f"{pair.spread}.",
    )
    legend, panels = [(winner.name, ACCENT)], [Panel("Test score", 3)]
    if untuned:
        legend.append((untuned.name, OTHER))
        panels.append(Panel("Minus untuned", 2, signed=True))
    canvas.legend([(study.names.shorten(name), colour) for name, colour in legend])
    draw_forest(canvas, rows, panels, POINTS)
    return canvas
