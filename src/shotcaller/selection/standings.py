"""The verdict that a history and its policy give, in the user's names and units."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from shotcaller.selection.history import History
from shotcaller.selection.policy import Policy
from shotcaller.selection.records import CLAIMS, Outcome, Screening, Standing, StopReason, Verdict
from shotcaller.selection.settings import SelectorSettings


def verdict_of(
    policy: Policy,
    history: History,
    outcomes: Sequence[Outcome],
    screened: Mapping[int, Screening],
    reason: StopReason,
) -> Verdict:
    """`outcomes` have their scores as they came, and `screened` has the reasons by row."""
    names, active = history.names, history.active.tolist()
    order = policy.ranking(history).tolist() if active else []
    estimates = policy.estimates(history) if active else history.means()
    beliefs = _beliefs(policy, history)

    work: dict[str, list[Outcome]] = {name: [] for name in names}
    for outcome in outcomes:
        work[outcome.candidate].append(outcome)
    retired = np.flatnonzero(history.retired).tolist()
    last_dropped_first = [row for row in reversed(list(screened)) if row not in retired]
    standings = tuple(
        _standing(
            names[row],
            work[names[row]],
            _as_given(estimates[row], policy.settings) if history.has_score(row) else None,
            beliefs.get(row),
            screened.get(row),
            is_retired=row in retired,
        )
        for row in (*order, *last_dropped_first, *retired)
    )
    runs = sum(standing.runs for standing in standings)
    so_far = runs, reason, standings, tuple(outcomes), tuple(history.under_way)
    if not order or not history.has_score(order[0]):
        return Verdict(None, 0.0, *so_far, not_ruled_out=tuple(names[row] for row in order))

    leader, claims = order[0], reason in CLAIMS and len(active) > 1
    claimed = policy.claimed_confidence(history, reason) if claims else None
    guarantee = policy.guarantee(history, leader)
    return Verdict(
        names[leader],
        beliefs.get(leader, 1 / len(active)) if claimed is None else claimed,
        *so_far,
        guaranteed=claims and guarantee.covers_claim,
        gap_bound=guarantee.gap_bound,
        not_ruled_out=tuple(names[row] for row in order if not guarantee.ruled_out[row]),
    )


def _beliefs(policy: Policy, history: History) -> dict[int, float]:
    active = history.active.tolist()
    if len(active) < 2:
        return {row: 1.0 for row in active if history.has_score(row)}
    posterior = policy.posterior(history)
    return {} if posterior is None else dict(zip(active, posterior.beliefs().tolist(), strict=True))


def _as_given(estimate: float, settings: SelectorSettings) -> float:
    estimate = estimate if settings.maximize else -estimate
    return float(expit(estimate) if settings.logit else estimate)


def _standing(
    name: str,
    work: Sequence[Outcome],
    estimate: float | None,
    belief: float | None,
    screening: Screening | None,
    is_retired: bool,
) -> Standing:
    runs = [piece for piece in work if piece.is_run]
    slices = [piece for piece in work if piece.is_slice]
    scores = _scores(runs) or _scores(slices)
    failures = [piece.failure for piece in work if piece.failure]
    seconds = [piece.seconds for piece in work if piece.seconds is not None]
    retired = None
    if is_retired:
        pieces = "runs and slices" if runs and slices else "slices" if slices else "runs"
        retired = f"{len(failures)} of {len(work)} {pieces} failed; last: {failures[-1]}"
    return Standing(
        name,
        runs=len(runs),
        failures=len(failures),
        mean=math.fsum(scores) / len(scores) if scores else None,
        estimate=estimate,
        belief=0.0 if is_retired else belief,
        retired=retired,
        screened=screening.describe() if screening else None,
        screening=screening,
        slices=len(slices),
        seconds=math.fsum(seconds) if seconds else None,
    )


def _scores(work: Sequence[Outcome]) -> list[float]:
    return [piece.score for piece in work if piece.score is not None]
