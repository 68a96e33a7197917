"""Rows a second for other methods, tasks and models, and the cost of ten times the rows."""

import resource
from dataclasses import replace

from scoring_work import (
    DISTILGPT2,
    LONG_TASKS,
    PYTHIA,
    TASKS,
    episodes_of,
    load,
    score,
    score_beside_matmul,
    useful_flops,
)


def report(label, model, episodes, **prompt):
    seconds = score(model, episodes, **prompt).seconds
    rows = sum(len(episode.rows) for episode in episodes)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(
        f"{label:34}{rows:5} rows {seconds:6.1f} s {rows / seconds:6.1f} rows/s, "
        f"peak so far {peak:.0f} MB",
        flush=True,
    )


def report_arithmetic(label, model, episodes, **prompt):
    """How near a slow method is to what the machine can multiply."""
    _, seconds, rates = score_beside_matmul(model, episodes, **prompt)
    rows = sum(len(episode.rows) for episode in episodes)
    of_mm, of_best = useful_flops(model, episodes, **prompt) / seconds / rates
    print(
        f"{label:34}{rows:5} rows {seconds:6.1f} s {rows / seconds:6.1f} rows/s, useful FLOPs "
        f"at {of_mm:.0%} of torch.mm's rate and {of_best:.0%} of the best product's",
        flush=True,
    )


def multiplied(episode, times):
    """Numbered copies of the rows, so that no two share more than a token or so."""
    rows = [
        replace(row, input=f"{copy} {row.input}")
        for copy in range(times)
        for row in episode.task.rows
    ]
    return replace(episode, task=replace(episode.task, rows=rows), rows=tuple(range(len(rows))))


def main():
    episodes, long_inputs = episodes_of(TASKS), episodes_of(LONG_TASKS)
    for name in (PYTHIA, DISTILGPT2):
        model, short = load(name), name.split("/")[1]
        if name == PYTHIA:
            # First, because a process's peak memory only ever rises.
            for times in (1, 10):
                report(
                    f"{short}, {times}x the rows", model, [multiplied(e, times) for e in episodes]
                )
        for method in ("direct", "pmi"):
            report(f"{short}, {method}", model, episodes, method=method)
        report(f"{short}, long inputs", model, long_inputs)
    report_arithmetic("distilgpt2, channel", model, episodes, method="channel")
    few_long_inputs = episodes_of(LONG_TASKS, max_rows=32)
    report_arithmetic("distilgpt2, cut_left", model, few_long_inputs, overflow="cut_left")


if __name__ == "__main__":
    main()
