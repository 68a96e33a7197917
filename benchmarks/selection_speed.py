"""How long one decision takes, with 10 logged runs of each candidate.

    python benchmarks/selection_speed.py

"Go on" is a close race, which ends in a request. "Stop" has a clear winner, and includes the
beliefs of all candidates for the verdict. Times are medians of CPU time. The last line is a race
of 12 close candidates, which is asked after each of its rounds.
"""

import time

import numpy as np

from shotcaller.selection.policies import BUILT_IN
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import Selection


def milliseconds(method, count, lead):
    goal = {"tolerance": 0.5} if method == "kn" else {}
    if not BUILT_IN[method].is_open_ended:
        goal = {"budget": (10 if lead else 200) * count}
    times = []
    for seed in range(3 if count > 12 else 9):
        scores = np.random.default_rng(seed).normal(size=(count, 10))
        scores[0] += lead
        logged = [Outcome(str(row), draw, score) for (row, draw), score in np.ndenumerate(scores)]
        names = [str(row) for row in range(count)]
        selection = Selection(names, SelectorSettings(method, **goal), logged)
        start = time.process_time()
        selection.ask()
        times.append(time.process_time() - start)
    return 1000 * np.median(times)


def long_race():
    rng, times = np.random.default_rng(0), []
    selection = Selection([str(row) for row in range(12)], SelectorSettings("race", tolerance=0.25))
    while True:
        start = time.process_time()
        step = selection.ask()
        times.append(1000 * (time.process_time() - start))
        if not isinstance(step, list):
            *decisions, last = times
            return f"{len(decisions)} rounds: at most {max(decisions):.1f} ms, then {last:.0f} ms."
        for request in step:
            selection.tell(Outcome.of(request, rng.normal() - 0.2 * int(request.candidate)))


if __name__ == "__main__":
    print("| Method | 12, go on | 12, stop | 200, go on | 200, stop |\n|---|---|---|---|---|")
    for method in BUILT_IN:
        cells = (milliseconds(method, count, lead) for count in (12, 200) for lead in (0, 20))
        print(f"| `{method}` |", " | ".join(f"{cell:.1f} ms" for cell in cells), "|")
    print(f"\nA race of {long_race()}")
