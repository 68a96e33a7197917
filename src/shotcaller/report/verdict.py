"""A selection's verdict in plain words."""

import math
from decimal import ROUND_CEILING, Context

from shotcaller.report.cost import Cost
from shotcaller.report.tables import percent
from shotcaller.selection.records import CLAIMS, Standing, StopReason, Verdict
from shotcaller.selection.settings import DEFAULT_P_VALUE, SelectorSettings
from shotcaller.wording import counted, listing

_ABOUT = {
    "rows": "on new rows like these",
    "draws": "on new draws like these",
    "seeds": "on new seeds with this split",
    "table": "on all of these rows",
}
_FAR, _CLOSE_BEHIND = 4, 0.03
_GAINS = {
    "ms_per_row": "{} times as fast",
    "bytes": "{} times as small",
    "cost_per_1000_rows": "{} times as cheap",
}


def describe_verdict(verdict: Verdict, settings: SelectorSettings, in_points: bool = False) -> str:
    """The verdict in plain words: what the method says, the bound, and what that does not cover."""
    sentences = [_finding(verdict, settings, in_points)]
    if verdict.best is not None and len(still_in(verdict)) > 1:
        sentences.append(describe_bound(verdict, settings, in_points))
    if verdict.stop_reason is StopReason.ROWS_EXHAUSTED:
        sentences.append(_what_would_settle(verdict))
    if screened := [standing.name for standing in verdict.candidates if standing.screened]:
        them = "it" if len(screened) == 1 else "them"
        sentences.append(f"The screen dropped {listing(screened)}; no guarantee covers {them}.")
    return " ".join(sentences)


def describe_gap(gap: float, settings: SelectorSettings, in_points: bool) -> str:
    """A tolerance or a lead as the method measures it, on the scale of the scores beside it."""
    if settings.logit:
        return f"{gap:g} logits"
    if not in_points:
        return f"{gap:g}"
    number = f"{100 * gap:g}"
    return f"{number} point{'' if number == '1' else 's'}"


def cheaper_rival(
    verdict: Verdict, settings: SelectorSettings, in_points: bool
) -> tuple[str, str] | None:
    """The best of those not ruled out that cost far less in use than the leader, and a sentence.

    While there are no bounds, nothing is ruled out, so it must then be close behind.
    """
    leader, *rivals = verdict.candidates
    for rival in rivals:
        if rival.name not in verdict.not_ruled_out or None in (rival.estimate, leader.estimate):
            continue
        behind = abs((leader.estimate or 0) - (rival.estimate or 0))
        gains = [
            gain.format(two_digits(dearer / its))
            for name, gain in _GAINS.items()
            if (its := getattr(rival, name))
            and (dearer := getattr(leader, name) or 0) >= _FAR * its
        ]
        if leader.cost_per_1000_rows and rival.bytes:
            gains.append("free of charge")
        if gains and (rival.gap or behind <= _CLOSE_BEHIND):
            gap = describe_gap(round(behind, 3), settings, in_points)
            gap = f"{gap} behind" if round(behind, 3) else "level with it"
            return (
                rival.name,
                f"{rival.name} is {gap} and not ruled out. It is {' and '.join(gains)}.",
            )
    return None


def why_screened(standing: Standing, settings: SelectorSettings, in_points: bool) -> str | None:
    """The screen's reason, with the gap on the scale of the scores beside it."""
    screening = standing.screening
    return (
        screening.describe(describe_gap(screening.gap, settings, in_points)) if screening else None
    )


def _finding(verdict: Verdict, settings: SelectorSettings, in_points: bool) -> str:
    best, reason, work = verdict.best, verdict.stop_reason, _work(verdict)
    left, sure = still_in(verdict), percent(verdict.confidence)
    field = "" if len(left) == len(verdict.candidates) else " of those left"
    if reason is StopReason.CHOSEN:
        return f"The policy {settings.method} chose {best} after {work}, on grounds of its own."
    if reason is StopReason.TIE:
        return f"It is a tie: {listing(verdict.not_ruled_out)} score the same on all the rows."
    if reason is StopReason.ROWS_EXHAUSTED:
        rivals = listing(_unsettled(verdict, settings))
        return f"{best} leads after {work}, and these rows are too few to tell it from {rivals}."
    if reason not in CLAIMS:
        return f"{_why_it_stopped(verdict, settings)} after {work}{_lead(verdict, settings, field)}"
    if len(left) == 1:
        return f"{best} is the only candidate{field and ' left'}, so nothing was compared."

    margin = describe_gap(settings.accepted_gap, settings, in_points)
    if settings.policy.claims_by == "indifference_zone":
        return (
            f"{best} is chosen after {work}. If the best{field} leads by {margin} or more, "
            f"{settings.method} finds it at least {sure} of the time."
        )
    claim = "the best" if reason is StopReason.CONFIDENT else f"within {margin} of the best"
    if verdict.guaranteed:
        return f"{best} is {claim}{field} after {work}."
    if settings.policy.claims_by == "bounds":
        return (
            f"The race found {best} to be {claim}{field} after {work}, but it started over when a "
            "candidate was retired, so that is not guaranteed."
        )
    rows = " on the scored rows" if verdict.about == "rows" else ""
    return f"{best} is {claim}{field}{rows}, with a posterior probability of {sure} after {work}."


