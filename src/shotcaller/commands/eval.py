"""`shotcaller eval`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shotcaller.atomic import write_whole
from shotcaller.console import out
from shotcaller.report.terminal import (
    points,
    print_candidates,
    print_findings,
    ruled_table,
    tasks_of,
)
from shotcaller.runs.orders import Done
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import Job
from shotcaller.scoring.records import Prediction, SplitResult
from shotcaller.store.client import without_tracebacks
from shotcaller.study.sweeps import suite_overrides, sweep
from shotcaller.wording import counted
from shotcaller.workers.launching import Launcher
from shotcaller.workers.runner import check_store


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on one split, between 0 and 1.

    Attributes:
        id: Its MLflow run.
        candidate: The name of its settings.
        split: "dev" or "test".
        mean: The mean over the split's tasks. `dev_mean` or `test_mean` is the same, and the
            other is None.
        missing_tasks: Tasks of the suite that were not there to score.
        suite_overrides: Those that a sweep varied, as in `suite.shots=4`.
    """

    id: str
    candidate: str
    split: str
    mean: float
    missing_tasks: tuple[str, ...] = field(repr=False)
    result: SplitResult = field(repr=False)
    suite_overrides: tuple[str, ...] = field(default=(), repr=False)

    @property
    def run_ids(self) -> list[str]:
        return [self.id]

    @property
    def dev_mean(self) -> float | None:
        return self.mean if self.split == "dev" else None

    @property
    def test_mean(self) -> float | None:
        return self.mean if self.split == "test" else None

    @property
    def scores(self) -> dict[str, float]:
        """Each task's score."""
        return {name: task.score for name, task in self.result.tasks.items()}

    @property
    def predictions(self) -> list[Prediction]:
        """The lines of predictions.jsonl, which `pandas.DataFrame` takes as they are."""
        return [row for task in self.result.tasks.values() for row in task.predictions]

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        return {
            "run_id": self.id,
            "candidate": self.candidate,
            "split": self.split,
            "missing_tasks": list(self.missing_tasks),
            "suite_overrides": list(self.suite_overrides),
            **self.result.summary(),
        }


@without_tracebacks()
def evaluate_jobs(
    jobs: Sequence[Job], launcher: Launcher | None = None, show: bool = False
) -> list[Evaluation]:
    """Scores each job's model. Raises `RunsFailed` at the end if any run failed."""
    check_store(jobs[0].settings)
    planner = Planner()
    plans = [planner.evaluation(job.settings) for job in jobs]

    def record(plan: Plan, job: Job, done: Done, folder: Path | None) -> Evaluation:
        scores, split = done.scores, plan.settings.eval.split
        assert scores is not None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(folder / "predictions.jsonl", "".join(scores.prediction_lines()))
        if show:
            _print_split(split, scores)
        missing, swept = plan.suite.missing, suite_overrides(job)
        return Evaluation(done.run_id, plan.name, split, scores.mean, missing, scores, swept)

    return sweep("eval", planner, plans, jobs, launcher, record, _print_runs if show else None)


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print each run's tasks as it ends, and then a table of the runs that ended well."""
    evaluate_jobs(jobs, launcher, show=True)


def _print_split(split: str, result: SplitResult) -> None:
    """Each task's scores and baselines, their mean, and any findings."""
    rows = [
        {
            "Task": name,
            "Metric": task.metric,
            "Score": points(task.score),
            "Worst": points(task.worst),
            "Chance": points(task.chance),
            "Majority": points(task.majority),
            "Mean k": f"{k:.1f}" if (k := task.summary()["mean_k"]) else "-",
        }
        for name, task in result.tasks.items()
    ]
    table = ruled_table(rows, numbers=("Score", "Worst", "Chance", "Majority", "Mean k"))
    table.add_section()
    for group, mean in result.group_means.items():
        table.add_row(group, tasks_of(group, len(result.groups[group])), points(mean))
    means = points(result.mean), points(result.worst)
    table.add_row(f"{split.title()} mean", counted(len(rows), "task"), *means, style="bold")
    out.print(table)
    if ends := result.estimate.ends:
        several = any(len(task.scores) > 1 for task in result.tasks.values())
        out.print(
            f"95% interval of the mean, over rows{' and demonstrations' if several else ''}: "
            f"{' to '.join(map(points, ends))}."
        )
    if usage := result.usage:
        bill = (
            ""
            if usage.cost is None
            else f" They cost {usage.cost:.3g}, of which {usage.spent:.3g} now."
        )
        out.print(f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out.{bill}")
    print_findings(result.findings)


def _print_runs(runs: Sequence[Evaluation]) -> None:
    of_suites = any(run.suite_overrides for run in runs)
    rows = [
        {
            "Candidate": run.candidate,
            **({"Suite": " ".join(run.suite_overrides)} if of_suites else {}),
            "Run": run.id[:8],
            "Split": run.split.title(),
            "Mean": points(run.mean),
            "Worst": points(run.result.worst),
            "Rows": f"{sum(task.resampled.rows for task in run.result.tasks.values()):,}",
            "Seconds": f"{run.result.seconds:.1f}",
        }
        for run in runs
    ]
    out.print()
    print_candidates(rows, numbers=("Mean", "Worst", "Rows", "Seconds"))
    sets = {len(task.scores) for run in runs for task in run.result.tasks.values()}
    if max(sets) > 1:
        up_to = "up to " if len(sets) > 1 else ""
        out.print(f"Each row was scored under {up_to}{max(sets)} sets of demonstrations.")
