"""From predictions to scores. No model is needed, so stored predictions can be tallied again."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress, groupby
from statistics import fmean

from shotcaller.data.episodes import Episode
from shotcaller.data.findings import check_predictions, check_task
from shotcaller.data.records import EvalTask, Example, labels_of, question
from shotcaller.hashing import seeded_order
from shotcaller.scoring.answers import as_scored
from shotcaller.scoring.intervals import BLOCKS, MOST_TASKS
from shotcaller.scoring.metrics import ROW_METRICS, MetricError, chance, majority, row_scores, score
from shotcaller.scoring.records import Prediction, RowSource, SplitResult, TaskResult
from shotcaller.scoring.row_effects import GuessedTask


def tally(
    episodes: Sequence[Episode], predicted: Sequence[Sequence[Prediction]], started: float
) -> SplitResult:
    """Scores each task by its own metric.

    Args:
        episodes: Those of one task stand together and share their rows.
        predicted: For each episode, a prediction for each of its rows, in their order. Whatever
            they say of a row is taken from the task anew.
        started: `time.perf_counter()` when the work began.
    """
    by_task = groupby(zip(episodes, predicted, strict=True), lambda pair: pair[0].task.name)
    few = len({episode.task.name for episode in episodes}) <= MOST_TASKS
    tasks = {}
    for name, pairs in by_task:
        with _naming_task(name):
            tasks[name] = _tally_task(list(pairs), with_interval=few)
    return SplitResult(tasks, time.perf_counter() - started)


def as_guessed(episode: Episode, predictions: Sequence[Prediction]) -> GuessedTask:
    """One episode, as its metric sees it."""
    task = episode.task
    rows = [row_as_scored(task.rows[index], task.answer_pattern) for index in episode.rows]
    guesses = guesses_as_scored(predictions, rows, task.answer_pattern)
    return GuessedTask(task.name, task.metric, rows, [guesses])


def mean_score(tasks: Sequence[GuessedTask]) -> float:
    """The mean that `tally` gives for one episode of each task, without its checks and details."""
    scores = []
    for task in tasks:
        with _naming_task(task.name):
            scores.append(score(task.metric, task.guesses[0], [row.answers for row in task.rows]))
    return fmean(scores)


@contextmanager
def _naming_task(name: str) -> Iterator[None]:
    try:
        yield
    except MetricError as error:
        raise MetricError(f"task {name}: {error}") from error


def _tally_task(
    episodes: Sequence[tuple[Episode, Sequence[Prediction]]], with_interval: bool
) -> TaskResult:
    first, _ = episodes[0]
    task = first.task
    rows = [row_as_scored(task.rows[index], task.answer_pattern) for index in first.rows]
    guesses, predictions = {}, []
    for episode, predicted in episodes:
        guesses[episode.demo_seed] = texts = guesses_as_scored(predicted, rows, task.answer_pattern)
        for prediction, text, row in zip(predicted, texts, rows, strict=True):
            predictions.append(_described(prediction, task, is_correct(text, row, task.metric)))
    answers, by_episode = [row.answers for row in rows], list(guesses.values())
    labels = labels_of(rows) if task.metric == "macro_f1" else ()
    scored = {answer.strip() for row in rows for answer in row.answers}
    return TaskResult(
        metric=task.metric,
        scores={seed: score(task.metric, texts, answers) for seed, texts in guesses.items()},
        chance=chance(task.metric, rows),
        majority=majority(task.kind, task.metric, rows),
        predictions=predictions,
        findings=[*check_task(task), *check_predictions(task.name, rows, by_episode)],
        without_block=without_each_block(task.metric, rows, by_episode) if with_interval else (),
        answer_pattern=task.answer_pattern,
        labels_left_out=[label for label in labels if label not in scored],
    )


def row_as_scored(row: Example, pattern: str | None) -> Example:
    """The row with its answers and options as a metric sees them."""
    output, *others = (as_scored(answer, row, pattern) for answer in row.answers)
    options = tuple(as_scored(option, row, pattern) for option in row.options)
    return Example(row.input, output, options, tuple(others), unit=row.unit)


def guesses_as_scored(
    predictions: Sequence[Prediction], rows: Sequence[Example], pattern: str | None
) -> list[str]:
    """What a metric sees of the prediction for each row."""
    pairs = zip(predictions, rows, strict=True)
    return [as_scored(one.prediction, row, pattern) for one, row in pairs]


def is_correct(guess: str, row: Example, metric: str) -> bool:
    """By the same text for a label or an option, and else by the same words."""
    by_text = metric in ("accuracy", "macro_f1") or (row.options and metric not in ROW_METRICS)
    same = ROW_METRICS["accuracy" if by_text else "exact_match"]
    return any(same(guess, answer) for answer in row.answers)


def _described(prediction: Prediction, task: EvalTask, correct: bool) -> Prediction:
    row = task.rows[prediction.row]
    return replace(
        prediction,
        answers=row.answers,
        input=row.input,
        options=row.options,
        correct=correct,
        unit=row.unit,
        source=RowSource(row.source.file, row.source.line) if row.source else None,
    )


def without_each_block(
    metric: str, rows: Sequence[Example], by_episode: Sequence[Sequence[str]]
) -> list[float]:
    """The score with each block of rows left out in turn, for a jackknife.

    The blocks depend on the rows alone, so that two models' scores can be paired by block.
    """
    questions = [row.unit or question(row) for row in rows]
    # Rows that ask the same or share a unit are right or wrong together: one piece of evidence.
    order = seeded_order({ascii(text) for text in questions}, 0, "blocks")
    block_of = {text: rank % BLOCKS for rank, text in enumerate(order)}
    blocks = [block_of[ascii(text)] for text in questions]
    if len(order) < 2:
        return []
    masks = [[block != left_out for block in blocks] for left_out in range(min(len(order), BLOCKS))]
    answers = [row.answers for row in rows]
    if compare := ROW_METRICS.get(metric):
        by_row = [row_scores(compare, texts, answers) for texts in by_episode]
        return [fmean(fmean([*compress(its, kept)]) for its in by_row) for kept in masks]
    try:
        return [
            fmean(
                score(metric, [*compress(texts, kept)], [*compress(answers, kept)])
                for texts in by_episode
            )
            for kept in masks
        ]
    except MetricError:  # A user's metric may need a label that only one block has.
        return []
