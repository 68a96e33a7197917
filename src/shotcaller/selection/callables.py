"""Selection among plain Python functions."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import SupportsFloat

from shotcaller.errors import ShotcallerError
from shotcaller.selection.driver import Launch, run_selection
from shotcaller.selection.records import Draw, Outcome, Request, Verdict
from shotcaller.selection.settings import SelectorSettings

logger = logging.getLogger(__name__)

Candidates = Mapping[str, Callable[[Draw], SupportsFloat | None]]


def select_among(
    candidates: Candidates, settings: SelectorSettings, logged: Sequence[Outcome] = ()
) -> Verdict:
    """As `shotcaller.select`, but Ctrl-C raises `SelectionInterrupted`."""
    launch = calling(candidates, settings)
    return run_selection(list(candidates), settings, logged, launch)


def calling(candidates: Candidates, settings: SelectorSettings) -> Launch:
    """The launcher that answers each request by calling its candidate's function."""
    check_functions(candidates, "a draw")

    def launch(requests: Sequence[Request]) -> Iterator[Outcome]:
        for request in requests:
            draw = Draw.at(request.draw, settings.fixed_split)
            started = time.perf_counter()
            outcome = attempt(request, candidates[request.candidate], draw)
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


def attempt(request: Request, function: Callable[..., object], *arguments: object) -> Outcome:
    """The outcome of a call, whatever it returns or raises. A failure is also logged."""
    try:
        outcome = Outcome.of(request, function(*arguments))
    except Exception as error:
        logger.debug("The run's traceback:", exc_info=True)
        outcome = Outcome.failed(request, one_line(error))
    if outcome.failure:
        logger.warning("%s failed on draw %d: %s", request.candidate, request.draw, outcome.failure)
    return outcome


def one_line(error: Exception) -> str:
    """The exception's type and message."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
