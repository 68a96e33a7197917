"""The version of each rule by which rows are scored.

To correct a rule, raise its version here. Scores to which it applies are then measured again from
the stored checkpoint, and are never pooled with older ones. All other scores stay reusable.
"""

from collections.abc import Iterable

from shotcaller.tasks.records import EvalTask

VERSIONS = {
    "ranking": 1,  # from the losses of a row's options to its prediction
    "generation": 1,  # from generated tokens to the answer of a row without options
    "accuracy": 1,
    "macro_f1": 1,
    "exact_match": 1,
    "token_f1": 1,
}


def corrections(tasks: Iterable[EvalTask]) -> dict[str, int]:
    """The version of each rule that these tasks are scored by, where it is above the first."""
    used = {rule for task in tasks for rule in _rules_of(task)}
    return {rule: VERSIONS[rule] for rule in sorted(used) if VERSIONS.get(rule, 1) > 1}


def _rules_of(task: EvalTask) -> set[str]:
    return {task.metric, *("ranking" if row.options else "generation" for row in task.rows)}