def _why_it_stopped(verdict: Verdict, settings: SelectorSettings) -> str:
    out_of_time = settings.max_hours and verdict.runs < (settings.budget or math.inf)
    spent = "No time is left for another round" if out_of_time else "The budget is spent"
    return {
        StopReason.BUDGET_SPENT: spent,
        StopReason.COST_LIMIT: "The cap on spending allows no further round",
        StopReason.RUN_LIMIT: "The run limit is reached",
        StopReason.OUT_OF_LOGGED_RUNS: "The logged runs ran out",
        StopReason.INTERRUPTED: "Interrupted",
    }[verdict.stop_reason]


def _lead(verdict: Verdict, settings: SelectorSettings, field: str) -> str:
    """The end of the sentence of a selection that makes no claim."""
    if (best := verdict.best) is None:
        return ", and no candidate has a score."
    if settings.policy.claims_by == "bounds" and len(still_in(verdict)) > 1:
        rivals = _unsettled(verdict, settings) if verdict.gap_bound is not None else ()
        doubt = f", but cannot yet be told from {listing(rivals)}" if rivals else ""
        if verdict.gap_bound is None:
            doubt = ", but may not be the best"
        return f". {best} leads{doubt}."
    if verdict.candidates[0].belief is None or len(still_in(verdict)) == 1:
        return f". {best} leads, but there are too few runs to say how surely."
    sure = percent(verdict.confidence)
    lead = f". {best} leads, and is the best{field} with a posterior probability of {sure}"
    if settings.risk is None:
        return f"{lead}."
    if verdict.confidence >= 1 - settings.risk:
        return f"{lead}, but {settings.method} needs more runs before it vouches for that."
    return f"{lead}: short of the {100 * (1 - settings.risk):g}% asked for."


def describe_bound(
    verdict: Verdict, settings: SelectorSettings, in_points: bool, name_leader: bool = False
) -> str:
    """How far a rival may lead, how surely and on what. Every page and command has these words."""
    bound, draws = verdict.gap_bound, verdict.leaders_draws
    if has_too_few_draws(verdict, settings):
        return f"A claim takes {settings.min_runs} draws of the leader, and it has played {draws}."
    if bound is None or (in_points and not settings.logit and bound >= 1):
        return "The scores do not suffice to say how close to the best it is."
    confidence = f"{100 * (1 - (settings.risk or DEFAULT_P_VALUE)):g}% confidence"
    rival = "no rival" + (
        "" if len(still_in(verdict)) == len(verdict.candidates) else " that is left"
    )
    by = f" by more than {describe_gap(_as_shown(bound, settings, in_points), settings, in_points)}"
    sentence = (
        f"With {confidence}, {rival} leads {verdict.best if name_leader else 'it'}"
        f"{by if bound else ''} {_ABOUT[verdict.about]}"
    )
    if verdict.rarest_seen is None:
        return f"{sentence}."
    rate = math.ceil(100 * verdict.rarest_seen)
    return f"{sentence}, though its {draws} draws can have missed an outcome rarer than {rate}%."


def has_too_few_draws(verdict: Verdict, settings: SelectorSettings) -> bool:
    return verdict.leaders_draws is not None and verdict.leaders_draws < settings.min_runs


def _as_shown(bound: float, settings: SelectorSettings, in_points: bool) -> float:
    """Rounded up: in points to the tenth that scores have, but never past a tolerance it meets."""
    in_tenths = in_points and not settings.logit and bound >= 0.001
    shown = math.ceil(1000 * bound - 1e-9) / 1000 if in_tenths else float(rounded_up(bound))
    return min(shown, settings.accepted_gap) if bound <= settings.accepted_gap else shown


def _unsettled(verdict: Verdict, settings: SelectorSettings) -> list[str]:
    """The rivals that may lead by more than the tolerance."""
    gaps = {s.name: s.gap for s in verdict.candidates}
    return [
        name
        for name in verdict.not_ruled_out[1:]
        if not (gap := gaps[name])
        or (gap.high if settings.maximize else -gap.low) >= settings.accepted_gap
    ]


def _what_would_settle(verdict: Verdict) -> str:
    if not verdict.rows_needed:
        return "More draws cannot help, and without a tolerance no number of rows settles a tie."
    rows = round(float(rounded_up(verdict.rows_needed)))
    return (
        f"More draws cannot help. About {counted(rows, 'more labelled row')} would settle it, or "
        "fewer if its lead is real."
    )


def still_in(verdict: Verdict) -> list[Standing]:
    return [s for s in verdict.candidates if not s.retired and not s.screened]


def _work(verdict: Verdict) -> str:
    rows = sum(standing.rows for standing in verdict.candidates)
    return counted(rows, "scored row") if rows else str(Cost.done(verdict))


def rounded_up(bound: float) -> str:
    """To two digits, so that it does not overstate."""
    return f"{float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(f'{bound:.12g}')):g}"


def two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"
