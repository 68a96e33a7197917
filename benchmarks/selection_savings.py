"""What the race and the screen cost on published scores, beside other methods at about that cost.

    SHOTCALLER_TEST_DATA=FOLDER python benchmarks/selection_savings.py [--effort 1] [--only TEXT]

Prints a Markdown table for each case. "Right" is within the case's tolerance of the best. Runs are
drawn from a table with replacement, and rows without. The even sweep and successive rejects get
our mean cost as their budget, which they could not know beforehand. Optuna's pruners have their
defaults and no budget, so the length of their trials is fitted to that cost, except by epoch.

The constants of the race and the screen were chosen on made-up scores, but these tables were not
entirely unseen. Several forms of the race's bound, and two ways to spend a budget, were compared on
FIESTA's scores. The stakes of the race by row were revised once after a run on MMLU-Pro, and the
screen's design knew of a simpler screen's results on DeBERTa.

The folder needs reference/tdsa_f1.json, which is results/TDSA/test_f1.json of apmoore1/fiesta
(Apache-2.0), and scores/NAME.csv.gz. Those are the scores of these GitHub repositories, reshaped
to the columns that `simulate` reads:

    mmlu_pro          TIGER-AI-Lab/MMLU-Pro             Wang et al. 2024; Apache-2.0
    pretrain_on_test  kddubey/pretrain-on-test          Dubey 2024; MIT
    nanogpt           KellerJordan/modded-nanogpt       MIT
    mind_your_format  yandex-research/mind-your-format  Voronov et al. 2024; Apache-2.0
    deberta_mnli      nicholaslourie/opda               Nicholas Lourie 2023; CC BY-SA 4.0
"""

import argparse
import os
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

import selection_baselines as baselines
from shotcaller.selection.records import Outcome
from shotcaller.selection.score_tables import read_score_file
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.simulation import screen_trial, simulate, simulate_rows, summarise
from shotcaller.selection.worlds import comparable_scores, replayed, scores_by_epoch

DATA = Path(os.environ.get("SHOTCALLER_TEST_DATA", ""))
EPOCHS = 5


@dataclass(frozen=True)
class Printer:
    """Prints one case's table. Costs are divided by `whole`, and are then shown as a share."""

    title: str
    unit: str
    whole: float | None = None

    def heading(self):
        print(f"\n{self.title}\n")
        print(f"| Method | Selections | {self.unit} | ± | Right | False claims |\n{'|---' * 6}|")
        return self

    def line(self, method, costs, right, false_claims=None):
        mean, error = np.mean(costs), np.std(costs, ddof=1) / np.sqrt(len(costs))
        cost = [f"{x / self.whole:.2%}" if self.whole else f"{x:.1f}" for x in (mean, error)]
        claims = "" if false_claims is None else f"{false_claims:.1%}"
        cells = method, str(len(costs)), *cost, f"{np.mean(right):.1%}", claims
        print("|", " | ".join(cells), "|", flush=True)
        return mean

    def trials(self, method, trials, steps_per_run=1):
        trials = list(trials)
        costs, right = [t.runs * steps_per_run for t in trials], [t.correct for t in trials]
        return self.line(method, costs, right, summarise(trials)["false_claim_rate"])


@cache
def table(name):
    return read_score_file(DATA / "scores" / f"{name}.csv.gz")


def runs_of(name, settings, keep=lambda candidate, draw: True):
    curves = {run: curve for run, curve in table(name).curves().items() if keep(*run)}
    runs = [Outcome(*run, curve[max(curve)]) for run, curve in curves.items()]
    return comparable_scores(sorted({run.candidate for run in runs}), runs, settings)


def beside(printer, stream, means, tolerance, budget, repeats):
    """The baselines, where `stream(rng, n)` gives each candidate's scores on n further steps."""
    rng = np.random.default_rng(0)

    def tried(method, steps, times):
        for _ in range(times):
            order = rng.permutation(len(means))
            choice, cost = method(stream(rng, steps)[order])
            yield cost, means.max() - means[order[choice]] <= tolerance

    for name, method in (
        ("Even sweep", baselines.even_sweep),
        ("Successive rejects", baselines.successive_rejects),
    ):
        results = tried(lambda s, m=method: m(s, budget), int(budget / 2) + 1, 10 * repeats)
        printer.line(name, *zip(*results, strict=True))
    for name, method in (("Wilcoxon", baselines.wilcoxon), ("Hyperband", baselines.hyperband)):
        # A pruner has no budget, so the length of a full trial is fitted to give this one.
        steps = 2 * budget / len(means)
        for _ in range(3):
            steps *= budget / np.mean([cost for cost, _ in tried(method, round(steps), 4)])
        results = tried(method, round(steps), repeats)
        printer.line(f"Optuna's {name} pruner", *zip(*results, strict=True))


def beside_runs(printer, worlds, tolerance, budget, repeats):
    means = worlds(np.random.default_rng(0)).means
    beside(printer, lambda rng, n: worlds(rng).scores(n), means, tolerance, budget, repeats)


def fiesta(repeats):
    runs = read_score_file(DATA / "reference" / "tdsa_f1.json")
    names = sorted({run.candidate for run in runs if "200" not in run.candidate})
    worlds = replayed(comparable_scores(names, runs, SelectorSettings()), shared=True)
    printer = Printer("FIESTA's 8 models, tolerance 0.01.", "Runs").heading()
    race = simulate(worlds, SelectorSettings(tolerance=0.01), 40 * repeats)
    beside_runs(printer, worlds, 0.01, printer.trials("`race`", race), repeats)


