"""How often `paired` is wrong at p = 0.05, on made-up scores whose truth is known.

    python benchmarks/selection_errors.py [--effort 1] [--only TEXT] [--sizes 2 3]

Prints a Markdown table. Each cell is the share of wrong choices, whatever the stop reason, and
the mean number of runs. Gaps are in noise deviations: the root mean square of the two candidates'.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.simulation import simulate, summarise
from shotcaller.selection.worlds import World

SIZES = (2, 3, 8, 20)


def gaussian(rng, shape):
    return rng.standard_normal(shape)


def heavy_tailed(rng, shape):
    return rng.standard_t(3, shape) / 3**0.5


def collapsing(rng, shape):
    """One run in ten falls by nine times the usual scatter, as a diverged fine-tuning does."""
    return (rng.standard_normal(shape) - 9 * ((rng.random(shape) < 0.1) - 0.1)) / 8.29**0.5


@dataclass(frozen=True)
class Scenario:
    """The best, two close rivals, and the others 1 to 3 deviations further behind."""

    name: str
    gap: float = 0.5
    noise: tuple[float, float] = (1, 1)  # of the best and of the first rival; the others have 1
    luck: float = 1  # the deviation of the split effect; a constant candidate has none
    shape: Callable = gaussian
    all_close: bool = False
    pass_or_fail: bool = False
    repeats: tuple[int, ...] = (1000, 600, 400, 300)  # for each size

    def worlds(self, count):
        noise = np.array([*self.noise, *[1] * (count - 2)], dtype=float)[:, None]
        behind = self.gap * np.sqrt((noise[0] ** 2 + noise**2) / 2)
        behind[0] = 0
        if not self.all_close:
            behind[3:, 0] += np.linspace(1, 3, max(count - 3, 0))
        # A score of 0 or 1 has a deviation of at most 1/2.
        means = np.maximum(0.625 - behind / 2, 0.02) if self.pass_or_fail else -behind

        def world(rng):
            def scores(draws):
                if self.pass_or_fail:
                    return (rng.random((count, draws)) < means).astype(float)
                luck = self.luck * (noise > 0) * rng.standard_normal(draws)
                return means + luck + noise * self.shape(rng, (count, draws))

            return World(means[:, 0], scores)

        return world


SCENARIOS = [
    Scenario("No split effect", luck=0),
    Scenario("Strong split effect (3 deviations)", luck=3),
    Scenario("The best is 3 times as noisy", noise=(3, 1)),
    Scenario("A rival is 3 times as noisy", noise=(1, 3)),
    Scenario("A rival is constant", noise=(1, 0), luck=0),
    Scenario("Heavy tails (t, 3 degrees)", shape=heavy_tailed),
    Scenario("One run in ten collapses", shape=collapsing),
    Scenario("Scores are 0 or 1", pass_or_fail=True),
    Scenario("Every rival is close", all_close=True, repeats=(1000, 600, 200, 100)),
    Scenario("Gap of 1", gap=1),
    Scenario("Gap of 0.25", gap=0.25, repeats=(250, 150, 100, 50)),
    Scenario("Gap of 0.1", gap=0.1, repeats=(100, 60, 40, 30)),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--effort", type=float, default=1, help="multiplies the repeats")
    parser.add_argument("--only", default="", help="a part of the scenario's name")
    parser.add_argument("--sizes", type=int, nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args()
    print("| Scenario |", " | ".join(f"{count} candidates" for count in arguments.sizes), "|")
    print("|---" * (len(arguments.sizes) + 1) + "|")
    for seed, scenario in enumerate(SCENARIOS):
        if arguments.only not in scenario.name:
            continue
        cells = []
        for count in arguments.sizes:
            repeats = max(2, round(scenario.repeats[SIZES.index(count)] * arguments.effort))
            trials = list(simulate(scenario.worlds(count), SelectorSettings(seed=seed), repeats))
            wrong = sum(not trial.correct for trial in trials)
            cells.append(
                f"{wrong / repeats:.1%} of {repeats}, {summarise(trials)['mean_runs']:.0f}"
            )
        print(f"| {scenario.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
