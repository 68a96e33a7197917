"""How often the interval over rows and demonstrations holds the true score, by simulation.

python benchmarks/interval_coverage.py [TRIALS]
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import accuracy_score, f1_score

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask, Example
from shotcaller.scoring.intervals import over_rows_and_demos
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.tally import tally

DEMO_SEEDS = 5


@dataclass(frozen=True)
class World:
    """A classifier whose labels' scores vary by row, by demonstrations, and by both at once."""

    metric: str = "macro_f1"
    rows: int = 100
    shares: tuple[float, ...] = (0.5, 0.5)  # of the labels
    skill: float = 1.5  # the lead of the right label
    bias: float = 0.5  # how far a set of demonstrations favours some labels
    tasks: int = 1
    rival_skill: float | None = None  # if set, the interval is for the difference from a rival

    def draw(self, rng, rows, demos):
        """The gold labels and, for the model and any rival, its guesses under each seed."""
        count = len(self.shares)
        gold = rng.choice(count, rows, p=self.shares)
        shared = rng.normal(size=(rows, count)) + self.bias * rng.normal(size=(demos, 1, count))
        return gold, [
            (shared + skill * np.eye(count)[gold] + rng.normal(0, 0.5, shared.shape)).argmax(-1)
            for skill in (self.skill, self.rival_skill)
            if skill is not None
        ]

    def truth(self, rng, draws=1000):
        """By scikit-learn, on many rows under each of many sets of demonstrations."""
        values = []
        for _ in range(draws):
            gold, models = self.draw(rng, 2000, 1)
            first, *rival = (
                accuracy_score(gold, guesses)
                if self.metric == "accuracy"
                else f1_score(gold, guesses, average="macro")
                for [guesses] in models
            )
            values.append(first - sum(rival))
        return np.mean(values)

    def interval(self, rng):
        tasks = []
        for _ in range(self.tasks):
            gold, models = self.draw(rng, self.rows, DEMO_SEEDS)
            first, *rival = (self._resampled(gold, guesses) for guesses in models)
            tasks.append(first.minus(*rival) if rival else first)
        return over_rows_and_demos(tasks)

    def _resampled(self, gold, guesses):
        labels = tuple(map(str, range(len(self.shares))))
        rows = [Example(f"row {n}", labels[label], labels) for n, label in enumerate(gold)]
        task = EvalTask("t", "classification", self.metric, rows, ())
        episodes = [Episode(task, seed, (), tuple(range(len(rows)))) for seed in range(DEMO_SEEDS)]
        predicted = [
            [Prediction("t", seed, n, labels[g], (), (), 0, 0, 0) for n, g in enumerate(guessed)]
            for seed, guessed in enumerate(guesses)
        ]
        return tally(episodes, predicted, time.perf_counter()).tasks["t"].resampled

    def coverage(self, trials, truth_draws=1000):
        """The share of intervals that hold the truth, and their mean width."""
        rng = np.random.default_rng(0)
        truth = self.truth(rng, truth_draws)
        found = [self.interval(rng) for _ in range(trials)]
        ends = np.array([(one.low, one.high) for one in found], dtype=float)  # none is a miss
        return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])), np.nanmean(np.diff(ends))


WORLDS = {
    "accuracy, 100 rows": World("accuracy"),
    "accuracy near 100, 30 rows": World("accuracy", rows=30, skill=3.5),
    "macro-F1, 100 rows": World(),
    "macro-F1, 20 rows": World(rows=20),
    "macro-F1, a label on 4% of 100 rows": World(shares=(0.6, 0.24, 0.12, 0.04)),
    "macro-F1, 10 labels on 50 rows": World(rows=50, shares=(0.1,) * 10, skill=2.5),
    "macro-F1, 300 rows, demonstrations dominate": World(rows=300, bias=1.2),
    "macro-F1, 1,000 rows, demonstrations dominate": World(rows=1000, bias=0.8),
    "accuracy, 1,000 rows, demonstrations dominate": World("accuracy", rows=1000, bias=1.0),
    "macro-F1, two tasks of 50 rows": World(rows=50, tasks=2),
    "macro-F1, the difference of two models, 100 rows": World(rival_skill=1.0),
    "the same, 300 rows, demonstrations dominate": World(rows=300, bias=1.2, rival_skill=1.0),
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    for name, world in WORLDS.items():
        covered, width = world.coverage(trials)
        print(f"| {name} | {covered:.1%} | {100 * width:.1f} |", flush=True)
