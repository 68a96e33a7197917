"""Repeats a selection where the truth is known, to see what it costs and how often it errs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from shotcaller.selection.history import Floats
from shotcaller.selection.policies import policy_for
from shotcaller.selection.posterior import fit_shared_draws
from shotcaller.selection.posterior_policies import Paired, next_run
from shotcaller.selection.records import CLAIMS, Outcome, PartialWork, Request, StopReason
from shotcaller.selection.row_race import RowRace, row_weights
from shotcaller.selection.settings import DEFAULT_P_VALUE, SelectorSettings
from shotcaller.selection.state import Selection, in_tie_order
from shotcaller.selection.worlds import World, Worlds

_BLOCK = 64  # draws made at a time
_ROWS_AT_ONCE = 4000  # candidates times selections, which bounds the memory
_FEW_ROWS = 30  # on which two candidates differ, and too few for a t-test

Case = tuple[World, int]  # with the seed of its selection


@dataclass(frozen=True)
class Trial:
    """One simulated selection."""

    runs: float  # part of a run counts as that part
    stop_reason: StopReason
    correct: bool  # the choice is the best, or within the tolerance of it
    shortfall: float  # by how much it trails the best

    @classmethod
    def of(
        cls, runs: float, reason: StopReason, means: Floats, chosen: int, settings: SelectorSettings
    ) -> Self:
        gap, rounding = float(means.max() - means[chosen]), 1e-12 * abs(means.max())
        # kn promises to resolve a gap of exactly the tolerance, so that counts as an error.
        return cls(
            runs, reason, bool(gap <= rounding or gap < settings.accepted_gap - rounding), gap
        )


def simulate(worlds: Worlds, settings: SelectorSettings, repeats: int) -> Iterator[Trial]:
    """Selections in worlds whose scores are transformed already, and the higher the better."""
    settings = replace(settings, logit=False, maximize=True)
    rngs = [np.random.default_rng([settings.seed, repeat]) for repeat in range(repeats)]
    cases = [(worlds(rng), int(rng.integers(2**31))) for rng in rngs]
    count = len(cases[0][0].means)
    policy = policy_for(settings, count)
    serial = settings.batch_size == 1 and not settings.screen and cases[0][0].epochs == 1
    in_lockstep = serial and policy.run_limit()[0] >= policy.first_runs * count
    if in_lockstep and isinstance(policy, Paired):
        for group in _groups(cases, _ROWS_AT_ONCE // count):
            yield from paired_in_lockstep(group, policy)
    else:
        yield from (one_trial(world, replace(settings, seed=seed)) for world, seed in cases)


def one_trial(world: World, settings: SelectorSettings) -> Trial:
    """A selection, by the code that real ones use."""
    scorer = _Scorer(world)
    selection = Selection(scorer.names, settings, (), scorer.partial, scale_is_checked=True)
    while isinstance(verdict := selection.ask(), list):
        for outcome in scorer.launch(verdict):
            selection.tell(outcome)
    assert verdict.best is not None
    return Trial.of(scorer.runs, verdict.stop_reason, world.means, int(verdict.best), settings)


def screen_trial(world: World, settings: SelectorSettings) -> Trial:
    """For candidates with one run each: the best that the screen lets finish is chosen."""
    scorer = _Scorer(world)
    screen_only = SelectorSettings(
        "paired", tolerance=settings.tolerance, seed=settings.seed, screen=True
    )
    selection = Selection(scorer.names, screen_only, (), scorer.partial, scale_is_checked=True)
    finished = []
    while isinstance(step := selection.ask(), list) and (work := [r for r in step if not r.draw]):
        for outcome in scorer.launch(work):
            selection.tell(outcome)
            if outcome.is_run:
                finished.append(int(outcome.candidate))
    chosen = max(finished, key=lambda row: world.means[row])
    return Trial.of(scorer.runs, StopReason.OUT_OF_LOGGED_RUNS, world.means, chosen, settings)


class _Scorer:
    """A launcher that takes its scores from a world, and counts the epochs."""

    def __init__(self, world: World) -> None:
        self.names = _names(len(world.means))
        self.partial = PartialWork(epochs=dict.fromkeys(self.names, world.epochs))
        self._world = world
        self._blocks: list[Floats] = []
        self._epochs: dict[tuple[str, int], int] = {}

    @property
    def runs(self) -> float:
        return sum(self._epochs.values()) / self._world.epochs

    def launch(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        for request in requests:
            block, draw = divmod(request.draw, _BLOCK)
            while block >= len(self._blocks):
                self._blocks.append(np.atleast_3d(self._world.scores(_BLOCK)))
            epoch = request.until_epoch or self._world.epochs
            self._epochs[request.candidate, request.draw] = epoch
            yield Outcome.of(request, self._blocks[block][int(request.candidate), draw, epoch - 1])


def paired_in_lockstep(cases: Sequence[Case], policy: Paired) -> Iterator[Trial]:
    """What `one_trial` gives for each case, as they end. One fit serves them all."""
    settings, count = policy.settings, policy.candidates
    rows = [list(map(int, in_tie_order(_names(count), seed))) for _, seed in cases]
    limit, at_limit = policy.run_limit()
    going = np.arange(len(cases))
    scores = np.empty((len(cases), count, 0))
    done = np.full((len(cases), count), policy.first_runs)
    for runs in range(policy.first_runs * count, limit + 1):
        width = done.max()
        if width > scores.shape[2]:
            more = [cases[case][0].scores(_BLOCK)[rows[case]] for case in going.tolist()]
            scores = np.concatenate([scores, more], axis=2)
        seen = np.where(np.arange(width) < done[..., None], scores[..., :width], np.nan)
        posterior = fit_shared_draws(seen).posterior
        lenient = posterior.favouring_leader(settings.accepted_gap)
        risk = settings.risk
        sure = lenient.is_sure(risk) if risk else np.zeros(len(going), dtype=bool)
        ended = sure | (runs == limit)
        for place, case in zip(np.flatnonzero(ended), going[ended], strict=True):
            reason = policy.claim(posterior[place], risk) if risk and sure[place] else at_limit
            chosen = rows[case][posterior.mean[place].argmax()]
            yield Trial.of(runs, reason, cases[case][0].means, chosen, settings)
        if ended.all():
            return
        done += next_run(lenient, done, done)
        if ended.any():
            going, scores, done = going[~ended], scores[~ended], done[~ended]


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    """The figures of result.json."""
    runs = np.array([trial.runs for trial in trials])
    p90 = float(np.quantile(runs, 0.9, method="higher"))
    correct = np.array([trial.correct for trial in trials])
    false_claims = sum(trial.stop_reason in CLAIMS and not trial.correct for trial in trials)
    reasons = Counter(trial.stop_reason.value for trial in trials)
    return {
        "repeats": len(trials),
        "mean_runs": float(runs.mean()),
        "mean_runs_error": _standard_error(runs),
        "median_runs": float(np.median(runs)),
        "p90_runs": int(p90) if p90.is_integer() else p90,
        "correct_rate": float(correct.mean()),
        "correct_rate_error": _standard_error(correct),
        "mean_shortfall": float(np.mean([trial.shortfall for trial in trials])),
        "false_claim_rate": false_claims / len(trials),
        "stop_reasons": dict(reasons.most_common()),
    }


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0


def _names(count: int) -> list[str]:
    return [str(row) for row in range(count)]


def _groups(cases: Sequence[Case], size: int) -> Iterator[Sequence[Case]]:
    size = max(size, 1)
    return (cases[start : start + size] for start in range(0, len(cases), size))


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
) -> dict[str, Any]:
    """The figures on who leads a table, and on what that says of further rows of the same kind.

    It takes the rows for an independent sample. A rival is ruled out only if a paired t-test and a
    two-sided sign test agree, and where the two differ on few rows, the wider bound counts.
    """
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
    exact, rows = _sign_test_bound(differences * weights, risk)
    may_lead = np.where((may_lead < 0) | (rows < _FEW_ROWS), np.fmax(may_lead, exact), may_lead)
    return {
        "leader": names[order[0]],
        "runner_up": names[order[1]],
        "lead": float(leads[0]),
        "lead_error": float(errors[0]),  # its standard error
        "gap_bound": float(may_lead.max(initial=0.0)),  # holds with a probability of about 1 - p
        "not_ruled_out": tuple(names[row] for row in order[np.append(True, may_lead >= 0)]),
    }


def _sign_test_bound(parts: Floats, risk: float) -> tuple[Floats, Floats]:
    """The most that each rival may lead by, given each row's part in the lead, and on what rows.

    It is Clopper and Pearson's exact bound on the share of the differing rows that the rival wins.
    Rows whose parts differ in size count as fewer rows of one size, with the same variance.
    """
    total = np.abs(parts).sum(axis=1)
    with np.errstate(invalid="ignore"):  # NaN where no row differs
        shares = parts / total[:, None]
    rows = 1 / (shares**2).sum(axis=1)
    won = rows * np.maximum(shares, 0).sum(axis=1)
    return (2 * special.betaincinv(rows - won + 1, won, 1 - risk / 2) - 1) * total, rows
