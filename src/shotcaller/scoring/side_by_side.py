"""What comes of setting two models' predictions side by side, or of looking at one model's.

Every tuple of scores, predictions or counts has one entry for each model, in their order.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from shotcaller.scoring.intervals import Estimate
from shotcaller.scoring.records import RowSource

# Whose luck an interval covers.
Spread = Literal["rows", "rows and demonstrations", "tasks", "draws", "seeds", "slices"]


@dataclass(frozen=True)
class Contrast:
    """Mean scores. `estimate` is the first minus the second or, of one model, its own score."""

    scores: tuple[float, ...]
    estimate: Estimate
    over: Spread


@dataclass(frozen=True)
class TaskContrast:
    """One task. Counts are of predictions: a row has one for each draw or set of demonstrations."""

    name: str
    metric: str
    contrast: Contrast
    predictions: int
    wrong: tuple[int, ...]
    only_right: tuple[int, ...]  # where the other model is wrong
    disagreements: int


@dataclass(frozen=True)
class NotedRow:
    """A row on which two models disagree, or that one gets wrong, `times` out of `of`."""

    task: str
    row: int
    input: str | None  # the first release kept none
    source: RowSource | None
    answers: tuple[str, ...]
    predictions: tuple[str, ...]
    correct: tuple[bool, ...]
    times: int
    of: int


@dataclass(frozen=True)
class Confusion:
    """How many times an answer was taken for another, out of the `of` in which it was right."""

    task: str
    answer: str
    prediction: str
    times: tuple[int, ...]
    of: int


@dataclass(frozen=True)
class SideBySide:
    """The whole comparison. Slices keep no predictions, so on those it has only `overall`."""

    overall: Contrast
    pieces: int  # the draws or the slices that it rests on
    tasks: Sequence[TaskContrast] = ()
    rows: Sequence[NotedRow] = ()  # the most frequent first, with tasks and models taking turns
    confusions: Sequence[Confusion] = ()  # the most frequent first
    caveats: Sequence[str] = ()


@dataclass(frozen=True)
class Comparison:
    """Who was compared, on what, and with what result."""

    names: Sequence[str]
    run_ids: Sequence[Sequence[str]]  # for each model, by draw
    episode: str  # dev_fresh, dev, test or slices
    result: SideBySide
    on_slices: SideBySide | None = None  # if they have slices in common as well as runs
    next_commands: Sequence[str] = ()  # for the whole runs that a comparison on slices lacks

    def to_json(self) -> dict[str, Any]:
        """What result.json holds. Of two models `difference` is set, and of one `score`."""
        result, slices = self.result, self.on_slices
        return {
            "candidates": list(self.names),
            "run_ids": [list(ids) for ids in self.run_ids],
            "episode": self.episode,
            "slices" if self.episode == "slices" else "draws": result.pieces,
            **_as_json(result.overall),
            "on_slices": slices and {"slices": slices.pieces, **_as_json(slices.overall)},
            "tasks": {task.name: _task_as_json(task) for task in result.tasks},
            "disagreements" if self.names[1:] else "errors": list(map(asdict, result.rows)),
            "confusions": list(map(asdict, result.confusions)),
            "caveats": list(result.caveats),
        }


def _as_json(contrast: Contrast) -> dict[str, Any]:
    estimate, of_two = asdict(contrast.estimate), len(contrast.scores) > 1
    return {
        "scores": list(contrast.scores),
        "difference": estimate if of_two else None,
        "score": None if of_two else estimate,
        "interval_over": contrast.over,
    }


def _task_as_json(task: TaskContrast) -> dict[str, Any]:
    counts = {key: value for key, value in vars(task).items() if key not in ("name", "contrast")}
    return counts | _as_json(task.contrast)
