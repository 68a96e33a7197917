"""Other ways to spend a selection's budget. None of them says how sure it is.

Each takes scores, as candidates by steps, and returns its choice and the steps that it used.
With `running`, a candidate stands at the mean of its steps so far; otherwise at its latest.
"""

import warnings
from functools import cache

import numpy as np
import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

_MOST_REPORTS = 27  # to a pruner; beyond that, each is of a block of steps


def standings(scores, running):
    return scores.cumsum(axis=1) / np.arange(1, scores.shape[1] + 1) if running else scores


def even_sweep(scores, budget, running=True):
    """What does not divide goes to the first candidates. Epochs must be equal, and are rounded."""
    count = len(scores)
    steps = np.full(count, round(budget / count))
    if running:
        steps = (round(budget) + np.arange(count)[::-1]) // count
    return standings(scores, running)[np.arange(count), steps - 1].argmax(), steps.sum()


def successive_rejects(scores, budget, running=True):
    """Audibert, Bubeck and Munos (2010), on shared steps, scaled to spend the whole budget."""
    standing, field = standings(scores, running), list(range(len(scores)))
    schedule = _schedule(*scores.shape, round(budget))
    for steps in schedule:
        field.pop(standing[field, steps - 1].argmin())
    return field[0], schedule.sum() + schedule[-1]


@cache
def _schedule(count, most, budget):
    """The steps that the survivors have had at each rejection."""
    shares = np.arange(1, budget + 1)[:, None]
    schedules = np.minimum(np.ceil(shares / np.arange(count, 1, -1)), most).astype(int)
    return schedules[np.abs(schedules.sum(axis=1) + schedules[:, -1] - budget).argmin()]


def wilcoxon(scores, running=True):
    """Optuna's pruner at its defaults. It compares with the best trial so far, step by step."""
    # Exact ties would send SciPy's test through every permutation, so they are broken at random.
    scores = scores + 1e-9 * np.random.default_rng(0).standard_normal(scores.shape)
    return _pruned(scores, optuna.pruners.WilcoxonPruner(), running, by_block=True)


def hyperband(scores, running=True):
    steps = min(scores.shape[1], _MOST_REPORTS)
    return _pruned(scores, optuna.pruners.HyperbandPruner(1, steps), running, by_block=False)


def _pruned(scores, pruner, running, by_block):
    """One trial for each candidate, in their order."""
    # Hyperband assigns brackets by the study's name.
    name = str(scores[:, 0].sum())
    study = optuna.create_study(direction="maximize", pruner=pruner, study_name=name)
    blocks = np.array_split(np.arange(scores.shape[1]), min(scores.shape[1], _MOST_REPORTS))
    used = 0
    for row, standing in zip(scores, standings(scores, running), strict=True):
        trial = study.ask()
        for step, block in enumerate(blocks, start=1):
            used += len(block)
            trial.report(row[block].mean() if by_block else standing[block[-1]], step)
            if step < len(blocks) and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, standing[-1])
    return study.best_trial.number, used
