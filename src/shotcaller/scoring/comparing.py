"""Two models on the same rows: their paired difference, and where it comes from. Or one alone.

Every tuple of scores, predictions or counts has one entry for each model, in their order.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

from shotcaller.errors import ShotcallerError
from shotcaller.scoring.intervals import (
    MOST_TASKS,
    Estimate,
    RowsByDraw,
    Splits,
    bootstrap_interval,
    mean_over_draws,
    over_rows_and_demos,
)
from shotcaller.scoring.records import RowSource
from shotcaller.scoring.row_effects import scored_rows
from shotcaller.scoring.shared_rows import SharedTask, StoredTasks, shared_tasks
from shotcaller.scoring.tally import is_correct
from shotcaller.wording import listing

# Whose luck an interval covers.
Spread = Literal["rows", "rows and demonstrations", "tasks", "draws", "seeds", "slices"]
TasksByDraw = Mapping[int, Sequence[SharedTask]]


@dataclass(frozen=True)
class Means:
    """Mean scores. `estimate` is the first minus the second or, of one model, its own score."""

    scores: tuple[float, ...]
    estimate: Estimate
    over: Spread
    pieces: int = 1  # the draws or the slices that they rest on

    def to_json(self) -> dict[str, Any]:
        """Of two models `difference` is set, and of one `score`."""
        estimate, of_two = asdict(self.estimate), len(self.scores) > 1
        return {
            "scores": list(self.scores),
            "difference": estimate if of_two else None,
            "score": None if of_two else estimate,
            "interval_over": self.over,
        }


@dataclass(frozen=True)
class ComparedTask:
    """One task. Counts are of predictions: a row has one for each draw or set of demonstrations."""

    name: str
    metric: str
    means: Means
    predictions: int
    wrong: tuple[int, ...]
    only_right: tuple[int, ...]  # where the other model is wrong
    disagreements: int

    def to_json(self) -> dict[str, Any]:
        counts = {key: value for key, value in vars(self).items() if key not in ("name", "means")}
        return counts | self.means.to_json()


@dataclass(frozen=True)
class NotedRow:
    """A row on which two models disagree, or that one gets wrong, `times` out of `of`."""

    task: str
    row: int
    input: str | None  # the first release kept none
    source: RowSource | None
    answers: tuple[str, ...]
    predictions: tuple[str, ...]
    correct: tuple[bool, ...]
    times: int
    of: int


@dataclass(frozen=True)
class Confusion:
    """How many times an answer was taken for another, out of the `of` in which it was right."""

    task: str
    answer: str
    prediction: str
    times: tuple[int, ...]
    of: int


@dataclass(frozen=True)
class Comparison:
    """The whole comparison. Slices keep no predictions, so on those it has no tasks or rows."""

    overall: Means
    tasks: Sequence[ComparedTask] = ()
    rows: Sequence[NotedRow] = ()  # the most frequent first, with tasks and models taking turns
    confusions: Sequence[Confusion] = ()  # the most frequent first
    caveats: Sequence[str] = ()
    has_demonstrations: bool = False  # either model was shown some
    # Whoever found the runs fills in the rest.
    names: Sequence[str] = ()
    run_ids: Sequence[Sequence[str]] = ()  # for each model, by draw
    episode: str = "dev"  # or dev_fresh, test or slices
    on_slices: Means | None = None  # if they have slices in common as well as runs
    bound: str | None = None  # a selection's, in words, if the two are its leader and a rival
    has_races_interval: bool = False

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        slices = self.on_slices
        return {
            "candidates": list(self.names),
            "run_ids": [list(ids) for ids in self.run_ids],
            "episode": self.episode,
            "slices" if self.episode == "slices" else "draws": self.overall.pieces,
            **self.overall.to_json(),
            "on_slices": slices and {"slices": slices.pieces, **slices.to_json()},
            "tasks": {task.name: task.to_json() for task in self.tasks},
            "disagreements" if self.names[1:] else "errors": list(map(asdict, self.rows)),
            "confusions": list(map(asdict, self.confusions)),
            "bound": self.bound,
            "caveats": list(self.caveats),
        }


class _KnownRow(NamedTuple):
    number: int
    input: str | None
    source: RowSource | None
    answers: tuple[str, ...]


class _Asked(NamedTuple):
    """One row under one set of demonstrations."""

    row: _KnownRow
    guesses: tuple[str, ...]
    correct: tuple[bool, ...]

    @property
    def disagree(self) -> bool:
        """Two right answers are no disagreement, however they are spelled."""
        return len(set(self.guesses)) > 1 and not all(self.correct)


def compare_runs(runs: Sequence[Sequence[StoredTasks]], split_seeds: Sequence[str]) -> Comparison:
    """Takes, for each draw, the runs of one model or of two, and the draw's `split_seed`."""
    draws = {n: tasks for n, draw in enumerate(runs) if (tasks := list(shared_tasks(draw)))}
    if not draws:
        raise ShotcallerError(
            "these runs have no rows in common: compare runs of one suite and, on Dev, of one "
            "split_seed. `shotcaller eval model.run=RUN_ID` scores a run on other rows"
        )
    splits = {draw: split_seeds[draw] for draw in draws}
    by_task: dict[str, dict[int, list[SharedTask]]] = defaultdict(dict)
    asked: dict[str, list[_Asked]] = defaultdict(list)
    for draw, tasks in draws.items():
        for task in tasks:
            by_task[task.name][draw] = [task]
            asked[task.name] += _asked(task)
    shared = [task for tasks in draws.values() for task in tasks]
    shown = any(not stored.is_zero_shot for task in shared for stored in task.stored)
    confusions = [found for name in asked for found in _confusions(name, asked[name])]
    return Comparison(
        _means(draws, splits),
        [_of_task(its, splits, asked[name], len(draws) > 1) for name, its in by_task.items()],
        _noted_rows(asked),
        sorted(confusions, key=lambda confusion: -sum(confusion.times)),
        list(_caveats(runs, shared, shown)),
        has_demonstrations=shown,
    )


