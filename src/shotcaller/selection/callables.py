"""Selection among plain Python functions."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import SupportsFloat

from shotcaller.errors import ShotcallerError
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Draw, Outcome, Request, SelectionInterrupted, Verdict
from shotcaller.selection.settings import SelectorSettings

logger = logging.getLogger(__name__)

Candidates = Mapping[str, Callable[[Draw], SupportsFloat | None]]


def select(
    candidates: Candidates,
    method: str = "paired",
    *,
    p_value: float | None = None,
    budget: int | None = None,
    tolerance: float | None = None,
    max_runs: int | None = None,
    maximize: bool = True,
    logit: bool = False,
    fixed_split: bool = False,
    seed: int = 0,
    resume: Iterable[Outcome] = (),
    screen: bool = False,
    max_hours: float | None = None,
) -> Verdict:
    """Find the function with the best mean score, calling the functions as seldom as possible.

    Args:
        candidates: Functions by name. Each takes a `Draw` and returns one noisy score. A call
            that raises, or returns no finite number, counts as a failed run.
        method: paired, race, kn, ttts, non_adaptive_fc, sequential_halving, non_adaptive_fb, or
            the name of a policy that you have registered.
        p_value: Stop at a confidence of 1 - p. By default 0.05; but `paired`, given nothing but
            a budget, spends it all.
        budget: The runs to spend.
        tolerance: Accept a candidate this close to the best.
        max_runs: Give up after this many runs. By default 200 per candidate.
        maximize: False if lower scores are better.
        logit: Compare log(score / (1 - score)).
        fixed_split: Keep `draw.split_seed` at 0, and vary only `draw.seed`.
        seed: For the method's own choices and for ties. The draws do not depend on it.
        resume: The `outcomes` of an earlier verdict, which are used instead of being run again.
        screen: Drop clear losers after their first run. No guarantee covers them.
        max_hours: Start no run after this much time.

    Returns:
        The verdict. After Ctrl-C, its stop reason is "interrupted" and it has the runs so far.

    Raises:
        ShotcallerError: An argument is wrong; or every candidate keeps failing or a score has no
            logit, and then the error's `outcomes` has the runs so far.
    """
    settings = SelectorSettings(
        method=method,
        p_value=p_value,
        budget=budget,
        tolerance=0.0 if tolerance is None else tolerance,
        max_runs=max_runs,
        maximize=maximize,
        logit=logit,
        fixed_split=fixed_split,
        seed=seed,
        screen=screen,
        max_hours=max_hours,
    )
    try:
        return select_among(candidates, settings, tuple(resume))
    except SelectionInterrupted as interrupt:
        logger.warning("Interrupted. To go on, call select again with resume=verdict.outcomes.")
        return interrupt.verdict


def select_among(
    candidates: Candidates, settings: SelectorSettings, logged: Sequence[Outcome] = ()
) -> Verdict:
    """As `select`, but Ctrl-C raises `SelectionInterrupted`."""
    check_functions(candidates, "a draw")

    def launch(requests: Sequence[Request]) -> Iterator[Outcome]:
        for request in requests:
            draw = Draw.at(request.draw, settings.fixed_split)
            started = time.perf_counter()
            outcome = attempt(request, candidates[request.candidate], draw)
            yield replace(outcome, seconds=time.perf_counter() - started)

    return run_selection(list(candidates), settings, logged, launch)


def check_functions(candidates: Mapping[str, object], argument: str) -> None:
    """Refuses all but functions by name. `argument` says what they take."""
    if not isinstance(candidates, Mapping):
        raise ShotcallerError('candidates must map names to functions, as in {"a": run_a}.')
    for name, function in candidates.items():
        if not isinstance(name, str) or not callable(function):
            raise ShotcallerError(
                f"Candidate {name!r} must have a string for a name, and be a function "
                f"of {argument}."
            )


def attempt(request: Request, function: Callable[..., object], *arguments: object) -> Outcome:
    """The outcome of a call, whatever it returns or raises. A failure is also logged."""
    try:
        outcome = Outcome.of(request, function(*arguments))
    except Exception as error:
        logger.debug("The run's traceback:", exc_info=True)
        reason = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
        outcome = Outcome.failed(request, reason)
    if outcome.failure:
        logger.warning("%s failed on draw %d: %s", request.candidate, request.draw, outcome.failure)
    return outcome
