"""What scoring a split produced, from single rows up to its mean."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Literal

from shotcaller.data.findings import Finding
from shotcaller.data.records import Metric
from shotcaller.scoring.intervals import Estimate, Resampled, over_rows_and_demos
from shotcaller.scoring.metrics import is_built_in

_OPTIONAL = ("usage", "reply", "miss", "offered")  # fields that are stored only where they are used


@dataclass(frozen=True)
class RowSource:
    """A row's file, and its line there, counted from 1. Where there are no lines, its row."""

    file: str
    line: int


@dataclass(frozen=True)
class Usage:
    """What a server counted for some answers. Money is in the prices' currency, or else None.

    Attributes:
        cost: Of all the answers, whether they came from the server or from the cache.
        spent: Of those that the server was asked for this time, and of probing it.
        requests: How many answers the server was asked for this time.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    spent: float | None = None
    requests: int = 0

    @staticmethod
    def total(parts: Iterable["Usage | None"]) -> "Usage | None":
        """Their sum, or None if no server had a part in them."""
        columns = zip(*(vars(part).values() for part in parts if part), strict=True)
        sums: list[Any] = [None if None in column else sum(column) for column in columns]
        return Usage(*sums) if sums else None


# Why a served model's reply gave no answer. Such a row counts as wrong.
Miss = Literal["unmatched", "empty", "cut_off", "refused"]


@dataclass(frozen=True)
class Prediction:
    """One row in one episode. With `answers`, a file of these can be scored again."""

    task: str
    demo_seed: int
    row: int
    prediction: str
    losses: tuple[float | None, ...] = ()  # a language model's, by option; None if not finite
    answers: tuple[str, ...] = ()
    k: int = 0  # the demonstrations that it had
    cut_input: int = 0
    cut_left: int = 0
    # Tallying fills in the rest from the task.
    input: str | None = None  # before any template
    options: tuple[str, ...] = ()
    correct: bool | None = None
    source: RowSource | None = None
    probabilities: tuple[float, ...] = ()  # by option, from a learner that has them
    unit: str | None = None  # equal for near copies and the rows of a group, which count as one
    # Of a served model.
    usage: Usage | None = None
    reply: str | None = None  # as it was written, less its thoughts
    miss: Miss | None = None
    offered: tuple[str, ...] | None = None  # the options that `prompt.narrow` left, if not all


@dataclass(frozen=True)
class TaskResult:
    """One task's scores. A baseline is None where the metric is undefined for it."""

    metric: Metric
    scores: Mapping[int, float]  # by demonstration seed
    chance: float | None
    majority: float | None
    predictions: Sequence[Prediction]
    findings: Sequence[Finding] = ()
    without_block: Sequence[float] = ()  # see `Resampled`; only in a split of a few tasks
    answer_pattern: str | None = None  # without it, the predictions cannot be scored again
    labels_left_out: Sequence[str] = ()  # by macro-F1, since no scored row has them

    @property
    def score(self) -> float:
        return fmean(self.scores.values())

    @property
    def worst(self) -> float:
        return min(self.scores.values())

    @property
    def resampled(self) -> Resampled:
        scores, rows = list(self.scores.values()), len(self.predictions) // len(self.scores)
        return Resampled(scores, self.without_block, rows, is_built_in(self.metric))

    def summary(self) -> dict[str, Any]:
        """What result.json and scores/<episode>.json hold for the task."""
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
            "interval": _ends(over_rows_and_demos([self.resampled])),
            "without_block": list(self.without_block),
            **({"answer_pattern": self.answer_pattern} if self.answer_pattern else {}),
            **({"labels_left_out": list(self.labels_left_out)} if self.labels_left_out else {}),
        }


def resampled_from(summary: Mapping[str, Any]) -> Resampled | None:
    """From a task's stored summary, if that has what an interval over rows takes."""
    if not summary.get("without_block"):
        return None
    scores = [score for _, score in sorted(summary["by_demo_seed"].items())]
    rows = summary["rows"] // len(scores)
    return Resampled(scores, summary["without_block"], rows, is_built_in(summary["metric"]))


@dataclass(frozen=True)
class SplitResult:
    """The scores of the Dev or the Test tasks, by name."""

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
    def estimate(self) -> Estimate:
        """The mean, with an interval over rows and demonstrations if the tasks are few."""
        return over_rows_and_demos([task.resampled for task in self.tasks.values()])

    @property
    def findings(self) -> list[Finding]:
        return [finding for task in self.tasks.values() for finding in task.findings]

    @property
    def predictions(self) -> list[Prediction]:
        return [row for task in self.tasks.values() for row in task.predictions]

    @property
    def usage(self) -> Usage | None:
        """The tokens and the money of all its predictions. It is None for a local model."""
        return Usage.total(row.usage for row in self.predictions)

    @property
    def cost(self) -> float | None:
        """What its predictions cost at the given prices, cached or not."""
        return usage.cost if (usage := self.usage) else None

    @property
    def spent(self) -> float | None:
        """What was paid for them this time."""
        return usage.spent if (usage := self.usage) else None

    @property
    def cost_per_1000_rows(self) -> float | None:
        return None if (cost := self.cost) is None else 1000 * cost / len(self.predictions)

    @property
    def misses(self) -> dict[str, int]:
        """How many replies of a served model gave no answer, by cause."""
        return dict(Counter(row.miss for row in self.predictions if row.miss))

    @property
    def group_means(self) -> dict[str, float]:
        return {
            group: fmean(self.tasks[name].score for name in names)
            for group, names in self.groups.items()
            if names
        }

    def summary(self) -> dict[str, Any]:
        """What result.json and scores/<episode>.json hold."""
        return {
            "mean": self.mean,
            "interval": _ends(self.estimate),
            "worst": self.worst,
            "settings": {
                group: {"mean": mean, "tasks": len(self.groups[group])}
                for group, mean in self.group_means.items()
            },
            "rows": len(self.predictions),
            "scoring_seconds": self.seconds,
            **({"usage": asdict(usage), "misses": self.misses} if (usage := self.usage) else {}),
            "findings": list(map(asdict, self.findings)),
            "tasks": {name: task.summary() for name, task in self.tasks.items()},
        }

    def prediction_lines(self) -> Iterator[str]:
        for prediction in self.predictions:
            fields = {
                k: v for k, v in vars(prediction).items() if v is not None or k not in _OPTIONAL
            }
            yield json.dumps(fields, default=vars, allow_nan=False) + "\n"


def _ends(estimate: Estimate) -> list[float] | None:
    return list(estimate.ends) if estimate.ends else None
