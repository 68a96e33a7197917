"""How often the race's claim is false of the population that a file was drawn from, and its cost.

    SHOTCALLER_TEST_DATA=FOLDER python benchmarks/selection_new_rows.py [--effort 1] [--only TEXT]

Each selection has the default settings and a tolerance of 0.01, and a new file. In the first table,
every rival of the best trails it by just over the tolerance, which is the worst case, so a claim
for any of them is false. A cell above 5% is bold, and its sampling error near 5% is one point.

Rows that are right or wrong are those of real models on MMLU-Pro, with a few flipped to give that
gap. selection_savings.py credits them. Slices pass through a file's rows, and runs cross-validate
it, as Shotcaller's do.
"""

import argparse
import os
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import optimize, special

from shotcaller.data.records import Example
from shotcaller.scoring.metrics import score
from shotcaller.scoring.row_effects import GuessedTask, scored_rows
from shotcaller.selection.contrast import effects_on_mean
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, PartialWork, ScoredRows
from shotcaller.selection.score_tables import read_score_file
from shotcaller.selection.settings import SelectorSettings

DATA = Path(os.environ.get("SHOTCALLER_TEST_DATA", ""))
TOLERANCE, GAP, FOLDS, SLICE_ROWS = 0.01, 0.0101, 6, 16


@cache
def answers(gaps):
    """Whether each model gets each row right. The first leads the others by these gaps."""
    table = read_score_file(DATA / "scores" / "mmlu_pro.csv.gz")
    right, _ = table.by_row(table.names)
    right = right[np.argsort(-right.mean(axis=1))][3 : 4 + len(gaps)].copy()
    rng = np.random.default_rng(0)
    for row, gap in zip(right[1:], gaps, strict=True):
        excess = round(row.sum() - right[0].sum() + gap * len(row) + 0.5)
        row[rng.choice(np.flatnonzero(row == (excess > 0)), abs(excess), False)] = excess < 0
    return right


