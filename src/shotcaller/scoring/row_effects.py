"""What each row does to a score, from which a selection knows the luck that its draws share."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from shotcaller.data.records import Example, comparable, question
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.scoring.metrics import ROW_METRICS, is_built_in, score
from shotcaller.selection.contrast import effects_on_mean
from shotcaller.selection.records import ScoredRows


class GuessedTask(NamedTuple):
    """A task's rows and guesses, as its metric sees them."""

    name: str
    metric: str
    rows: Sequence[Example]
    guesses: Sequence[Sequence[str]]  # by set of demonstrations, and by row


def scored_rows(tasks: Sequence[GuessedTask]) -> ScoredRows | None:
    """Of the mean over these tasks. None if a user's metric is absent, or cannot spare a row."""
    effects: dict[str, float] = defaultdict(float)
    labels: dict[str, str] = {}
    for task in tasks:
        groups = [group_of(task.name, row) for row in task.rows]
        if task.metric == "macro_f1":
            pairs = zip(groups, task.rows, strict=True)
            labels |= {group: digest(task.name, row.output.strip())[:8] for group, row in pairs}
        for guesses in task.guesses:
            try:
                for group, effect in _effects(task, groups, guesses):
                    effects[group] += effect / (len(tasks) * len(task.guesses))
            except ShotcallerError:
                return None
    size, is_share = sum(len(t.rows) for t in tasks), all(is_built_in(t.metric) for t in tasks)
    return ScoredRows(dict(effects), size, 1.0, is_share, labels or None) if effects else None


def group_of(task: str, row: Example) -> str:
    """Equal for the rows of a task that count as one, in whichever episode they are."""
    return hashlib.sha256(comparable(f"{task}\0{row.unit or question(row)}")).hexdigest()[:12]


def _effects(
    task: GuessedTask, groups: Sequence[str], guesses: Sequence[str]
) -> Iterable[tuple[str, float]]:
    pairs = [(guess, row.answers) for guess, row in zip(guesses, task.rows, strict=True)]
    if compare := ROW_METRICS.get(task.metric):
        scores = [max(compare(guess, answer) for answer in right) for guess, right in pairs]
        return effects_on_mean(groups, scores).items()

    def score_without(group: str | None) -> float:
        kept = [pair for pair, its in zip(pairs, groups, strict=True) if its != group]
        return score(task.metric, *zip(*kept, strict=True))

    whole, content = score_without(None), defaultdict(list)
    for group, pair in zip(groups, pairs, strict=True):
        content[group].append(pair)
    if len(content) == 1:
        return [(groups[0], whole)]
    # Most groups have the same guess and answer as some other, and so the same effect.
    alike = {tuple(its): group for group, its in content.items()}
    without = {its: score_without(group) for its, group in alike.items()}
    centre = fmean(without[tuple(its)] for its in content.values())
    return [(group, centre - without[tuple(its)]) for group, its in content.items()]
