"""The version of each rule by which rows are scored.

To correct a rule, raise its version here. Scores to which it applies are then measured again from
the stored checkpoint, and are never pooled with older ones. All other scores stay reusable.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shotcaller.data.records import EvalTask, Example, Place, question
from shotcaller.scoring.answers import answer_end, as_scored, has_notation
from shotcaller.scoring.metrics import MetricError, is_built_in, try_metric
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.tally import row_as_scored

VERSIONS = {
    "ranking": 1,  # from the losses of a row's options to its prediction
    "generation": 1,  # from generated tokens to the answer of a row without options
    "accuracy": 1,
    "macro_f1": 1,
    "exact_match": 2,
    "token_f1": 2,
    # These hold only for some tasks, so that correcting them leaves the others' scores alone.
    "several_lines": 2,  # a generated answer may go on past a line break
    "generated_labels": 2,  # accuracy and macro-F1 of generated text, however it stores accents
    "respelled_repeats": 2,  # a demonstration repeats a row, but for the spelling of its options
    "notation": 2,  # a right answer has a number or a formula, in a task that is not MetaICL's
    "points": 2,  # a user's metric counts in points, and is divided by 100
}
# These change what a model learns too. So they enter the identity of the runs that they bear on,
# which are then done anew.
MODEL_VERSIONS = {
    "bf16_logits": 2,  # under bf16, the output layer computes in float32
    "chat_answers": 2,  # a chat template's cue is not what it writes before an answer
    "tekken_words": 2,  # a Mistral tokenizer that transformers 4 wrote splits words as Mistral does
}
_OF_LABELS = ("accuracy", "macro_f1")
_OF_WORDS = ("exact_match", "token_f1")


def corrections(tasks: Iterable[EvalTask]) -> dict[str, int]:
    """The version of each rule that these tasks are scored by, where it is above the first.

    That takes a try of a user's metric, so one that is unsound stops a run as it is planned.
    """
    used = {rule for task in tasks for rule in _rules_of(task)}
    return {rule: VERSIONS[rule] for rule in sorted(used) if VERSIONS.get(rule, 1) > 1}


def missed_corrections(
    summary: Mapping[str, Any],
    followed: str,
    predictions: Callable[[], Iterable[Prediction]] = tuple,
) -> set[str]:
    """The rules that were corrected after a task was scored, as far as its stored summary shows.

    `followed` is the run's tag of corrections, as in `exact_match=2`. `predictions` reads the
    task's stored ones, and is called only where the summary cannot tell.
    """
    metric = summary.get("metric", "")
    generated = summary.get("chance") == 0  # a guess among options has some chance
    used = {metric, "generation" if generated else "ranking"}
    if generated and metric in _OF_LABELS:
        used.add("generated_labels")
    if not is_built_in(metric) and max(summary.get(key) or 0 for key in ("score", "majority")) > 1:
        used.add("points")
    may_miss = metric in _OF_WORDS and f"notation={VERSIONS['notation']}" not in followed.split()
    if may_miss and _has_notation(map(_row_of, predictions()), summary.get("answer_pattern")):
        used.add("notation")
    corrected = {rule for rule in used if VERSIONS.get(rule, 1) > 1}
    return {rule for rule in corrected if f"{rule}={VERSIONS[rule]}" not in followed.split()}


def _rules_of(task: EvalTask) -> set[str]:
    rules = {"ranking" if row.options else "generation" for row in task.rows}
    if "generation" in rules:
        if answer_end(task) != "\n":
            rules.add("several_lines")
        if task.metric in _OF_LABELS:
            rules.add("generated_labels")
    if _has_respelled_repeats(task):
        rules.add("respelled_repeats")
    rows = (*task.rows, *task.pool)
    if task.metric in _OF_WORDS and _has_notation(rows, task.answer_pattern):
        rules.add("notation")
    if is_built_in(task.metric):
        return rules | {task.metric}
    # A user's metric has a version of its own, which is part of the task's hash.
    try:
        in_points = try_metric(task.metric, (row_as_scored(r, task.answer_pattern) for r in rows))
    except MetricError as error:
        raise MetricError(f"task {task.name}: {error}") from error
    return rules | {"points"} if in_points else rules


def _has_notation(rows: Iterable[Example], pattern: str | None) -> bool:
    return any(has_notation(as_scored(text, row, pattern)) for row in rows for text in row.answers)


def _row_of(one: Prediction) -> Example:
    source = Place(one.source.file, one.source.line) if one.source else None
    return Example("", one.answers[0], other_answers=one.answers[1:], source=source)


def _has_respelled_repeats(task: EvalTask) -> bool:
    shown = defaultdict(set)
    for row in task.pool:
        shown[question(row)].add(frozenset(row.options))
    return any(shown.get(question(row), set()) - {frozenset(row.options)} for row in task.rows)
