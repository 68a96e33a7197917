"""Drawing demonstrations and queries from a task."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Literal, TypeVar

from shotcaller.data.copies import Copies
from shotcaller.data.records import EvalTask, Example, question
from shotcaller.data.settings import EvalSettings
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import seeded_rng

log = logging.getLogger(__name__)
T = TypeVar("T")

PUBLISHED_SEEDS = (100, 13, 21, 42, 87)

Balance = bool | Literal["cover"]  # see `choose_demonstrations`
Choice = Balance | Literal["pool"]  # or all that a task may show, for each query to retrieve from


@dataclass(frozen=True)
class Episode:
    """One seeded draw of demonstrations and rows from a task."""

    task: EvalTask
    demo_seed: int
    demos: tuple[Example, ...]
    rows: tuple[int, ...]  # indices into task.rows


def drawn_episodes(
    tasks: Iterable[EvalTask],
    k: int,
    max_rows: int,
    split_seed: int,
    fresh: bool = False,
    balanced: Choice = False,
) -> list[Episode]:
    """One episode for each task, drawn by `split_seed`.

    The `fresh` episode takes the demonstrations and rows that the other left, as far as they go.
    `balanced` is `prompt.balanced`, and changes the demonstrations alone.
    """
    episodes = []
    for task in tasks:
        pool = _shuffled(task.pool, fresh, split_seed, task.name, "demonstrations")
        rows = _shuffled(range(len(task.rows)), fresh, split_seed, task.name, "rows")[:max_rows]
        demos = _brought(task, pool, k, balanced)
        episodes.append(Episode(task, split_seed, demos, tuple(sorted(rows))))
    return episodes


def fixed_episodes(
    tasks: Sequence[EvalTask], k: int, settings: EvalSettings, balanced: Choice = False
) -> list[Episode]:
    """An episode for each task and demonstration seed, on the task's first rows."""
    check_demo_seeds(tasks, settings)
    episodes = []
    for task in tasks:
        rows = tuple(range(len(task.rows))[: settings.max_rows])
        _warn_if_one_label(task, len(rows))
        seeds = settings.demo_seeds or _seeds_of(task)
        # Without a draw of demonstrations every seed would give the same prompts.
        is_drawn = k and (balanced != "pool" or task.shots)
        for seed in seeds if is_drawn else seeds[:1]:
            episodes.append(Episode(task, seed, _demos(task, seed, k, balanced), rows))
    return episodes


def own_episode(rows: Sequence[Example], demos: Sequence[Example]) -> Episode:
    """A caller's own inputs. Nothing is scored, so the task's name, kind and metric are void."""
    task = EvalTask("", "free-form", "exact_match", rows, demos)
    return Episode(task, 0, tuple(demos), tuple(range(len(rows))))


def rows_by_demonstrations(episode: Episode) -> list[Episode]:
    """The episode in parts, in which no row has itself among its demonstrations."""
    shown = {question(demo) for demo in episode.demos}
    groups = defaultdict(list)
    for index in episode.rows:
        asked = question(episode.task.rows[index])
        groups[asked if asked in shown else None].append(index)
    return [
        replace(
            episode,
            demos=tuple(demo for demo in episode.demos if question(demo) != twin),
            rows=tuple(rows),
        )
        for twin, rows in groups.items()
    ]


def retrievable(task: EvalTask, pool: Sequence[Example]) -> list[Example]:
    """Those rows of the pool that are no scored row's near copy, and in no scored row's group.

    A user's tasks lost such copies as they were read. The published ones keep them, as MetaICL did.
    """
    groups, copies = {row.group for row in task.rows if row.group}, set[int]()
    if task.published:
        copies = copies.union(*map(Copies(pool).of, task.rows))
    return [row for at, row in enumerate(pool) if at not in copies and row.group not in groups]


def at_most(rows: Sequence[Example], shots: int | None, seed: int | None = None) -> list[Example]:
    """The rows in their order, with at most `shots` of each label: its first, or a seed's draw.

    A draw of fewer is part of a draw of more.
    """
    if shots is None:
        return list(rows)
    places = range(len(rows))
    seen, kept = Counter[str](), []
    for place in places if seed is None else _shuffled(places, False, seed, "shots"):
        seen[label := rows[place].output.strip()] += 1
        if seen[label] <= shots:
            kept.append(place)
    return [rows[place] for place in sorted(kept)]


def choose_demonstrations(
    rows: Sequence[Example], k: int, balanced: Balance
) -> tuple[Example, ...]:
    """The first `k` rows, or if `balanced` is true the first of each label in turn.

    Under "cover" the last of them give way to any labels that they lack, if `k` allows for all.
    """
    if balanced != "cover":
        return tuple((label_balanced(rows) if balanced else rows)[:k])
    firsts = {row.output.strip(): at for at, row in reversed(list(enumerate(rows)))}
    needed = set(firsts.values()) if len(firsts) <= k else set()
    others = [at for at in range(min(k, len(rows))) if at not in needed]
    return tuple(rows[at] for at in sorted([*needed, *others[: k - len(needed)]]))


def may_lack_a_label(rows: Sequence[Example], drawn: int) -> bool:
    """Whether more than one in a thousand random draws of so many of the rows lack a label."""
    drawn, counts = min(drawn, len(rows)), Counter(row.output.strip() for row in rows).values()
    lacking = sum(math.comb(len(rows) - count, drawn) for count in counts)
    return 1000 * lacking > math.comb(len(rows), drawn)


def check_demo_seeds(tasks: Iterable[EvalTask], settings: EvalSettings) -> None:
    """Refuses a seed for which a task with published demonstrations has none."""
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


def _demos(task: EvalTask, seed: int, k: int, balanced: Choice) -> tuple[Example, ...]:
    """The seed's published demonstrations, topped up from the pool."""
    published = task.published.get(seed, ())
    rest = [example for example in task.pool if example not in published]
    more = _shuffled(rest, False, seed, task.name, "demonstrations")
    return _brought(task, [*published, *more], k, balanced)


def _brought(
    task: EvalTask, shuffled: Sequence[Example], k: int, choice: Choice
) -> tuple[Example, ...]:
    """A pool is sorted, so that no seed decides between rows that are equally near."""
    if choice != "pool":
        return choose_demonstrations(at_most(shuffled, task.shots), k, choice)
    rows = at_most(retrievable(task, shuffled), task.shots)
    return tuple(sorted(rows, key=lambda row: (row.input, row.output)))


def _shuffled(items: Sequence[T], reverse: bool, seed: int, *names: str) -> list[T]:
    order = seeded_rng(seed, *names).permutation(len(items)).tolist()
    return [items[index] for index in (order[::-1] if reverse else order)]


def _warn_if_one_label(task: EvalTask, count: int) -> None:
    kept = {task.rows[row].output for row in range(count)}
    if count > 1 and len(kept) == 1 and any(row.output not in kept for row in task.rows):
        log.warning(
            "The first %d rows of %s all have one answer, so its score says little: "
            "raise eval.max_rows.",
            count,
            task.name,
        )


def label_balanced(rows: Iterable[Example]) -> list[Example]:
    """The rows in rounds: each label's first row, then each label's second, and so on.

    So any start of the result is as balanced as the rows allow, also once the last are dropped.
    """
    seen = Counter[str]()

    def round_of(row: Example) -> int:
        seen[row.output.strip()] += 1
        return seen[row.output.strip()]

    return sorted(rows, key=round_of)
