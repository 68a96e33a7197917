"""Repeats a selection where the truth is known, to see what it costs and how often it errs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shotcaller.selection.driver import run_selection
from shotcaller.selection.history import Floats
from shotcaller.selection.paired import Paired, next_run
from shotcaller.selection.records import CLAIMS, Outcome, Request, StopReason
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.shared_draws import fit_shared_draws
from shotcaller.selection.state import in_tie_order
from shotcaller.selection.worlds import World, Worlds

_BLOCK = 64  # draws made at a time
_ROWS_AT_ONCE = 4000  # candidates times selections, which bounds the memory


@dataclass(frozen=True)
class Trial:
    """One simulated selection."""

    runs: int
    stop_reason: StopReason
    correct: bool  # the choice is the best, or within the tolerance of it


def simulate(worlds: Worlds, settings: SelectorSettings, repeats: int) -> Iterator[Trial]:
    """Selections in worlds whose scores are transformed already, and the higher the better."""
    settings = replace(settings, logit=False, maximize=True)
    rngs = [np.random.default_rng([settings.seed, repeat]) for repeat in range(repeats)]
    cases = [(worlds(rng), int(rng.integers(2**31))) for rng in rngs]
    count = len(cases[0][0].means)
    policy = Paired(settings, count)
    if (settings.method, settings.batch_size, settings.screen) == ("paired", 1, False) and (
        policy.run_limit()[0] >= policy.first_runs * count
    ):
        size = max(_ROWS_AT_ONCE // count, 1)
        for start in range(0, repeats, size):
            yield from paired_in_lockstep(cases[start : start + size], policy)
    else:
        yield from (one_trial(world, replace(settings, seed=seed)) for world, seed in cases)


def one_trial(world: World, settings: SelectorSettings) -> Trial:
    blocks: list[Floats] = []

    def launch(requests: Sequence[Request]) -> Iterator[Outcome]:
        for request in requests:
            block, draw = divmod(request.draw, _BLOCK)
            while block >= len(blocks):
                blocks.append(world.scores(_BLOCK))
            yield Outcome.of(request, blocks[block][int(request.candidate), draw])

    verdict = run_selection(_names(len(world.means)), settings, (), launch)
    assert verdict.best is not None
    return Trial(verdict.runs, verdict.stop_reason, _is_right(world, int(verdict.best), settings))


def paired_in_lockstep(cases: Sequence[tuple[World, int]], policy: Paired) -> Iterator[Trial]:
    """What `one_trial` gives for each world and seed, as they end. One fit serves them all."""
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
        lenient = posterior.favouring_leader(settings.tolerance)
        risk = settings.risk
        sure = lenient.is_sure(risk) if risk else np.zeros(len(going), dtype=bool)
        ended = sure | (runs == limit)
        for place, case in zip(np.flatnonzero(ended), going[ended], strict=True):
            reason = policy.claim(posterior[place], risk) if risk and sure[place] else at_limit
            chosen = rows[case][posterior.mean[place].argmax()]
            yield Trial(runs, reason, _is_right(cases[case][0], chosen, settings))
        if ended.all():
            return
        done += next_run(lenient, done, done)
        if ended.any():
            going, scores, done = going[~ended], scores[~ended], done[~ended]


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    runs = np.array([trial.runs for trial in trials])
    correct = np.array([trial.correct for trial in trials])
    false_claims = sum(trial.stop_reason in CLAIMS and not trial.correct for trial in trials)
    reasons = Counter(trial.stop_reason.value for trial in trials)
    return {
        "repeats": len(trials),
        "mean_runs": float(runs.mean()),
        "mean_runs_error": _standard_error(runs),
        "median_runs": float(np.median(runs)),
        "p90_runs": int(np.quantile(runs, 0.9, method="higher")),
        "correct_rate": float(correct.mean()),
        "correct_rate_error": _standard_error(correct),
        "false_claim_rate": false_claims / len(trials),
        "stop_reasons": dict(reasons.most_common()),
    }


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0


def _names(count: int) -> list[str]:
    return [str(row) for row in range(count)]


def _is_right(world: World, chosen: int, settings: SelectorSettings) -> bool:
    best = world.means.max()
    gap, rounding = best - world.means[chosen], 1e-12 * abs(best)
    # A gap of exactly the tolerance is one that kn promises to resolve, so it counts as an error.
    return bool(gap <= rounding or gap < settings.tolerance - rounding)
