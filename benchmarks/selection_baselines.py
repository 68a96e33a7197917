"""Other ways to spend a selection's budget. None of them says how sure it is.

Each takes scores, as candidates by steps, and returns its choice and the steps that it used.
With `running`, a candidate stands at the mean of its steps so far; otherwise at its latest.
"""

import warnings

import numpy as np
import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

_MOST_REPORTS = 27  # to a pruner; beyond that, each is of a block of steps


def standings(scores, running):
    return scores.cumsum(axis=1) / np.arange(1, scores.shape[1] + 1) if running else scores


def even_sweep(scores, budget, running=True):
    steps = max(round(budget / len(scores)), 1)
    return standings(scores, running)[:, steps - 1].argmax(), steps * len(scores)


def successive_rejects(scores, budget, running=True):
    """Audibert, Bubeck and Munos (2010), on shared steps."""
    standing, count = standings(scores, running), len(scores)
    share = max(budget - count, 1) / (0.5 + sum(1 / left for left in range(2, count + 1)))
    field, used = list(range(count)), np.zeros(count, dtype=int)
    while len(field) > 1:
        used[field] = steps = min(int(np.ceil(share / len(field))), scores.shape[1])
        field.pop(standing[field, steps - 1].argmin())
    return field[0], used.sum()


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
