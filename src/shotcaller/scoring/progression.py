"""A selection replayed: what it believed after each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shotcaller.selection.history import History
from shotcaller.selection.policies import posterior_of
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import in_tie_order

_MOST_MOMENTS = 60


@dataclass(frozen=True)
class Moment:
    """Each candidate's runs so far, and the posterior probability that it is the best."""

    runs: Mapping[str, int]
    beliefs: Mapping[str, float]  # empty while the runs are too few to say

    @property
    def total(self) -> int:
        return sum(self.runs.values())


def progression(
    names: Sequence[str], outcomes: Sequence[Outcome], selector: SelectorSettings
) -> list[Moment]:
    """After each run or, of many, after evenly spaced ones; the last is the verdict's."""
    history = History(in_tie_order(names, selector.seed))
    rows = {name: row for row, name in enumerate(history.names)}
    outcomes = [outcome for outcome in outcomes if outcome.is_run]
    stops = set(np.linspace(len(outcomes), 1, _MOST_MOMENTS).round().tolist())
    columns: dict[int, int] = {}
    runs, moments = dict.fromkeys(names, 0), []
    for count, outcome in enumerate(outcomes, start=1):
        place = rows[outcome.candidate], columns.setdefault(outcome.draw, len(columns))
        history.start(*place)
        history.finish(
            *place, None if outcome.score is None else selector.comparable(outcome.score)
        )
        runs[outcome.candidate] += 1
        if count not in stops:
            continue
        active, beliefs = history.active.tolist(), {}
        if len(active) == 1 and history.counts[active[0]]:
            beliefs = {active[0]: 1.0}
        elif len(active) > 1 and (posterior := posterior_of(selector, history)):
            beliefs = dict(zip(active, posterior.beliefs().tolist(), strict=True))
        by_name = {name: beliefs.get(rows[name], 0.0) for name in names if beliefs}
        moments.append(Moment(dict(runs), by_name))
    return moments
