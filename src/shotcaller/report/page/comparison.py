"""The winner's and the untuned model's Test scores, with the intervals that suit their tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from shotcaller.report.page.study import ByTask, HeldOutScores
from shotcaller.report.page.units import POINTS
from shotcaller.scoring.intervals import Estimate, bootstrap_interval
from shotcaller.scoring.row_intervals import MOST_TASKS, over_rows_and_demos


@dataclass(frozen=True)
class HeldOutResult:
    """The means over some Test tasks. None stands for what was not scored."""

    tasks: int
    mean: Estimate | None
    worst: Estimate | None
    untuned_mean: Estimate | None
    untuned_worst: Estimate | None
    difference: Estimate | None
    majority: float | None


@dataclass(frozen=True)
class Comparison:
    """The winner on Test, and the untuned model if it was scored on the same rows."""

    winner: HeldOutScores
    untuned: HeldOutScores | None

    @property
    def gains(self) -> ByTask:
        if self.untuned is None:
            return {}
        return {task: s - self.untuned.scores[task] for task, s in self.winner.scores.items()}

    @property
    def over_rows(self) -> bool:
        """Whether the intervals are over rows and demonstrations, rather than over tasks."""
        return len(self.winner.resampled) == len(self.winner.scores) <= MOST_TASKS

    @property
    def spread(self) -> str:
        """What the intervals are over."""
        if not self.over_rows:
            return "tasks"
        return "rows and demonstrations" if self.winner.worst else "rows"

    def result(self, tasks: Sequence[str]) -> HeldOutResult:
        winner, untuned = self.winner, self.untuned
        majority = [winner.majority[task] for task in tasks if task in winner.majority]
        return HeldOutResult(
            len(tasks),
            self._mean(winner, tasks),
            self._plain(winner.worst, tasks),
            self._mean(untuned, tasks) if untuned else None,
            self._plain(untuned.worst, tasks) if untuned else None,
            self._difference(untuned, tasks) if untuned else None,
            fmean(majority) if len(majority) == len(tasks) else None,
        )

    def _mean(self, model: HeldOutScores, tasks: Sequence[str]) -> Estimate | None:
        if self.over_rows and model.resampled.keys() >= set(tasks):
            return over_rows_and_demos([model.resampled[task] for task in tasks])
        return self._plain(model.scores, tasks)

    def _difference(self, untuned: HeldOutScores, tasks: Sequence[str]) -> Estimate | None:
        ours, theirs = self.winner.resampled, untuned.resampled
        if self.over_rows and all(t in theirs and ours[t].pairs_with(theirs[t]) for t in tasks):
            return over_rows_and_demos([ours[task].minus(theirs[task]) for task in tasks])
        return self._plain(self.gains, tasks, is_share=False)

    def _plain(
        self, scores: ByTask, tasks: Sequence[str], is_share: bool = True
    ) -> Estimate | None:
        """The mean of scores that are known by task alone."""
        if not scores:
            return None
        values = [scores[task] for task in tasks]
        if self.over_rows:
            return Estimate(fmean(values))
        interval = bootstrap_interval(values)
        return POINTS.bounded(interval) if is_share and min(values) >= 0 else interval