def over_pieces(
    scores: Mapping[int, Sequence[float]], rows: Sequence[RowsByDraw], splits: Splits, over: Spread
) -> Means:
    """Takes the models' scores on each draw or slice, and each model's rows."""
    means = tuple(map(fmean, zip(*scores.values(), strict=True)))
    values = {piece: _first_minus_second(pair) for piece, pair in scores.items()}
    estimate = mean_over_draws(values, splits, list(zip((1, -1), rows, strict=False)))
    return Means(means, _bounded(estimate, means), over, len(scores))


def _means(draws: TasksByDraw, splits: Splits, of_several: bool = False) -> Means:
    """Over draws if there are several, and else as the interval of one run's score would be."""
    scores = {
        draw: list(map(fmean, zip(*(task.scores for task in tasks), strict=True)))
        for draw, tasks in draws.items()
    }
    if len(draws) > 1 or of_several:
        rows = [
            {draw: scored_rows([task.guessed(side) for task in its]) for draw, its in draws.items()}
            for side in range(len(next(iter(scores.values()))))
        ]
        if len(set(splits.values())) == 1:
            return over_pieces(scores, rows, {}, "seeds")
        return over_pieces(scores, rows, splits, "draws")
    [tasks], [means] = draws.values(), scores.values()
    if len(tasks) > MOST_TASKS:
        estimate = bootstrap_interval([_first_minus_second(task.scores) for task in tasks])
        return Means(tuple(means), _bounded(estimate, means), "tasks")
    pairs = [task.resampled for task in tasks]
    resampled = [first.minus(*second) if second else first for first, *second in pairs]
    several = any(len(one.by_demos) > 1 for one in resampled)
    over: Spread = "rows and demonstrations" if several else "rows"
    return Means(tuple(means), over_rows_and_demos(resampled), over)


def _first_minus_second(scores: Sequence[float]) -> float:
    # Equal scores that were summed in another order must not pass for a difference.
    return round(scores[0] - sum(scores[1:]), 12)


