"""How often a method errs at p = 0.05, on made-up scores whose truth is known.

    python benchmarks/selection_errors.py [--method race] [--effort 1] [--only TEXT] [--sizes 2 3]

Prints a Markdown table. For `race`, a cell is the share of selections that end with a false claim.
Where a rare outcome decides, it is followed by the share that is false as the verdict words it:
the winner's draws held such an outcome, or those are commoner than the rate that it names.
For `paired`, a cell is the share of wrong choices, whatever the stop reason. Gaps are in noise
deviations: the root mean square of the two candidates'. Noise is the part of a score that pairing
cannot cancel.

Unless a scenario says otherwise, two rivals trail the best by half a deviation, the others by 1 to
3 more, and the split effect is as large as the noise. A gap of exactly the tolerance counts as a
false claim, and a selection that reaches the run limit makes none. A cell above 5% is bold. Near
5%, its sampling error is 0.5 points for 2,000 selections, 1.1 for 400 and 2.2 for 100.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shotcaller.selection.contrast import effects_on_mean
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, ScoredRows
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.simulation import simulate, simulate_rows, summarise
from shotcaller.selection.worlds import World

SIZES = (2, 3, 8, 20)
RACE_REPEATS = (2000, 1000, 400, 100)  # for each size; a fifth of that by row
NEARLY_0 = 1e-6


def gaussian(rng, shape):
    return rng.standard_normal(shape)


def heavy_tailed(rng, shape):
    return rng.standard_t(3, shape) / 3**0.5


def skewed(rng, shape):
    """A ceiling, and an exponential tail below it."""
    return 1 - rng.standard_exponential(shape)


def collapsing(rng, shape):
    """One run in ten falls by nine times the usual scatter, as a diverged fine-tuning does."""
    return (rng.standard_normal(shape) - 9 * ((rng.random(shape) < 0.1) - 0.1)) / 8.29**0.5


@dataclass(frozen=True)
class Scenario:
    """The best, two close rivals, and the others 1 to 3 deviations further behind."""

    name: str
    gap: float = 0.5
    tolerance: float = 0.0
    noise: tuple[float, float] = (1, 1)  # of the best and of the first rival; the others have 1
    luck: float = 1  # the deviation of the split effect; a constant candidate has none
    shape: Callable = gaussian
    shape_of_best: Callable | None = None  # if it differs
    all_close: bool = False
    pass_or_fail: bool = False
    workers: int = 1
    paired_repeats: tuple[int, ...] = (1000, 600, 400, 300)

    def trials(self, count, method, seed, repeats):
        settings = SelectorSettings(
            method, tolerance=self.tolerance, seed=seed, batch_size=self.workers
        )
        return simulate(self.worlds(count), settings, repeats)

    def worlds(self, count, scatters=None):
        """The list `scatters` gets the noise of each block of draws."""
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
                scatter = self.shape(rng, (count, draws))
                if self.shape_of_best:
                    scatter[0] = self.shape_of_best(rng, draws)
                if scatters is not None:
                    scatters.append(scatter)
                return means + luck + noise * scatter

            return World(means[:, 0], scores)

        return world


@dataclass(frozen=True)
class RowScenario:
    """1,000 rows sorted by score. Every rival trails the best by just the tolerance of 0.02."""

    name: str
    best: np.ndarray
    rival: np.ndarray

    def trials(self, count, method, seed, repeats):
        rivals = [np.roll(self.rival, 50 * place) for place in range(1, count)]
        settings = SelectorSettings(method, tolerance=0.02, seed=seed)
        return simulate_rows(np.array([self.best, *rivals]), None, settings, max(repeats // 5, 2))


class RareOutcomes:
    """Candidate 0 is the best. `draws` gives the scores, and where the rare outcome came."""

    def rates(self, count, seed, repeats):
        """Of false claims, and of those that are false as they are worded."""
        false = np.zeros(2)
        for repeat in range(repeats):
            scores, is_rare, rows = self.draws(np.random.default_rng([seed, repeat]), count)

            def launch(requests, scores=scores, rows=rows):
                for request in requests:
                    place = int(request.candidate), request.draw
                    yield replace(Outcome.of(request, scores[place]), rows=rows(*place))

            settings = SelectorSettings(tolerance=self.tolerance, seed=repeat)
            verdict = run_selection(list(map(str, range(count))), settings, (), launch)
            if verdict.guaranteed and verdict.best != "0":
                was_seen = is_rare[int(verdict.best), : verdict.leaders_draws].any()
                false += 1, was_seen or self.rate >= verdict.rarest_seen
        return false / repeats


@dataclass(frozen=True)
class Collapses(RareOutcomes):
    """A scenario in which only the rivals collapse."""

    scenario: Scenario
    rate = 0.1
    name = property(lambda self: self.scenario.name)
    tolerance = property(lambda self: self.scenario.tolerance)

    def draws(self, rng, count):
        scatters = []
        scores = self.scenario.worlds(count, scatters)(rng).scores(30 * count)
        return scores, scatters[0] < -1.25, lambda *_: None


@dataclass(frozen=True)
class RareRows(RareOutcomes):
    """Slices of 16 new rows. All agree, but the best alone is right on a share `tolerance`."""

    name: str
    tolerance: float
    accuracy: float  # on the other rows
    rows_are_known: bool = True
    rate = property(lambda self: 1 - (1 - self.tolerance) ** 16)

    def draws(self, rng, count):
        best_alone, everyone = rng.random((2, 30 * count, 16))
        best_alone = best_alone < self.tolerance * (1 + NEARLY_0)
        right = np.array([(everyone < self.accuracy) & ~best_alone] * count)
        right[0] |= best_alone

        def rows(candidate, draw):
            groups = [f"{draw} {row}" for row in range(16)]
            return ScoredRows(effects_on_mean(groups, right[candidate, draw].tolist()), 16)

        is_rare = np.tile(best_alone.any(axis=1), (count, 1))
        return right.mean(axis=2), is_rare, rows if self.rows_are_known else lambda *_: None


SCENARIOS = [
    Scenario("No split effect", luck=0),
    Scenario("Strong split effect (3 deviations)", luck=3),
    Scenario("The best is 3 times as noisy", noise=(3, 1)),
    Scenario("A rival is 3 times as noisy", noise=(1, 3)),
    Scenario("A rival is constant", noise=(1, 0), luck=0),
    Scenario("Heavy tails (t, 3 degrees)", shape=heavy_tailed),
    Scenario("One run in ten collapses", shape=collapsing),
    Scenario("Scores are 0 or 1", pass_or_fail=True),
    Scenario("Every rival is close", all_close=True, paired_repeats=(1000, 600, 200, 100)),
    Scenario("Gap of 1", gap=1),
    Scenario("Gap of 0.25", gap=0.25, paired_repeats=(250, 150, 100, 50)),
    Scenario("Gap of 0.1", gap=0.1, paired_repeats=(100, 60, 40, 30)),
]
ROWS = np.arange(1000)
FOR_THE_RACE = [
    Scenario("Gap of nearly 0", gap=NEARLY_0),
    Scenario("Gap and tolerance of 0.25", gap=0.25, tolerance=0.25),
    Scenario("Gap and tolerance of 1, every rival", gap=1, tolerance=1, all_close=True),
    Scenario("Gap and tolerance of 1, eight workers", gap=1, tolerance=1, workers=8),
    Scenario("All skewed, gap of nearly 0", gap=NEARLY_0, shape=skewed),
    Scenario("All collapse, gap and tolerance of 0.5", tolerance=0.5, shape=collapsing),
    Scenario("Only rivals skewed, gap of 0.1", gap=0.1, shape=skewed, shape_of_best=gaussian),
    Scenario(
        "Only rivals skewed, gap of nearly 0", gap=NEARLY_0, shape=skewed, shape_of_best=gaussian
    ),
    Collapses(
        Scenario(
            "Only rivals collapse, gap and tolerance of 0.5",
            tolerance=0.5,
            shape=collapsing,
            shape_of_best=gaussian,
        )
    ),
    RowScenario("By row: right or wrong", 1.0 * (ROWS < 520), 1.0 * (ROWS < 500)),
    RowScenario("By row: only rivals collapse", np.full(1000, 0.97), 1.0 * (ROWS < 950)),
    Collapses(
        Scenario("A constant best, rivals collapse, gap of 0.1", 0.1, 0, (0, 1), 0, collapsing)
    ),
    RareRows("Rare differences, gap and tolerance of 0.01", 0.01, 0.7),
    RareRows("Rare differences, gap and tolerance of 0.002, else all wrong", 0.002, 0),
    RareRows("The first of those, with the rows unknown", 0.01, 0.7, rows_are_known=False),
    RareRows("The second, with the rows unknown", 0.002, 0, rows_are_known=False),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--method", choices=("race", "paired"), default="race")
    parser.add_argument("--effort", type=float, default=1, help="multiplies the repeats")
    parser.add_argument("--only", default="", help="a part of the scenario's name")
    parser.add_argument("--sizes", type=int, nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args()
    is_race = arguments.method == "race"
    print("| Scenario |", " | ".join(f"{count} candidates" for count in arguments.sizes), "|")
    print("|---" * (len(arguments.sizes) + 1) + "|")
    for seed, scenario in enumerate(SCENARIOS + FOR_THE_RACE if is_race else SCENARIOS):
        if arguments.only not in scenario.name:
            continue
        cells = []
        for count in arguments.sizes:
            repeats = (RACE_REPEATS if is_race else scenario.paired_repeats)[SIZES.index(count)]
            repeats = max(2, round(repeats * arguments.effort))
            if isinstance(scenario, RareOutcomes):
                rates = scenario.rates(count, seed, repeats)
            else:
                figures = summarise(list(scenario.trials(count, arguments.method, seed, repeats)))
                rates = [figures["false_claim_rate"] if is_race else 1 - figures["correct_rate"]]
            cells.append(
                ", ".join(f"**{r:.1%}**" if r > 0.05 + 1e-9 else f"{r:.1%}" for r in rates)
            )
        print(f"| {scenario.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
