"""The verdict that a history and its policy give, in the user's names and units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from shotcaller.selection.bounds import Bound
from shotcaller.selection.history import History
from shotcaller.selection.policy import Guarantee, Policy
from shotcaller.selection.records import (
    CLAIMS,
    Gap,
    Outcome,
    Screening,
    Standing,
    StopReason,
    Verdict,
)
from shotcaller.selection.settings import SelectorSettings


def verdict_of(
    policy: Policy,
    history: History,
    outcomes: Sequence[Outcome],
    screened: Mapping[int, Screening],
    reason: StopReason,
) -> Verdict:
    """`outcomes` have their scores as they came, and `screened` has the reasons by row."""
    names, active, settings = history.names, history.active.tolist(), policy.settings
    order = policy.ranking(history).tolist() if active else []
    estimates = policy.estimates(history) if active else history.means()
    if any(outcome.rows and outcome.rows.is_share for outcome in history.outcomes):
        # A mean plus a lead on other draws can leave the scale.
        low, high = sorted(map(settings.comparable, (0.0, 1.0)))
        estimates = estimates.clip(low, high)
    beliefs = _beliefs(policy, history)
    leader = order[0] if order and history.has_score(order[0]) else None
    guarantee = Guarantee({}) if leader is None else policy.guarantee(history, leader)
    worst, bounds = guarantee.failure_score, guarantee.bounds
    failure_score = None if worst is None else settings.as_given(worst)

    work: dict[str, list[Outcome]] = {name: [] for name in names}
    for outcome in outcomes:
        work[outcome.candidate].append(outcome)
    retired = np.flatnonzero(history.retired).tolist()
    last_dropped_first = [row for row in reversed(list(screened)) if row not in retired]
    standings = tuple(
        replace(
            _standing(names[row], work[names[row]], failure_score, is_retired=row in retired),
            estimate=settings.as_given(float(estimates[row])) if history.has_score(row) else None,
            belief=0.0 if row in retired else beliefs.get(row),
            screened=screened[row].describe() if row in screened else None,
            screening=screened.get(row),
            gap=_gap(bounds[row], settings) if row in bounds else None,
        )
        for row in (*order, *last_dropped_first, *retired)
    )
    runs = sum(standing.runs for standing in standings)
    so_far = runs, reason, standings, tuple(outcomes), tuple(history.under_way)
    if leader is None:
        return Verdict(None, 0.0, *so_far, not_ruled_out=tuple(names[row] for row in order))

    claims = reason in CLAIMS and len(active) > 1
    claimed = policy.claimed_confidence(history, reason) if claims else None
    rivals = [row for row in order[1:] if row not in guarantee.beaten]
    leads = {row: bounds[row].upper if row in bounds else math.inf for row in rivals}
    gap_bound = max(0.0, *leads.values()) if leads else math.inf
    unsettled = [bound.rows_needed for bound in bounds.values() if not bound.is_settled(settings)]
    needed = [rows for rows in unsettled if rows and reason is StopReason.ROWS_EXHAUSTED]
    return Verdict(
        names[leader],
        beliefs.get(leader, 1 / len(active)) if claimed is None else claimed,
        *so_far,
        guaranteed=claims and guarantee.covers_claim,
        gap_bound=gap_bound if gap_bound < math.inf else None,
        not_ruled_out=(names[leader], *(names[row] for row in rivals if not leads[row] < 0)),
        about=_about(outcomes, settings),
        rows_needed=max(needed) if needed and len(needed) == len(unsettled) else None,
        leaders_draws=guarantee.leaders_draws,
        rarest_seen=guarantee.rarest_seen,
        failure_score=failure_score,
    )


def _about(
    outcomes: Sequence[Outcome], settings: SelectorSettings
) -> Literal["rows", "draws", "seeds"]:
    if all(one.rows for one in outcomes if one.score is not None and not one.until_epoch):
        return "rows"
    return "seeds" if settings.fixed_split else "draws"


def _gap(bound: Bound, settings: SelectorSettings) -> Gap | None:
    value, reach = bound.lead if settings.maximize else -bound.lead, bound.reach
    return Gap(value, value - reach, value + reach, bound.draws) if reach < math.inf else None


def _beliefs(policy: Policy, history: History) -> dict[int, float]:
    active = history.active.tolist()
    if len(active) < 2:
        return {row: 1.0 for row in active if history.has_score(row)}
    posterior = policy.posterior(history)
    return {} if posterior is None else dict(zip(active, posterior.beliefs().tolist(), strict=True))


def _standing(
    name: str, work: Sequence[Outcome], failure_score: float | None, is_retired: bool
) -> Standing:
    """What the candidate's own work says of it."""
    runs = [piece for piece in work if piece.is_run]
    slices = [piece for piece in work if piece.is_slice]
    scores = _scores(runs, failure_score) or _scores(slices, failure_score)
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
        estimate=None,
        belief=None,
        retired=retired,
        slices=len(slices),
        seconds=math.fsum(seconds) if seconds else None,
    )


def _scores(work: Sequence[Outcome], failure_score: float | None) -> list[float]:
    """There are none if all of the work failed."""
    if all(piece.score is None for piece in work):
        return []
    return [score for piece in work if (score := piece.counted(failure_score)) is not None]