def without_tolerance(repeats):
    runs = read_score_file(DATA / "reference" / "tdsa_f1.json")
    twelve = sorted({run.candidate for run in runs})
    for names in ([name for name in twelve if "200" not in name], twelve):
        worlds = replayed(comparable_scores(names, runs, SelectorSettings()), shared=True)
        printer = Printer(f"FIESTA's {len(names)} models, no tolerance.", "Runs").heading()
        printer.trials("`race`", simulate(worlds, SelectorSettings(), 10 * repeats))
        at_budget = simulate(worlds, SelectorSettings(budget=48), 40 * repeats)
        printer.trials("`race`, with only a budget of 48", at_budget)


def real_ties(repeats):
    """Each table's best two recipes are nearly equal."""
    for name, tolerance in product(("pretrain_on_test", "setfit"), (0.0, 0.005)):
        worlds = replayed(runs_of(name, SelectorSettings()), shared=True)
        printer = Printer(f"{name}, tolerance {tolerance:g}.", "Runs").heading()
        for method, times in (("race", 10 * repeats), ("paired", 2 * repeats)):
            settings = SelectorSettings(method, tolerance=tolerance)
            printer.trials(f"`{method}`", simulate(worlds, settings, times))


def mmlu_pro(repeats):
    everyone, tasks = table("mmlu_pro").by_row(table("mmlu_pro").names)
    everyone, rows = everyone[np.argsort(-everyone.mean(axis=1))], len(tasks)
    for without, tolerance in ((0, 0.0), (3, 0.01)):
        scores, settings = everyone[without:], SelectorSettings("race", tolerance=tolerance)
        title = f"mmlu_pro without its best {without}, tolerance {tolerance:g}."
        printer = Printer(title, "Cells", scores.size).heading()
        budget = printer.trials("`race`", simulate_rows(scores, None, settings, 4 * repeats), rows)

        def stream(rng, steps, scores=scores):
            return scores[:, rng.permutation(rows)[:steps]]

        beside(printer, stream, scores.mean(axis=1), tolerance, budget, repeats)
        printer.trials("`race`, tasks equal", simulate_rows(scores, tasks, settings, repeats), rows)


def screen_by_run(repeats):
    def is_k2(candidate, draw):
        return "/k2/" in candidate and draw < 30

    for name, tolerance, maximize, keep in (
        ("nanogpt", 0.0005, False, lambda *run: True),
        ("mind_your_format", 0.01, True, is_k2),
    ):
        settings = SelectorSettings("paired", tolerance=tolerance, maximize=maximize)
        worlds = replayed(runs_of(name, settings, keep), shared=name != "nanogpt")
        title = f"{name}, tolerance {tolerance:g}."
        printer = Printer(title, "Runs").heading()
        printer.trials("`paired`", simulate(worlds, settings, 4 * repeats))
        screened = simulate(worlds, replace(settings, screen=True), 20 * repeats)
        beside_runs(printer, worlds, tolerance, printer.trials("Screened", screened), repeats)


def screen_by_epoch(repeats):
    """One run of each of 27 candidates, where the aim is the best of those runs."""
    for name, maximize in (("deberta_mnli", True), ("nanogpt", False)):
        settings, data = SelectorSettings(maximize=maximize), table(name)
        curves = scores_by_epoch(data.names, data.curves(), EPOCHS, settings, best_so_far=False)
        everyone, rng = replayed(curves, shared=False), np.random.default_rng(0)
        fields = [rng.choice(everyone(rng).scores(1), 27, False) for _ in range(10 * repeats)]
        printer = Printer(f"{name} by epoch, within 0.002.", "Epochs", 27 * EPOCHS)
        trials = [screen_trial(replayed(field, shared=True)(rng), settings) for field in fields]
        costs, right = [t.runs * EPOCHS for t in trials], [t.shortfall <= 0.002 for t in trials]
        budget = printer.heading().line("Screened", costs, right)
        for method, choose in (
            ("Even sweep", lambda s, b=budget: baselines.even_sweep(s, b, False)),
            ("Successive rejects", lambda s, b=budget: baselines.successive_rejects(s, b, False)),
            ("Optuna's Wilcoxon pruner", lambda s: baselines.wilcoxon(s, False)),
            ("Optuna's Hyperband pruner", lambda s: baselines.hyperband(s, False)),
        ):
            tried = [field[:, 0] for field in fields[: repeats if "Optuna" in method else None]]
            choices, costs = zip(*map(choose, tried), strict=True)
            gaps = [s[:, -1].max() - s[row, -1] for s, row in zip(tried, choices, strict=True)]
            printer.line(method, costs, np.array(gaps) <= 0.002)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--effort", type=float, default=1, help="multiplies the repeats")
    parser.add_argument("--only", default="", help="a part of the name of a case's function")
    arguments = parser.parse_args()
    if not (DATA / "scores").is_dir():
        parser.exit(message="Not run: set SHOTCALLER_TEST_DATA to the folder of the real scores.\n")
    for case in (fiesta, without_tolerance, mmlu_pro, screen_by_run, screen_by_epoch, real_ties):
        if arguments.only in case.__name__:
            case(max(round(50 * arguments.effort), 2))


if __name__ == "__main__":
    main()
