"""The version of each rule by which rows are scored.

To correct a rule, raise its version here. Scores to which it applies are then measured again from
the stored checkpoint, and are never pooled with older ones. All other scores stay reusable.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from shotcaller.data.records import EvalTask, question
from shotcaller.scoring.answers import answer_end
from shotcaller.scoring.metrics import is_built_in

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
}
_OF_LABELS = ("accuracy", "macro_f1")


def corrections(tasks: Iterable[EvalTask]) -> dict[str, int]:
    """The version of each rule that these tasks are scored by, where it is above the first."""
    used = {rule for task in tasks for rule in _rules_of(task)}
    return {rule: VERSIONS[rule] for rule in sorted(used) if VERSIONS.get(rule, 1) > 1}


def missed_corrections(summary: Mapping[str, Any], followed: str) -> set[str]:
    """The rules that were corrected after a task was scored, as far as its stored summary shows.

    `followed` is the run's tag of corrections, as in `exact_match=2`.
    """
    metric = summary.get("metric", "")
    generated = summary.get("chance") == 0  # a guess among options has some chance
    used = {metric, "generation" if generated else "ranking"}
    if generated and metric in _OF_LABELS:
        used.add("generated_labels")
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
    # A user's metric has a version of its own, which is part of the task's hash.
    return rules | {task.metric} if is_built_in(task.metric) else rules


def _has_respelled_repeats(task: EvalTask) -> bool:
    shown = defaultdict(set)
    for row in task.pool:
        shown[question(row)].add(frozenset(row.options))
    return any(shown.get(question(row), set()) - {frozenset(row.options)} for row in task.rows)
