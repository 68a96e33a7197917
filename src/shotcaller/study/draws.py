"""Which seeds a draw's index stands for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from shotcaller.runs.settings import RunSettings
from shotcaller.store.scores import OUR_DRAW, DrawKey, LoggedScores, in_order_of_use

_MOST_DRAWS = 10_000


def seeds_of(scores: LoggedScores, draw: int, settings: RunSettings) -> tuple[int, int]:
    """A draw's seed and split_seed. Beyond the logged draws come seeds that none of them used."""
    while len(scores.draws) <= draw:
        seeds, splits = ({int(key[part]) for key in scores.draws} for part in (0, 1))
        seed = next(n for n in count(settings.seed) if n not in seeds)
        split = next(n for n in count(settings.split_seed) if n not in splits)
        scores.draws.append(
            (str(seed), str(settings.split_seed if settings.selector.fixed_split else split))
        )
    seed_text, split_text = scores.draws[draw]
    return int(seed_text), int(split_text)


def in_order_for(settings: RunSettings, scores: LoggedScores, launches: bool) -> LoggedScores:
    """The scores, with their draws numbered as the selector needs.

    A race's proof does not allow its scores to decide the order, as they do by deciding who ran.
    A race that launches runs, or screens, counts up from the command's seeds, so that it finds
    the same draws however much is logged. Any other takes the logged draws by their values.
    """
    selector = settings.selector
    if not selector.policy.takes_draws_in_order:
        return scores
    if not (launches or selector.screen) or scores.pair_by != OUR_DRAW:
        by_value = in_order_of_use(Counter(scores.draws), by_split=scores.pair_by == OUR_DRAW)
        return _renumbered(scores, by_value)
    step = 0 if selector.fixed_split else 1
    draws = [
        (str(settings.seed + n), str(settings.split_seed + step * n)) for n in range(_MOST_DRAWS)
    ]
    logged = set(scores.draws)
    last = max((n for n, draw in enumerate(draws) if draw in logged), default=-1)
    return _renumbered(scores, draws[: last + 1])


def _renumbered(scores: LoggedScores, draws: Sequence[DrawKey]) -> LoggedScores:
    index = {draw: number for number, draw in enumerate(draws)}
    runs = {
        (name, index[scores.draws[number]]): run
        for (name, number), run in scores.runs.items()
        if scores.draws[number] in index
    }
    unused = Counter({"not on one of the race's draws": len(scores.runs) - len(runs)})
    return replace(scores, draws=list(draws), runs=runs, left_out=scores.left_out + unused)
