"""The time to a race's verdict with more workers, and what limits it.

    python benchmarks/workers_simulated.py [--repeats 10] [--command-ms RUN SLICE]

First it measures what a run and a slice cost the command itself, since no worker can share that:
the command's own processor time in real selections of the tests' fake learner on two joblib
workers, a long one less a short one.

Then the real race runs, with its default settings, against a simulated clock. A file has 600 rows
in 6 folds, and a candidate's answer to a row depends on its skill, the row's difficulty and the
draw. A run takes a minute, give or take a fifth, and a slice its share of that by rows. As in
`select`, the race is asked again whenever a worker is free, and after each batch of slices. A
file gives the same scores to any number of workers, so their verdicts can be compared.
"""

import argparse
import heapq
import json
import os
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

from shotcaller.commands.main import main as shotcaller
from shotcaller.selection.contrast import effects_on_mean
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, PartialWork, ScoredRows
from shotcaller.selection.settings import SelectorSettings

ROOT = Path(__file__).resolve().parents[1]
WORKERS = (1, 4, 16, 64, 1000)
ROWS, FOLDS, SLICES_PER_RUN, RUN_SECONDS = 600, 6, 6, 60
NINE = (0.85, 0.82, 0.81, 0.79, 0.77, 0.75, 0.7, 0.65, 0.55)
# Each field's accuracies, and which of its candidates have slices.
FIELDS = {
    "9 fitted": (NINE, ()),
    "5 fitted, 4 with slices": (NINE, (1, 3, 5, 7)),
    "50 fitted": ((0.85, *np.linspace(0.82, 0.55, 49)), ()),
}


def command_seconds(epochs, budgets):
    """For each further run or, with no epochs, slice."""
    sys.path.append(str(ROOT))
    words = ["select", str(ROOT / "examples/reviews/reviews.csv"), "plugins=[tests.fake_learner]"]
    words += ["model=fake", "model.arguments.skill=0.7,0.7001,0.7002,0.7003", "model.device=cpu"]
    words += [f"trainer.max_epochs={epochs}", "eval.score_test=false", "selector.p_value=0.05"]
    words += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "selector.min_runs=100"]
    words += ["selector.tolerance=0", "out=out"]
    spent = []
    for budget in (budgets[0], *budgets):  # the first pays for the imports
        with tempfile.TemporaryDirectory() as folder, chdir(folder), StringIO() as said:
            start = time.process_time()
            with redirect_stdout(said), redirect_stderr(said):
                code = shotcaller([*words, f"selector.budget={budget}"])
            assert code == 0, said.getvalue()
            result = json.loads(Path("out/result.json").read_text())
            pieces = result["runs_launched" if epochs else "slices_scored"]
            spent.append((time.process_time() - start, pieces))
    seconds, pieces = np.subtract(spent[2], spent[1])
    return seconds / pieces


def outcome(request, accuracies, seed):
    candidate, parts = int(request.candidate), FOLDS * (SLICES_PER_RUN if request.is_slice else 1)
    repeat, part = divmod(request.draw, parts)
    rows = np.array_split(np.random.default_rng([seed, parts, repeat]).permutation(ROWS), parts)
    # A row's difficulty is mostly the same for all, partly the candidate's, and partly the draw's.
    keys = [seed], [seed, 1, candidate], [seed, 2, candidate, parts, request.draw]
    (common, _), (own, own_coin), (luck, luck_coin) = (
        np.random.default_rng(key).random((2, ROWS)) for key in keys
    )
    difficulty = np.where(luck_coin < 0.05, luck, np.where(own_coin < 0.2, own, common))
    right = (difficulty < accuracies[candidate])[rows[part]]
    effects = effects_on_mean(list(map(str, rows[part])), right.tolist())
    behind = ScoredRows(effects, len(right), is_share=True)
    return replace(Outcome.of(request, right.mean()), rows=behind)


def trial(accuracies, sliced, workers, seed, command_costs):
    """The verdict, its time, the work in runs, and the time for which the command was busy."""
    rng, free_at, running = np.random.default_rng(seed), [0.0] * workers, []
    now = work = 0.0

    def launch(requests):
        nonlocal now, work
        slices = []
        for request in requests:
            share = 1 / SLICES_PER_RUN if request.is_slice else 1
            now, work = now + command_costs[request.is_slice], work + share
            end = max(now, free_at[0]) + share * RUN_SECONDS * rng.gamma(25, 1 / 25)
            heapq.heapreplace(free_at, end)
            heapq.heappush(slices if request.is_slice else running, (end, str(request), request))
        waits_for_runs = len(slices) < len(requests) or not slices
        while waits_for_runs:
            end, _, request = heapq.heappop(running)
            now = max(now, end)
            yield outcome(request, accuracies, seed)
            waits_for_runs = running and (len(running) >= workers or running[0][0] <= now)
        for end, _, request in slices:
            now = max(now, end)
            yield outcome(request, accuracies, seed)

    names = [str(place) for place in range(len(accuracies))]
    allowed = PartialWork(frozenset(map(str, sliced)), SLICES_PER_RUN)
    settings = SelectorSettings(batch_size=workers, seed=seed).on_own_scores()
    verdict = run_selection(names, settings, (), launch, allowed)
    busy = sum(command_costs[one.is_slice] for one in verdict.outcomes)
    return (verdict.best, verdict.stop_reason, verdict.gap_bound), now, work, busy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--command-ms", type=float, nargs=2, help="in place of measuring them")
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if given.command_ms:
        costs = [ms / 1000 for ms in given.command_ms]
    else:
        costs = [command_seconds(1, (4, 24)), command_seconds(0, (4, 24))]
    print(
        f"The command spends {1000 * costs[0]:.0f} ms on a run, {1000 * costs[1]:.0f} on a slice."
    )
    print("| Field | Workers | Minutes | Speed-up | Runs | Workers busy | Command busy | Same |")
    print("|---|---|---|---|---|---|---|---|")
    for name, field in FIELDS.items():
        for workers in WORKERS:
            trials = [trial(*field, workers, seed, costs) for seed in range(given.repeats)]
            verdicts = [verdict for verdict, *_ in trials]
            seconds, work, busy = np.mean([figures for _, *figures in trials], axis=0)
            if workers == 1:
                alone, seconds_alone = verdicts, seconds
            same = sum(one == other for one, other in zip(verdicts, alone, strict=True))
            print(
                f"| {name} | {workers:,} | {seconds / 60:.1f} | {seconds_alone / seconds:.1f} "
                f"| {work:.0f} | {work * RUN_SECONDS / seconds / workers:.0%} "
                f"| {busy / seconds:.0%} | {same} of {given.repeats} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
