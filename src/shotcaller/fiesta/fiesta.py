"""FIESTA's four methods, with the arguments and results of the `fiesta` package.

A model is `f(train, test) -> score`, and `split_function(data) -> (train, test)` is called anew
for each run. `np.random.seed` makes a call repeatable. `samples` is accepted and not needed,
since beliefs are integrated rather than sampled. These things differ from the package too:

- A seed gives other random numbers.
- A NaN or an exception is a failed run, and is left out of the scores. A model that keeps failing
  is retired, and its belief is 0.
- Under `logit_transform`, a score of 0 or 1 is a ValueError.
- Equal models stop at 200 runs for each, with a warning and beliefs short of 1 - p.
- A single model is run once.
- Ctrl-C raises a KeyboardInterrupt whose `verdict.outcomes` has the scores so far.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from shotcaller.errors import ShotcallerError
from shotcaller.selection.driver import calling, run_selection
from shotcaller.selection.records import Draw, StopReason
from shotcaller.selection.settings import SelectorSettings

logger = logging.getLogger(__name__)

Model = Callable[[Any, Any], float]
SplitFunction = Callable[[Any], tuple[Any, Any]]
Scores = list[list[float]]


class _Result(NamedTuple):
    best: int
    beliefs: list[float]
    shares: list[float]
    runs: int
    scores: Scores


def TTTS(
    data: Any,
    model_functions: Sequence[Model],
    split_function: SplitFunction,
    p_value: float,
    logit_transform: bool = False,
    samples: int = 100_000,
) -> tuple[list[float], list[float], int, Scores]:
    """Top-two Thompson sampling: beliefs, shares of the runs, total runs, scores per model."""
    found = _run("ttts", data, model_functions, split_function, logit_transform, p_value=p_value)
    return found.beliefs, found.shares, found.runs, found.scores


def non_adaptive_fc(
    data: Any,
    model_functions: Sequence[Model],
    split_function: SplitFunction,
    p_value: float,
    logit_transform: bool = False,
    samples: int = 100_000,
) -> tuple[list[float], list[float], int, Scores]:
    """Every model runs in every round. Returns what `TTTS` does."""
    found = _run(
        "non_adaptive_fc", data, model_functions, split_function, logit_transform, p_value=p_value
    )
    return found.beliefs, found.shares, found.runs, found.scores


def sequential_halving(
    data: Any,
    model_functions: Sequence[Model],
    split_function: SplitFunction,
    budget: int,
    logit_transform: bool = False,
) -> tuple[int, list[float], Scores]:
    """The worse half drops out each round: best index, shares of the runs, scores per model."""
    found = _run(
        "sequential_halving", data, model_functions, split_function, logit_transform, budget=budget
    )
    return found.best, found.shares, found.scores


def non_adaptive_fb(
    data: Any,
    model_functions: Sequence[Model],
    split_function: SplitFunction,
    budget: int,
    logit_transform: bool = False,
) -> tuple[int, Scores]:
    """An equal share of the budget each: best index, scores per model."""
    found = _run(
        "non_adaptive_fb", data, model_functions, split_function, logit_transform, budget=budget
    )
    return found.best, found.scores


def _run(
    method: str,
    data: Any,
    models: Sequence[Model],
    split: SplitFunction,
    transform: bool,
    **goal: Any,
) -> _Result:
    def on_a_new_split(model: Model) -> Callable[[Draw], float]:
        return lambda _: model(*split(data))

    candidates = {f"model {index}": on_a_new_split(model) for index, model in enumerate(models)}
    seed = np.random.randint(2**31 - 1)  # noqa: NPY002 (the package's users seed this generator)
    settings = SelectorSettings(method, logit=transform, seed=seed, **goal)
    verdict = run_selection(list(candidates), settings, launch=calling(candidates, settings))
    if verdict.best is None:
        raise ShotcallerError("The budget is spent and no model has given a score.")
    if verdict.stop_reason is StopReason.RUN_LIMIT:
        logger.warning(
            "No model stood out in %d runs: the beliefs are short of 1 - p.", verdict.runs
        )

    scores: dict[str, list[float]] = {name: [] for name in candidates}
    for outcome in verdict.outcomes:
        if (score := outcome.score) is not None:
            scores[outcome.candidate].append(float(logit(score)) if transform else score)
    standings = {standing.name: standing for standing in verdict.candidates}
    return _Result(
        best=list(candidates).index(verdict.best),
        beliefs=[standings[name].belief or 0.0 for name in candidates],
        shares=[standings[name].runs / verdict.runs for name in candidates],
        runs=verdict.runs,
        scores=list(scores.values()),
    )
