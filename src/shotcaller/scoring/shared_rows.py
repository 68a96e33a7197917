"""The rows on which several runs have stored predictions, laid out for scoring again."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from shotcaller.data.records import Example, Place
from shotcaller.errors import ShotcallerError
from shotcaller.scoring.intervals import Resampled
from shotcaller.scoring.metrics import is_built_in, score
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.row_effects import GuessedTask
from shotcaller.scoring.tally import guesses_as_scored, row_as_scored, without_each_block

Episodes = Sequence[Sequence[Prediction]]  # by set of demonstrations, and by row


@dataclass(frozen=True)
class StoredTask:
    """What one run holds of one task."""

    metric: str
    answer_pattern: str | None
    score: float  # as it was logged
    episodes: Mapping[int, Sequence[Prediction]]  # by demonstration seed, each on the same rows
    missed_corrections: Set[str] = frozenset()  # the rules that were corrected after it was scored

    @cached_property
    def rows(self) -> dict[int, Prediction]:
        return {one.row: one for one in next(iter(self.episodes.values()))}

    @property
    def is_zero_shot(self) -> bool:
        return not any(one.k for episode in self.episodes.values() for one in episode)


StoredTasks = Mapping[str, StoredTask]


@dataclass(frozen=True)
class SharedTask:
    """One task, cut to the rows and the demonstrations that the runs have in common."""

    name: str
    stored: Sequence[StoredTask]  # by run, as is `predicted`
    predicted: Sequence[Episodes]
    same_demonstrations: bool

    @property
    def metric(self) -> str:
        return self.stored[0].metric

    @cached_property
    def described(self) -> Sequence[Prediction]:
        """Each row's prediction in a run that kept the row's text, if one did."""
        firsts = [episodes[0] for episodes in self.predicted]
        firsts.sort(key=lambda first: not any(one.unit for one in first))  # older runs have none
        return next((first for first in firsts if first[0].input is not None), firsts[0])

    @cached_property
    def rows(self) -> list[Example]:
        return [
            row_as_scored(_row_of(one), self.stored[0].answer_pattern) for one in self.described
        ]

    @cached_property
    def guesses(self) -> list[list[list[str]]]:
        """What the metric sees: by run, by set of demonstrations and by row."""
        pattern = self.stored[0].answer_pattern
        return [[guesses_as_scored(e, self.rows, pattern) for e in run] for run in self.predicted]

    def guessed(self, run: int) -> GuessedTask:
        """One run's part."""
        return GuessedTask(self.name, self.metric, self.rows, self.guesses[run])

    @cached_property
    def by_demonstrations(self) -> list[list[float]]:
        answers = [row.answers for row in self.rows]
        return [[score(self.metric, texts, answers) for texts in run] for run in self.guesses]

    @property
    def scores(self) -> list[float]:
        return list(map(fmean, self.by_demonstrations))

    @cached_property
    def resampled(self) -> list[Resampled]:
        metric, rows = self.metric, self.rows
        return [
            Resampled(scores, without_each_block(metric, rows, run), len(rows), is_built_in(metric))
            for scores, run in zip(self.by_demonstrations, self.guesses, strict=True)
        ]

    @property
    def is_whole(self) -> bool:
        """Whether no run has a row or a set of demonstrations that is left out."""
        return all(
            len(task.rows) == len(self.rows) and len(task.episodes) <= len(episodes)
            for task, episodes in zip(self.stored, self.predicted, strict=True)
        )


def shared_tasks(runs: Sequence[StoredTasks]) -> Iterator[SharedTask]:
    """Each task of which all the runs have some of the same rows."""
    for name in runs[0]:
        stored = [run[name] for run in runs if name in run]
        if len(stored) < len(runs) or not (rows := _common_rows(stored)):
            continue
        _require_one_metric(name, stored)
        seeds, same = _paired_seeds(stored)
        predicted = [
            [[one for one in task.episodes[seed] if one.row in rows] for seed in its_seeds]
            for task, its_seeds in zip(stored, seeds, strict=True)
        ]
        yield SharedTask(name, stored, predicted, same)


def _common_rows(tasks: Sequence[StoredTask]) -> set[int]:
    """None at all if a number stands for different rows: the tasks then share only their name."""
    first, last = tasks[0].rows, tasks[-1].rows
    numbers = first.keys() & last.keys()
    for one, other in ((first[number], last[number]) for number in numbers):
        if one.answers != other.answers or len({one.input, other.input} - {None}) > 1:
            return set()
    return numbers


def _require_one_metric(name: str, tasks: Sequence[StoredTask]) -> None:
    ways = dict.fromkeys(
        task.metric + (f" on answer_pattern={task.answer_pattern}" if task.answer_pattern else "")
        for task in tasks
    )
    if len(ways) > 1:
        raise ShotcallerError(
            f"task {name} was scored by {' in one run and by '.join(ways)} in the other: "
            "score both in the same way, with `shotcaller eval`"
        )


def _paired_seeds(tasks: Sequence[StoredTask]) -> tuple[list[list[int]], bool]:
    """Each run's demonstration seeds, in pairs, and whether those of a pair are the same.

    A run without demonstrations has one episode, which stands beside each of the other's.
    """
    shown = [task for task in tasks if not (task.is_zero_shot and len(task.episodes) == 1)]
    common = sorted(set.intersection(*(set(task.episodes) for task in shown))) if shown else []
    count = len(common) or min((len(task.episodes) for task in shown), default=1)
    seeds = [
        (common or sorted(task.episodes)[:count]) if task in shown else [*task.episodes] * count
        for task in tasks
    ]
    return seeds, bool(common) or not shown


def _row_of(one: Prediction) -> Example:
    """The first release kept a row's answers and a loss for each option, but none of its text."""
    text = f"row {one.row}" if one.input is None else one.input
    options = one.options or ("",) * len(one.losses)
    source = Place(one.source.file, one.source.line) if one.source else None
    return Example(text, one.answers[0], options, one.answers[1:], source, unit=one.unit)
