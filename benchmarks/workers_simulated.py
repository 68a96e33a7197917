"""What more workers cost a live selection in runs, and save it in time.

    SHOTCALLER_TEST_DATA=FOLDER python benchmarks/workers_simulated.py [--repeats 400] [--batches]

Prints a Markdown table. The selector is `paired` at p = 0.05, and is asked again whenever a worker
is free, as in `select`. A run takes 1 on average, give or take a fifth. With --batches it is asked
only when all runs have ended.
"""

import argparse
import heapq
import os
from collections import deque
from pathlib import Path

import numpy as np

from selection_errors import Scenario
from shotcaller.selection.driver import run_selection
from shotcaller.selection.policy import Policy
from shotcaller.selection.records import Outcome
from shotcaller.selection.score_tables import read_score_file
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.worlds import comparable_scores, replayed

WORKERS = (1, 4, 16, 64)


def fiesta_worlds():
    outcomes = read_score_file(Path(os.environ["SHOTCALLER_TEST_DATA"], "reference/tdsa_f1.json"))
    names = sorted({run.candidate for run in outcomes if "200" not in run.candidate})
    return replayed(comparable_scores(names, outcomes, SelectorSettings()), shared=True)


def trial(worlds, workers, seed, in_batches):
    """A seed gives the same scores whatever the number of workers."""
    rng = np.random.default_rng(seed)
    world = worlds(rng)
    scores = world.scores(Policy.runs_per_candidate * len(world.means))
    now, queued, running = 0.0, deque(), []

    def launch(requests):
        nonlocal now
        queued.extend(requests)
        while True:
            while queued and len(running) < workers:
                heapq.heappush(running, (now + rng.gamma(25, 1 / 25), queued.popleft()))
            now, run = heapq.heappop(running)
            yield Outcome.of(run, scores[int(run.candidate), run.draw])
            if len(queued) + len(running) < (1 if in_batches else workers):
                return

    names = [str(row) for row in range(len(scores))]
    verdict = run_selection(
        names, SelectorSettings("paired", batch_size=workers, seed=seed), (), launch
    )
    return verdict.runs, now, int(verdict.best) != world.means.argmax()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--batches", action="store_true")
    given = parser.parse_args()
    repeats = given.repeats
    cases = {"FIESTA's 8 models": fiesta_worlds(), "3 close candidates": Scenario("").worlds(3)}
    print("| Scores | Workers | Runs | Extra runs | Time | Speed-up | Wrong |")
    print("|---|---|---|---|---|---|---|")
    for name, worlds in cases.items():
        means = {}
        for workers in WORKERS:
            trials = np.array(
                [trial(worlds, workers, seed, given.batches) for seed in range(repeats)]
            )
            runs, time, wrong = means[workers] = trials.mean(axis=0)
            error = trials[:, 0].std(ddof=1) / np.sqrt(repeats)
            print(
                f"| {name} | {workers} | {runs:.0f} ± {error:.0f} | {runs / means[1][0] - 1:.0%} "
                f"| {time:.1f} | {means[1][1] / time:.1f} | {wrong:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
