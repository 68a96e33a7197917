"""All that a report is made from, and the sections that are made of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.tables import Table, Unit, is_in_points
from shotcaller.scoring.comparing import Comparison
from shotcaller.scoring.intervals import (
    Difference,
    Estimate,
    Resampled,
    RowsByDraw,
    difference,
    of_a_share,
)
from shotcaller.scoring.repeats import Repeats, Seeds, TaskScore
from shotcaller.selection.records import CLAIMS, Outcome, ScoredRows, Standing, Verdict
from shotcaller.selection.settings import SelectorSettings
from shotcaller.wording import counted

if TYPE_CHECKING:  # Matplotlib is slow to import, and only drawing needs it.
    from shotcaller.report.page.canvas import Canvas

TIE = 1e-9  # scores that are closer differ by rounding alone

ByTask = Mapping[str, float]


@dataclass(frozen=True)
class Curve:
    """One run's Dev score by epoch or, for another program's run, its metric by step."""

    candidate: str
    draw: int
    scores: Mapping[int, float]
    chosen: int


@dataclass(frozen=True)
class DevTasks:
    """Each Dev task's score, for the heat map."""

    scores: Mapping[str, ByTask]  # by candidate
    untuned: ByTask
    untuned_name: str | None  # if it is one of the candidates
    majority: ByTask
    flattered: bool  # these rows also chose the checkpoints
    draws: int  # that all have in common; 0 if each is averaged over its own


@dataclass(frozen=True)
class HeldOutScores:
    """One model on the Test tasks. `worst` and `majority` are empty where they are not known."""

    name: str
    run_id: str
    scores: ByTask
    worst: ByTask = field(default_factory=dict)
    majority: ByTask = field(default_factory=dict)
    resampled: Mapping[str, Resampled] = field(default_factory=dict)  # if the tasks are few


@dataclass(frozen=True)
class HeldOut:
    """The winner's Test scores beside the untuned model's, as far as they are known."""

    winner: HeldOutScores | None = None
    untuned: HeldOutScores | None = None
    settings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the tasks of each
    run_means: Sequence[float] = ()  # the Test means of all the winner's runs that have one
    scope: str = ""  # the suite, rows and demonstrations
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class ResultRow:
    """One candidate with one number of shots, on every task and seed that it was scored on."""

    candidate: str
    shots: int | None
    tasks: Mapping[str, Mapping[Seeds, TaskScore]]
    rows: float | None = None  # that it learned from or was shown, if that is known
    is_refit: bool = False
    lacks_refit: bool = (
        False  # it chose an epoch on the data set's Dev rows, and never learned them
    )

    @property
    def title(self) -> str:
        return f"{self.candidate} ({counted(self.shots, 'shot')})" if self.shots else self.candidate

    @property
    def first_run_id(self) -> str:
        return next(run.run_id for task in self.tasks.values() for run in task.values())

    def on(self, tasks: Sequence[str]) -> Repeats:
        return Repeats([self.tasks[task] for task in tasks])


@dataclass(frozen=True)
class Results:
    """Many candidates' scores on one split, which is "Test" or "Dev"."""

    split: str = "Test"
    rows: Sequence[ResultRow] = ()
    untested: Sequence[str] = ()  # a verdict's other candidates
    remedy: str = ""  # how to score those

    @cached_property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for row in self.rows for task in row.tasks))

    @cached_property
    def complete(self) -> list[ResultRow]:
        """The rows that have every task."""
        return [row for row in self.rows if len(row.tasks) == len(self.tasks)]

    @cached_property
    def names(self) -> ShortNames:
        return short_names([*(row.candidate for row in self.rows), *self.untested])

    @cached_property
    def measure(self) -> str:
        """As in `Test accuracy`, or `Test score` if the tasks have different metrics."""
        tasks = (task for row in self.rows for task in row.tasks.values())
        metric, *others = {run.metric for task in tasks for run in task.values()}
        return f"{self.split} {'score' if others or not metric else metric}"

    def shots(self, row: ResultRow) -> int | str | None:
        """For a table's cell, which is empty if no row has a cap."""
        return row.shots or ("all" if any(other.shots for other in self.rows) else None)

    def bounded(self, estimate: Estimate) -> Estimate:
        """Within 0 and 1 if all the scores are, which those of a user's metric may not be."""
        return of_a_share(estimate) if self._are_shares else estimate

    @cached_property
    def _are_shares(self) -> bool:
        tasks = (task for row in self.rows for task in row.tasks.values())
        return all(0 <= run.score <= 1 for task in tasks for run in task.values())


