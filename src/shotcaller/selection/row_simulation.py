"""A full table of scores by row: what a race would have cost, and whether its lead holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shotcaller.selection.history import Floats
from shotcaller.selection.row_race import RowRace, row_weights
from shotcaller.selection.settings import DEFAULT_P_VALUE, SelectorSettings
from shotcaller.selection.simulation import Trial


@dataclass(frozen=True)
class Lead:
    """Who leads a table, and what that says of further rows of the same kind."""

    leader: str
    runner_up: str
    lead: float
    lead_error: float  # its standard error
    gap_bound: float  # no rival leads by more, with a probability of about 1 - p
    not_ruled_out: tuple[str, ...]


def simulate_rows(
    scores: Floats, tasks: Sequence[str] | None, settings: SelectorSettings, repeats: int
) -> Iterator[Trial]:
    """Races on a candidates-by-rows array. A run here is as many scores as the table has rows."""
    count, rows = scores.shape
    weights = row_weights(rows, tasks)
    means = scores @ weights * (1 if settings.maximize else -1)
    functions = {str(place): scores[place].__getitem__ for place in range(count)}
    limit = min(filter(None, (settings.budget, settings.max_runs, count)))
    for repeat in range(repeats):
        seed = int(np.random.default_rng([settings.seed, repeat]).integers(2**31))
        race = RowRace(functions, weights, replace(settings, seed=seed, budget=limit * rows))
        reason = race.run()
        yield Trial.of(race.rows_scored / rows, reason, means, int(race.leader), settings)


def lead_of(
    names: Sequence[str], scores: Floats, tasks: Sequence[str] | None, settings: SelectorSettings
) -> Lead:
    """Takes the rows for an independent sample, and their mean difference for Gaussian."""
    scores = scores if settings.maximize else -scores
    weights = row_weights(scores.shape[1], tasks)
    order = np.argsort(-(scores @ weights), kind="stable")
    differences = scores[order[0]] - scores[order[1:]]
    leads = differences @ weights
    # Deviations are from the overall mean, and not the task's, which errs on the wide side.
    errors = np.hypot.reduce((differences - leads[:, None]) * weights, axis=1)
    errors *= np.sqrt(len(weights) / (len(weights) - 1))
    risk = (settings.risk or DEFAULT_P_VALUE) / len(leads)
    may_lead = -special.stdtrit(len(weights) - 1, risk) * errors - leads
    return Lead(
        leader=names[order[0]],
        runner_up=names[order[1]],
        lead=float(leads[0]),
        lead_error=float(errors[0]),
        gap_bound=float(may_lead.max(initial=0.0)),
        not_ruled_out=tuple(names[row] for row in order[np.append(True, may_lead >= 0)]),
    )