class File:
    """A file's draws. `score` gives a candidate's score and rows on some of each task's rows."""

    tasks = 1

    def __init__(self, rng, rows, candidates):
        self.rows, self.names = rows, [str(place) for place in range(candidates)]
        self.rng, self.rows_scored, self._orders = rng, 0, {}

    def part(self, request, parts):
        repeat, part = divmod(request.draw, parts)
        if (key := (request.is_slice, repeat)) not in self._orders:
            self._orders[key] = self.order(parts)
        return self._orders[key][part]

    def order(self, parts):
        return np.array_split(self.rng.permutation(self.rows), parts)

    def launch(self, requests):
        for request in requests:
            rows = self.part(request, self.slices if request.is_slice else FOLDS)
            self.rows_scored += len(rows) * self.tasks
            value, behind = self.score(int(request.candidate), rows)
            yield replace(Outcome.of(request, value), rows=behind)

    @property
    def slices(self):
        return -(-self.rows // SLICE_ROWS)

    def select(self, sliceable=None, **settings):
        names = frozenset(self.names if sliceable is None else sliceable)
        work = PartialWork(names, max(round(self.slices / FOLDS), 1))
        settings = SelectorSettings(
            tolerance=TOLERANCE, seed=int(self.rng.integers(1000)), **settings
        )
        return run_selection(self.names, settings, (), self.launch, work)


class RightOrWrong(File):
    """With `noise`, a draw tosses a coin for that share of rows. Groups are copies of a row."""

    def __init__(self, rng, rows, gaps=(GAP,), tasks=1, noise=0.0, group=1, failing=0.0):
        super().__init__(rng, rows, len(gaps) + 1)
        right = answers(tuple(gap / (1 - noise) for gap in gaps))
        drawn = rng.integers(right.shape[1], size=(tasks, rows // group))
        self._right = right[:, drawn.repeat(group, axis=1)]
        self.tasks, self._noise, self._group, self._failing = tasks, noise, group, failing

    def order(self, parts):
        groups = np.array_split(self.rng.permutation(self.rows // self._group), parts)
        return [(its[:, None] * self._group + np.arange(self._group)).ravel() for its in groups]

    def score(self, candidate, rows):
        if candidate and self.rng.random() < self._failing:
            return np.nan, None
        right = self._right[candidate][:, rows]
        coins = self.rng.random((2, *right.shape))
        right, effects = np.where(coins[0] < self._noise, coins[1] < 0.5, right), {}
        for task, scores in enumerate(right.tolist()):
            groups = [f"{task} {group}" for group in (rows // self._group).tolist()]
            effects |= {g: e / self.tasks for g, e in effects_on_mean(groups, scores).items()}
        return right.mean(), ScoredRows(effects, right.size, is_share=True)


class RareLabel(File):
    """Macro-F1 where one row in 20 has the second label. The rival finds fewer of those."""

    FALSE_ALARMS, FOUND = 0.02, (0.6, 0.5726)  # which makes the gap 0.0101

    def __init__(self, rng, rows):
        super().__init__(rng, rows, 2)
        self._rare = rng.random(rows) < 0.05
        # Half of a row's difficulty is the same for both.
        luck = np.where(rng.random(rows) < 0.5, rng.random(rows), rng.random((2, rows)))
        self._says_rare = luck < np.where(self._rare, np.c_[list(self.FOUND)], self.FALSE_ALARMS)

    @property
    def slices(self):
        counts = np.array([max(self._rare.sum(), 1), (~self._rare).sum()])
        return int(np.ceil(1 / np.mean(1 / counts) / SLICE_ROWS))

    def order(self, parts):
        order = self.rng.permutation(self.rows)
        by_label = order[np.argsort(self._rare[order], kind="stable")]
        return [by_label[part::parts] for part in range(parts)]

    def score(self, candidate, rows):
        examples = [Example(str(row), str(self._rare[row])) for row in rows]
        guesses = list(map(str, self._says_rare[candidate, rows]))
        value = score("macro_f1", guesses, [row.answers for row in examples])
        return value, scored_rows([GuessedTask("", "macro_f1", examples, [guesses])])


class Classifiers(File):
    """Nearest centroids on two different halves of 40 features, fitted on the file's rows.

    The truth is the mean score of a recipe over other files of this size, on new rows.
    """

    def __init__(self, rng, rows, weaker=None):
        super().__init__(rng, rows, 2)
        self._labels = rng.choice([-1, 1], rows)
        signal = 0.2 * np.array([1, weaker or self.weaker(rows)])[:, None, None]
        self._features = signal * self._labels[:, None] + rng.standard_normal((2, rows, 20))

    def score(self, candidate, rows):
        others = np.setdiff1d(np.arange(self.rows), rows)
        learned = self.rng.choice(others, round(0.75 * self.rows), replace=False)
        features, labels = self._features[candidate], self._labels
        right = np.sign(features[rows] @ (labels[learned] @ features[learned])) == labels[rows]
        effects = effects_on_mean(list(map(str, rows)), right.tolist())
        return right.mean(), ScoredRows(effects, len(rows), is_share=True)

    @staticmethod
    @cache
    def weaker(rows):
        """The second's signal, as a share of the first's, at which it trails by the gap."""
        noise = np.random.default_rng(0).standard_normal((100_000, 20)) / np.sqrt(0.75 * rows)

        def accuracy(share):
            weights = 0.2 * share + noise
            margins = 0.2 * share * weights.sum(axis=1) / np.linalg.norm(weights, axis=1)
            return special.ndtr(margins).mean()

        return optimize.brentq(lambda share: accuracy(1) - accuracy(share) - GAP, 0.5, 1)


@dataclass(frozen=True)
class Case:
    name: str
    make: partial
    sizes: tuple[int, ...] = (100, 300, 1000)
    sliceable: tuple[str, ...] | None = None  # by default, all
    workers: int = 1

    def selections(self, rows, repeats):
        for repeat in range(repeats):
            file = self.make(np.random.default_rng([rows, repeat]), rows)
            yield file, file.select(self.sliceable, batch_size=self.workers)


def of(**arguments):
    return partial(RightOrWrong, **arguments)


SIX, FOUR = (GAP,) * 5, (GAP,) * 3
FALSE_CLAIMS = [
    Case("Two models", of()),
    Case("Two models, whose answers vary with the draw", of(noise=0.2)),
    Case("Six close models", of(gaps=SIX)),
    Case("One close rival and four far ones", of(gaps=(GAP, 0.2, 0.2, 0.3, 0.3))),
    Case("3 Dev tasks of that size", of(tasks=3), (100,)),
    Case("8 Dev tasks of that size", of(tasks=8), (100,)),
    Case("Macro-F1 with a rare label", partial(RareLabel), (300, 1000)),
    Case("Classifiers fitted on the file", partial(Classifiers), sliceable=()),
    # On the runs that work, it leads by 10 points.
    Case("A rival gives NaN in 30% of its runs", of(gaps=(-0.1,), failing=0.3), sliceable=()),
    Case("Rows in groups of five", of(group=5)),
    Case("Two fitted, and two that have slices", of(gaps=FOUR, noise=0.2), sliceable=("1", "2")),
    Case(
        "The same, with the best among the sliced", of(gaps=FOUR, noise=0.2), sliceable=("0", "1")
    ),
    Case("Four close models on 8 workers", of(gaps=FOUR, noise=0.2), workers=8),
]


def false_claims(repeats, only):
    print("| False claims | 100 rows | 300 rows | 1,000 rows |\n|---|---|---|---|")
    for case in (case for case in FALSE_CLAIMS if only in case.name):
        cells = dict.fromkeys((100, 300, 1000), "")
        for rows in case.sizes:
            verdicts = [verdict for _, verdict in case.selections(rows, repeats)]
            rate = np.mean([one.guaranteed and one.best != "0" for one in verdicts])
            cells[rows] = f"**{rate:.1%}**" if rate > 0.05 else f"{rate:.1%}"
        print(f"| {case.name} |", " | ".join(cells.values()), "|", flush=True)


def costs(repeats, only):
    def settled(file, verdict):
        return 100 * (verdict.guaranteed and verdict.best == "0")

    def last_runs(file, verdict):
        return verdict.candidates[-1].runs

    figures = [
        (Case("A gap of 0.10 is settled (%)", of(gaps=(0.1,))), settled),
        (Case("The same, by whole runs", of(gaps=(0.1,)), sliceable=()), settled),
        (Case("The same, if answers vary", of(gaps=(0.1,), noise=0.2), sliceable=()), settled),
        (Case("Runs of a rival 30 points behind", of(gaps=(0.3,)), sliceable=()), last_runs),
        (Case("The same, of seven such rivals", of(gaps=(0.3,) * 7), sliceable=()), last_runs),
        (Case("Rows that each of a close pair scores", of()), lambda f, _: f.rows_scored / 2),
        (Case("Their bound (points)", of()), lambda _, verdict: 100 * verdict.gap_bound),
    ]
    print("\n| Mean | 100 rows | 300 rows | 1,000 rows |\n|---|---|---|---|")
    for case, figure in (one for one in figures if only in one[0].name):
        means = [np.mean([figure(*s) for s in case.selections(n, repeats)]) for n in case.sizes]
        print(f"| {case.name} |", " | ".join(f"{mean:,.1f}" for mean in means), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--effort", type=float, default=1, help="multiplies the repeats")
    parser.add_argument("--only", default="", help="a part of a row's name")
    arguments = parser.parse_args()
    if not (DATA / "scores").is_dir():
        parser.exit(message="Not run: set SHOTCALLER_TEST_DATA to the folder of the real scores.\n")
    false_claims(round(400 * arguments.effort), arguments.only)
    costs(round(400 * arguments.effort), arguments.only)


if __name__ == "__main__":
    main()
