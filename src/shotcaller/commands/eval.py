"""`shotcaller eval`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shotcaller.atomic import write_whole
from shotcaller.report.terminal import print_evaluations, print_split
from shotcaller.runs.orders import Done
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import Job
from shotcaller.scoring.records import Prediction, SplitResult
from shotcaller.store.client import without_tracebacks
from shotcaller.study.sweeps import RunsFailed, sweep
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
    """

    id: str
    candidate: str
    split: str
    mean: float
    missing_tasks: tuple[str, ...] = field(repr=False)
    result: SplitResult = field(repr=False)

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
            **self.result.summary(),
        }


@without_tracebacks()
def evaluate_jobs(
    jobs: Sequence[Job],
    launcher: Launcher | None = None,
    on_evaluation: Callable[[Evaluation], object] = lambda evaluation: None,
) -> list[Evaluation]:
    """Scores each job's model. Raises `RunsFailed` at the end if any run failed."""
    check_store(jobs[0].settings)
    planner = Planner()
    plans = [planner.evaluation(job.settings) for job in jobs]

    def record(plan: Plan, done: Done, out: Path | None) -> Evaluation:
        scores, split = done.scores, plan.settings.eval.split
        assert scores is not None
        if out:
            out.mkdir(parents=True, exist_ok=True)
            write_whole(out / "predictions.jsonl", "".join(scores.prediction_lines()))
        evaluation = Evaluation(
            done.run_id, plan.name, split, scores.mean, plan.suite.missing, scores
        )
        on_evaluation(evaluation)
        return evaluation

    return sweep("eval", planner, plans, jobs, launcher, record)


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print each run's tasks as it ends, and then a table of the runs that ended well."""
    runs = []
    try:
        runs = evaluate_jobs(jobs, launcher, lambda run: print_split(run.split, run.result))
    except RunsFailed as error:
        runs = error.runs
        raise
    finally:
        if runs:
            print_evaluations([run.to_json() for run in runs])
