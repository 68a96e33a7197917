"""The functions of the `fiesta` package's `util` module."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shotcaller.errors import ShotcallerError
from shotcaller.fiesta.fiesta import TTTS, non_adaptive_fb, non_adaptive_fc, sequential_halving
from shotcaller.selection.posterior import Posterior


def pull_arm(mean: float, sd: float) -> float:
    """One Gaussian draw from NumPy's global generator."""
    return float(np.random.normal(mean, sd))  # noqa: NPY002


def lists_same_size(*lists: Sized) -> None:
    """Raise a ValueError unless all have one length."""
    lengths = [len(one) for one in lists]
    if len(set(lengths)) > 1:
        raise ShotcallerError(f"The lists must have one length, but theirs are {lengths}.")


def belief_calc(
    est_means: ArrayLike, est_variances: ArrayLike, eval_counts: ArrayLike, samples: int = 100_000
) -> list[float]:
    """The probability that each model is the best. The variances are those that divide by n."""
    means, variances, counts = (
        np.asarray(values, dtype=float).ravel()
        for values in (est_means, est_variances, eval_counts)
    )
    lists_same_size(means, variances, counts)
    if not counts.size or not (counts >= 3).all():
        raise ShotcallerError(f"Every model needs 3 runs or more, but eval_counts is {counts}.")
    if not np.isfinite([means, variances, counts]).all() or (variances < 0).any():
        raise ShotcallerError("Means and variances must be finite, and no variance negative.")
    return list(Posterior.of_moments(means, np.sqrt(variances), counts).beliefs().tolist())


def fc_func_stats(
    N: int, correct_model_index: int, fc_func_name: str, **fc_kwargs: Any
) -> tuple[int, float, int, float]:
    """Over N selections: the fewest, mean and most runs, and the percentage that were right."""
    results = _repeat(N, fc_func_name, (TTTS, non_adaptive_fc), fc_kwargs)
    runs = [total for _, _, total, _ in results]
    right = sum(int(np.argmax(beliefs)) == correct_model_index for beliefs, *_ in results)
    return min(runs), sum(runs) / N, max(runs), 100 * right / N


def fb_func_stats(N: int, correct_model_index: int, fb_func_name: str, **fb_kwargs: Any) -> float:
    """The share of N selections that were right."""
    results = _repeat(N, fb_func_name, (sequential_halving, non_adaptive_fb), fb_kwargs)
    return sum(int(best == correct_model_index) for best, *_ in results) / N


def _repeat(
    times: int, name: str, allowed: tuple[Callable[..., Any], ...], arguments: dict[str, Any]
) -> list[Any]:
    methods = {method.__name__: method for method in allowed}
    if name not in methods:
        raise ShotcallerError(f"The method must be {' or '.join(methods)}, not {name!r}.")
    if times < 1:
        raise ShotcallerError(f"N must be 1 or more, not {times}.")
    return [methods[name](**arguments) for _ in range(times)]
