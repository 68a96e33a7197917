"""Runs a policy to its verdict, logged runs first, and launches runs that are plain functions."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import SupportsFloat

from shotcaller.errors import ShotcallerError, is_outside_fault
from shotcaller.selection.records import (
    WHOLE_RUNS_ONLY,
    Draw,
    Outcome,
    PartialWork,
    Progress,
    Request,
    SelectionError,
    SelectionInterrupted,
    StopReason,
    Verdict,
)
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import Limit, Selection

logger = logging.getLogger(__name__)

Candidates = Mapping[str, Callable[[Draw], SupportsFloat | Mapping[int, SupportsFloat] | None]]
Read = Callable[[Request, object], Outcome]  # from what a function returned
Launch = Callable[[Sequence[Request]], Iterable[Outcome]]


def run_selection(
    names: Sequence[str],
    settings: SelectorSettings,
    logged: Sequence[Outcome] = (),
    launch: Launch | None = None,
    partial: PartialWork = WHOLE_RUNS_ONLY,
    watch: Callable[[Progress], object] | None = None,
    limit: Limit | None = None,
) -> Verdict:
    """Select among `names`. Without `launch`, stop when the logged runs are not enough.

    `launch` starts the runs that it is given, which may be more than `batch_size` (the first runs,
    or a whole round), and yields outcomes as they come. It may return while runs are under way, as
    soon as it has yielded one and has a worker free. It is then called again, perhaps with no new
    runs. An interrupt raises `SelectionInterrupted`, which has the verdict so far.

    `watch` is given the standing before each launch, and after each run. `limit` is asked before
    each launch.
    """
    selection = Selection(names, settings, logged, partial, limit=limit)
    try:
        while not isinstance(step := selection.ask(can_launch=launch is not None), Verdict):
            assert launch is not None
            if watch:
                watch(selection.progress())
            for outcome in launch(step):
                selection.tell(outcome)
                if watch and not outcome.is_slice:
                    watch(selection.progress())
    except SelectionError as error:
        error.outcomes = tuple(selection.outcomes)
        raise
    except KeyboardInterrupt:
        raise SelectionInterrupted(selection.verdict(StopReason.INTERRUPTED)) from None
    return step


def calling(candidates: Candidates, settings: SelectorSettings, read: Read = Outcome.of) -> Launch:
    """The launcher that answers each request by calling its candidate's function."""
    check_functions(candidates, "a draw")

    def launch(requests: Sequence[Request]) -> Iterator[Outcome]:
        for request in requests:
            draw = Draw.at(request.draw, settings.fixed_split)
            started = time.perf_counter()
            outcome = attempt(request, functools.partial(candidates[request.candidate], draw), read)
            yield replace(outcome, seconds=time.perf_counter() - started)

    return launch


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


def attempt(request: Request, call: Callable[[], object], read: Read = Outcome.of) -> Outcome:
    """The outcome of a call, whatever it returns or raises. A failure is also logged."""
    try:
        value = call()
    except Exception as error:
        logger.debug("The run's traceback:", exc_info=True)
        outcome = Outcome.failed(request, describe_error(error), lost=is_outside_fault(error))
    else:
        outcome = read(request, value)
    if outcome.failure:
        logger.warning("%s failed on draw %d: %s", request.candidate, request.draw, outcome.failure)
    return outcome


def describe_error(error: Exception) -> str:
    """The exception's type and message."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
