"""`shotcaller.select`: the best of some plain Python functions."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from shotcaller.code_hash import hash_of_function
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.selection.driver import Candidates, calling, run_selection
from shotcaller.selection.records import Outcome, SelectionInterrupted, Verdict
from shotcaller.selection.row_scores import RowScores
from shotcaller.selection.settings import SelectorSettings
from shotcaller.sweep_size import check_size

logger = logging.getLogger(__name__)

# A function may fill a cache or count its calls, which is no edit. So the hash that it had after a
# selection stands for the one that it had before.
_before_calls: dict[str, str] = {}


def select(
    candidates: Candidates,
    method: str = "race",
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
    tracking: Mapping[str, Any] | None = None,
    min_runs: int = 10,
    rows: int | None = None,
    groups: Sequence[Hashable] | None = None,
) -> Verdict:
    """Find the function with the best mean score, calling the functions as seldom as possible.

    Args:
        candidates: Functions by name. Each takes a `Draw` and returns one noisy score. A call
            that raises, or returns no finite number, is a failed run, which `race` counts as the
            worst score so far.
        method: race, paired, kn, ttts, non_adaptive_fc, sequential_halving, non_adaptive_fb, or
            the name of a policy that you have registered.
        p_value: Stop at a confidence of 1 - p. By default 0.05; but `paired`, given nothing but
            a budget, spends it all.
        budget: The runs to spend. Without a `p_value`, `race` gives them to the likeliest winners.
        tolerance: Accept a candidate this close to the best. By default 0.
        max_runs: Give up after this many runs. By default 30 for each candidate under `race`, and
            200 under the others.
        maximize: False if lower scores are better.
        logit: Compare log(score / (1 - score)).
        fixed_split: Keep `draw.split_seed` at 0, and vary only `draw.seed`.
        seed: For the method's own choices and for ties. The draws do not depend on it.
        resume: The `outcomes` of an earlier verdict, which are used instead of being run again.
        screen: Drop clear losers after their first run. No guarantee covers them.
        max_hours: Start no run after this much time.
        tracking: Log every run, the verdict and a report to MLflow, as in `{"experiment": "mine"}`
            or `{"tracking.uri": uri}`. A function's logged runs are then used again, until its code
            or a value that it refers to changes.
        min_runs: `race` names no winner that has had fewer runs.
        rows: How many rows of data there are. Each function then returns `{row number: score}`
            for the rows that it scored, and the verdict is about new rows like them.
        groups: With `rows`, each row's group, such as its author. A group counts once.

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
        tolerance=tolerance,
        max_runs=max_runs,
        maximize=maximize,
        logit=logit,
        fixed_split=fixed_split,
        seed=seed,
        screen=screen,
        max_hours=max_hours,
        min_runs=min_runs,
    )
    resume = tuple(resume)
    if tracking is not None and resume:
        raise ShotcallerError("With tracking, a selection resumes from MLflow: leave out resume.")
    by_row = None if rows is None and groups is None else RowScores(rows, groups)
    launch = calling(candidates, settings, by_row.outcome if by_row else Outcome.of)
    check_size([len(candidates)])
    try:
        if tracking is None:
            return run_selection(list(candidates), settings, resume, launch)
        # MLflow takes seconds to import, and most calls do without it.
        from shotcaller.study.logged_calls import run_logged_selection  # noqa: PLC0415

        with _fingerprints(candidates, vars(by_row) if by_row else None) as fingerprints:
            return run_logged_selection(fingerprints, settings, launch, tracking).verdict
    except SelectionInterrupted as interrupt:
        how = " with resume=verdict.outcomes" if tracking is None else ""
        logger.warning("Interrupted. To go on, call select again%s.", how)
        return interrupt.verdict


@contextmanager
def _fingerprints(candidates: Candidates, rows: object) -> Iterator[dict[str, str]]:
    hashes = {name: hash_of_function(function) for name, function in candidates.items()}
    hashes = {name: _before_calls.get(now, now) for name, now in hashes.items()}
    try:
        yield {name: digest(code, rows) for name, code in hashes.items()}
    finally:
        for name, function in candidates.items():
            _before_calls.setdefault(hash_of_function(function), hashes[name])
