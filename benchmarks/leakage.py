"""How the CPU time of the leakage check grows with ten times the rows.

python benchmarks/leakage.py [ROWS]
"""

import sys
import time

from shotcaller.data.leakage import LeakScreen
from shotcaller.data.records import EvalTask, Example, TrainTask


def one_large_task(side, count):
    labels = ("yes", "no")
    text = side + " review number {} of a kettle that boils rather fast"
    return {side: [Example(text.format(n), labels[n % 2], labels) for n in range(count)]}


def many_tasks_that_share_inputs(side, count):
    names = (f"{side} {number}" for number in range(count // 50))
    return {name: [Example(f"row {n}", name) for n in range(50)] for name in names}


def seconds(make, count):
    dev, test = (
        [EvalTask(name, "free-form", "exact_match", rows, ()) for name, rows in tasks.items()]
        for tasks in (make("dev", count), make("test", count))
    )
    training = [TrainTask(name, rows) for name, rows in make("train", count).items()]
    started = time.process_time()
    screen = LeakScreen(dev, test, drop=False)
    for task in training:
        screen.clean_rows(task)
    list(screen.warnings([]))
    return time.process_time() - started


if __name__ == "__main__":
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    for make in (one_large_task, many_tasks_that_share_inputs):
        small, large = (min(seconds(make, count) for _ in range(3)) for count in (rows, 10 * rows))
        print(f"{make.__name__}: {small:.2f} s, then {large:.2f} s: {large / small:.1f} times")
