"""Drawing demonstrations and queries from a task."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

from shotcaller.errors import ShotcallerError
from shotcaller.evaluation.settings import EvalSettings
from shotcaller.hashing import seeded_rng
from shotcaller.tasks.records import EvalTask, Example

log = logging.getLogger(__name__)

PUBLISHED_SEEDS = (100, 13, 21, 42, 87)


@dataclass(frozen=True)
class Episode:
    task: EvalTask
    demo_seed: int
    demos: tuple[Example, ...]
    rows: tuple[int, ...]  # indices into task.rows


def drawn_episodes(
    tasks: Iterable[EvalTask], k: int, max_rows: int, split_seed: int, fresh: bool = False
) -> list[Episode]:
    """One episode for each task, drawn by `split_seed`.

    The `fresh` episode takes the demonstrations and rows that the other left, as far as they go.
    """
    episodes = []
    for task in tasks:
        demos = _deal(len(task.pool), k, fresh, split_seed, task.name, "demonstrations")
        rows = _deal(len(task.rows), max_rows, fresh, split_seed, task.name, "rows")
        episodes.append(
            Episode(task, split_seed, tuple(task.pool[i] for i in demos), tuple(sorted(rows)))
        )
    return episodes


def fixed_episodes(tasks: Sequence[EvalTask], k: int, settings: EvalSettings) -> list[Episode]:
    """An episode for each task and demonstration seed, on the task's first rows."""
    check_demo_seeds(tasks, settings)
    episodes = []
    for task in tasks:
        rows = tuple(range(len(task.rows))[: settings.max_rows])
        _warn_if_one_label(task, len(rows))
        seeds = settings.demo_seeds or _seeds_of(task)
        # Without demonstrations every seed would give the same prompts.
        for seed in seeds if k else seeds[:1]:
            episodes.append(Episode(task, seed, _demos(task, seed, k), rows))
    return episodes


def check_demo_seeds(tasks: Iterable[EvalTask], settings: EvalSettings) -> None:
    for task, seed in product(tasks, settings.demo_seeds or ()):
        if task.published and seed not in task.published:
            raise ShotcallerError(
                f"task {task.name} has no demonstration file for seed {seed}: "
                f"choose eval.demo_seeds from {sorted(task.published)}"
            )


def shared_rows(first: Sequence[Episode], second: Sequence[Episode]) -> float:
    """The share of a task's rows that both have, averaged over the tasks."""
    pairs = zip(first, second, strict=True)
    return fmean(len(set(one.rows) & set(two.rows)) / len(two.rows) for one, two in pairs)


def _seeds_of(task: EvalTask) -> Sequence[int]:
    usual = [seed for seed in PUBLISHED_SEEDS if seed in task.published]
    return usual + sorted(set(task.published) - set(usual)) or PUBLISHED_SEEDS


def _demos(task: EvalTask, seed: int, k: int) -> tuple[Example, ...]:
    demos = tuple(task.published.get(seed, ()))[:k]
    rest = [example for example in task.pool if example not in demos]
    more = _deal(len(rest), k - len(demos), False, seed, task.name, "demonstrations")
    return demos + tuple(rest[i] for i in more)


def _deal(size: int, count: int, second_hand: bool, seed: int, *names: str) -> list[int]:
    """`count` of `size` indices: the top of a shuffled deck, or its bottom for a second hand."""
    deck = seeded_rng(seed, *names).permutation(size).tolist()
    return list((deck[::-1] if second_hand else deck)[:count])


def _warn_if_one_label(task: EvalTask, count: int) -> None:
    kept = {task.rows[row].output for row in range(count)}
    if count > 1 and len(kept) == 1 and any(row.output not in kept for row in task.rows):
        log.warning(
            "The first %d rows of %s all have one answer, so its score says little: "
            "raise eval.max_rows.",
            count,
            task.name,
        )
