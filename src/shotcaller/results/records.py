"""What scoring a split produced, from single rows up to its mean."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from shotcaller.tasks.records import Metric


@dataclass(frozen=True)
class Prediction:
    """One row in one episode. With `answers`, a file of these can be scored again."""

    task: str
    demo_seed: int
    row: int
    prediction: str
    losses: tuple[float | None, ...]  # one for each option; None where it was not finite
    answers: tuple[str, ...]
    k: int
    cut_input: int
    cut_left: int


@dataclass(frozen=True)
class TaskResult:
    metric: Metric
    scores: Mapping[int, float]  # by demonstration seed
    chance: float
    majority: float
    predictions: Sequence[Prediction]

    @property
    def score(self) -> float:
        return fmean(self.scores.values())

    @property
    def worst(self) -> float:
        return min(self.scores.values())

    def summary(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "score": self.score,
            "worst": self.worst,
            "by_demo_seed": {str(seed): score for seed, score in self.scores.items()},
            "chance": self.chance,
            "majority": self.majority,
            "rows": len(self.predictions),
            "mean_k": fmean(prediction.k for prediction in self.predictions),
            "rows_cut": sum(bool(row.cut_input or row.cut_left) for row in self.predictions),
        }


@dataclass(frozen=True)
class SplitResult:
    tasks: Mapping[str, TaskResult]
    seconds: float
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the tasks of each setting

    @property
    def mean(self) -> float:
        return fmean(task.score for task in self.tasks.values())

    @property
    def worst(self) -> float:
        """The mean over tasks of each task's worst demonstration seed."""
        return fmean(task.worst for task in self.tasks.values())

    @property
    def group_means(self) -> dict[str, float]:
        return {
            group: fmean(self.tasks[name].score for name in names)
            for group, names in self.groups.items()
            if names
        }

    def summary(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "worst": self.worst,
            "settings": {
                group: {"mean": mean, "tasks": len(self.groups[group])}
                for group, mean in self.group_means.items()
            },
            "rows": sum(len(task.predictions) for task in self.tasks.values()),
            "scoring_seconds": self.seconds,
            "tasks": {name: task.summary() for name, task in self.tasks.items()},
        }

    def prediction_lines(self) -> Iterator[str]:
        for task in self.tasks.values():
            for prediction in task.predictions:
                yield json.dumps(asdict(prediction), allow_nan=False) + "\n"