def _bounded(estimate: Estimate, means: Sequence[float]) -> Estimate:
    """A share lies between 0 and 1, and the difference of two between -1 and 1."""
    return estimate.clipped(1.0 - len(means)) if all(0 <= mean <= 1 for mean in means) else estimate


def _asked(task: SharedTask) -> Iterator[_Asked]:
    pairs = zip(task.described, task.rows, strict=True)
    for place, (one, row) in enumerate(pairs):
        known = _KnownRow(one.row, one.input, one.source, row.answers)
        for episode in zip(*task.guesses, strict=True):
            guesses = tuple(texts[place].strip() for texts in episode)
            yield _Asked(known, guesses, tuple(is_correct(g, row, task.metric) for g in guesses))


def _of_task(
    draws: TasksByDraw, splits: Splits, asked: Sequence[_Asked], of_several: bool
) -> ComparedTask:
    [task], sides = next(iter(draws.values())), range(len(asked[0].correct))
    return ComparedTask(
        task.name,
        task.metric,
        _means(draws, splits, of_several),
        predictions=len(asked),
        wrong=tuple(sum(not one.correct[side] for one in asked) for side in sides),
        only_right=tuple(sum(one.correct[s] and one.disagree for one in asked) for s in sides),
        disagreements=sum(one.disagree for one in asked),
    )


def _noted_rows(asked: Mapping[str, Sequence[_Asked]]) -> list[NotedRow]:
    turns = Counter[object]()
    ranked: list[tuple[int, int, int, NotedRow]] = []
    for task, its in asked.items():
        of = Counter(one.row for one in its)
        noted = Counter(one for one in its if one.disagree or one.correct == (False,))
        for (row, guesses, correct), times in noted.items():
            # The first few are all that most people read, and must not favour a task or a model.
            turns[task, correct, times] += 1
            found = NotedRow(task, *row, guesses, correct, times, of[row])
            ranked.append((-times, turns[task, correct, times], len(ranked), found))
    return [found for *_, found in sorted(ranked)]


def _confusions(task: str, asked: Sequence[_Asked]) -> Iterator[Confusion]:
    """Only of answers that several rows have: any other mistake is a single row's."""
    rows = Counter(row.answers[0] for row in {one.row for one in asked})
    of = Counter(one.row.answers[0] for one in asked)
    times: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * len(asked[0].guesses))
    for row, guesses, correct in asked:
        for side, guess in enumerate(guesses):
            if not correct[side] and rows[row.answers[0]] > 1:
                times[row.answers[0], guess][side] += 1
    for (answer, guess), counts in times.items():
        yield Confusion(task, answer, guess, tuple(counts), of[answer])


def _caveats(
    runs: Sequence[Sequence[StoredTasks]], tasks: Sequence[SharedTask], has_demonstrations: bool
) -> Iterator[str]:
    stored = {name for draw in runs for run in draw for name in run}
    if alone := sorted(stored - {task.name for task in tasks}):
        yield f"The two have no rows of {listing(alone)} in common, so the means leave that out."
    if cut := dict.fromkeys(task.name for task in tasks if not task.is_whole):
        parts = "rows or demonstrations" if has_demonstrations else "rows"
        yield (
            f"The two share only some of the {parts} of {listing(cut)}. The scores "
            "are of those alone, and differ from the logged ones."
        )
    if has_demonstrations and not all(task.same_demonstrations for task in tasks):
        yield "The two had different demonstrations, whose luck is part of the difference."
    if changed := dict.fromkeys(task.name for task in tasks if _has_changed(task)):
        yield (
            f"The stored predictions for {listing(changed)} are scored here by the metric as it is "
            "today, which gives other scores than were logged."
        )
    if any(task.described[0].input is None for task in tasks):
        yield "Shotcaller 0.1.0 stored no inputs, so rows are known by their number and answer."


def _has_changed(task: SharedTask) -> bool:
    pairs = zip(task.stored, task.scores, strict=True)
    return task.is_whole and not all(math.isclose(s.score, now, abs_tol=1e-9) for s, now in pairs)