@dataclass(frozen=True)
class LabelCounts:
    """How often one run gave each prediction for each right answer, by task."""

    candidate: str
    run_id: str
    split: str
    tasks: Mapping[str, Mapping[tuple[str, str], int]]


@dataclass(frozen=True)
class Evidence:
    """What MLflow holds beyond the verdict. Any of it may be missing."""

    ours: bool = False
    run_ids: Mapping[tuple[str, int], str] = field(default_factory=dict)
    pair_by: Sequence[str] = ()  # empty if runs with the same draw index have nothing in common
    draws: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # their `pair_by` values
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by candidate
    untuned: Mapping[str, str] = field(default_factory=dict)  # each candidate's untuned twin
    curves: Sequence[Curve] = ()
    tasks: DevTasks | None = None
    held_out: HeldOut = field(default_factory=HeldOut)
    absent: Sequence[str] = ()
    findings: Sequence[str] = ()  # about the Dev tasks, and the leader's predictions for them
    runner_up: Comparison | None = None  # the leader beside it
    earlier_looks: Mapping[str, int] = field(default_factory=dict)  # at Test, by candidate
    later_looks: int = 0
    results: Results = field(default_factory=Results)
    labels: LabelCounts | None = None  # the leader's


@dataclass(frozen=True)
class Study:
    """A verdict with its evidence, and the figures that several sections need."""

    experiment: str
    selection_id: str | None  # None if the report did the selecting
    selector: SelectorSettings
    metric: str
    reading: str  # the metric with its direction, in words
    confidence: float | None  # None if nothing was compared
    summary: str
    verdict: Verdict
    left_out: Mapping[str, int]
    notes: Sequence[str]
    caveats: Sequence[str]
    evidence: Evidence
    is_stale: bool = False  # runs have been added or deleted since, or its scores are outdated

    @property
    def best(self) -> str | None:
        return self.verdict.best

    @property
    def stop_reason(self) -> str:
        return self.verdict.stop_reason

    @property
    def standings(self) -> Sequence[Standing]:
        """The leader first."""
        return self.verdict.candidates

    @cached_property
    def on_slices(self) -> bool:
        """Whether slices are all the evidence. They then take the place of runs in the report."""
        return not self.verdict.runs and any(standing.slices for standing in self.standings)

    @property
    def piece(self) -> str:
        """What one score is of."""
        return "slice" if self.on_slices else "run"

    @cached_property
    def outcomes(self) -> Sequence[Outcome]:
        """Whole runs, or else slices, in the order in which the method took them."""
        return [o for o in self.verdict.outcomes if (o.is_slice if self.on_slices else o.is_run)]

    @cached_property
    def ranks(self) -> dict[str, int]:
        return {standing.name: rank for rank, standing in enumerate(self.standings, start=1)}

    @cached_property
    def names(self) -> ShortNames:
        return short_names(self.ranks)

    def label(self, candidate: str) -> str:
        """What a figure calls it."""
        return f"{self.ranks[candidate]}. {self.names.of[candidate]}"

    def omissions(self, shown: int | None = None) -> str:
        """What a figure leaves out of the names, and of the candidates if it has only `shown`."""
        total = len(self.scores)
        some = f" It shows {shown} of {total} candidates." if shown and shown < total else ""
        return f"{some} {self.names.shared}".rstrip()

    @cached_property
    def scores(self) -> dict[str, dict[int, float]]:
        """By candidate, in order of rank, and by draw. Only for candidates that have any."""
        scores: dict[str, dict[int, float]] = {name: {} for name in self.ranks}
        for outcome in self.outcomes:
            if (score := outcome.counted(self.verdict.failure_score)) is not None:
                scores[outcome.candidate][outcome.draw] = score
        return {
            s.name: scores[s.name] for s in self.standings if s.mean is not None and scores[s.name]
        }

    @cached_property
    def rows(self) -> dict[str, RowsByDraw]:
        """The rows behind those scores, where they are known."""
        rows: dict[str, dict[int, ScoredRows | None]] = {name: {} for name in self.ranks}
        for outcome in self.outcomes:
            rows[outcome.candidate][outcome.draw] = outcome.rows
        return dict(rows)

    @cached_property
    def race_gaps(self) -> dict[str, Difference]:
        """Each rival minus the leader, with the interval that a race's verdict rests on."""
        if self.selector.policy.claims_by != "bounds" or self.selector.logit:
            return {}
        return {
            s.name: Difference(Estimate(s.gap.value, s.gap.low, s.gap.high), s.gap.draws, 1)
            for s in self.standings
            if s.gap
        }

    @cached_property
    def are_shares(self) -> bool:
        """Whether the scores lie from 0 to 1. A user's metric, such as a correlation, may not."""
        scores = (score for by_draw in self.scores.values() for score in by_draw.values())
        return self.unit.points and all(0 <= score <= 1 for score in scores)

    @cached_property
    def unit(self) -> Unit:
        leading = [
            score for by_draw in list(self.scores.values())[:2] for score in by_draw.values()
        ]
        return Unit.fitting(leading, points=is_in_points(self.metric))

    @property
    def measure(self) -> str:
        """What to call the score that was selected on."""
        is_dev = self.unit.points and self.metric in ("best/dev_fresh", "best/dev_mean", "dev/mean")
        return "Dev score" if is_dev else self.metric

    @property
    def paired(self) -> bool:
        return bool(self.evidence.pair_by)

    @cached_property
    def splits(self) -> dict[int, str]:
        """Each draw's split, if there are several and some recur."""
        draws = self.evidence.draws
        splits = {
            draw: seeds["split_seed"] for draw, seeds in draws.items() if "split_seed" in seeds
        }
        splits |= {o.draw: o.split for o in self.outcomes if o.split is not None}
        return splits if 1 < len(set(splits.values())) < len(splits) else {}

    def difference(self, *pairs: tuple[str, str]) -> Difference:
        """The first candidate of a pair minus the second, averaged over the pairs."""
        (first, second), *others = pairs
        rival = first if second == self.best else second if first == self.best else None
        if not others and rival in self.race_gaps:
            found = self.race_gaps[rival]
            found = found if rival == first else replace(found, estimate=-found.estimate)
        else:
            scores = [(self.scores[first], self.scores[second]) for first, second in pairs]
            rows = [(self.rows[first], self.rows[second]) for first, second in pairs]
            found = difference(scores, self.paired, self.splits, rows)
            if not others and rival and self.race_gaps:  # another has beaten it, on slices
                found = replace(found, estimate=Estimate(found.estimate.value))
        return replace(found, estimate=found.estimate.clipped(-1.0)) if self.are_shares else found

    @property
    def role(self) -> str:
        """A candidate has won only if the method says so."""
        return "winner" if self.stop_reason in CLAIMS and self.confidence is not None else "leader"


@dataclass(frozen=True)
class Sweep:
    """Runs that are reported without a verdict."""

    experiment: str
    run_id: str | None  # None for all of the experiment's runs
    results: Results
    labels: LabelCounts | None
    notes: Sequence[str]
    caveats: Sequence[str]


@dataclass
class Section:
    """What the page shows under one heading, in this order."""

    name: str
    title: str
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figure: "Canvas | None" = None
    narrow_figure: "Canvas | None" = None  # in its place on a phone
    tables: list[Table] = field(default_factory=list)
    method: list[str] = field(default_factory=list)
    headlines: dict[str, Any] = field(default_factory=dict)  # for result.json, in logged units
    names: ShortNames | None = None  # if its candidates are not those of the verdict

    def with_names(self, names: ShortNames) -> Self:
        """With the candidates' short names in its sentences and tables."""
        names = self.names or names
        return replace(
            self,
            findings=list(map(names.shorten, self.findings)),
            warnings=list(map(names.shorten, self.warnings)),
            tables=[table.with_names(names) for table in self.tables],
        )
