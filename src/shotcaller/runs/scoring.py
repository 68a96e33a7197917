"""A loaded model at work on a plan's episodes."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from shotcaller.evaluation.episodes import Episode
from shotcaller.evaluation.evaluator import Evaluator
from shotcaller.models.loading import load_model
from shotcaller.planning.plans import Plan
from shotcaller.reporting.progress import progress
from shotcaller.results.records import Prediction, SplitResult
from shotcaller.tracking import schema
from shotcaller.tracking.run_log import RunLog
from shotcaller.training import ranks


class Scorer:
    def __init__(self, plan: Plan, weights: Path) -> None:
        settings = plan.settings
        self._plan = plan
        self.model = load_model(
            weights, ranks.on_own_device(settings.model), settings.prompt.window
        )
        self._evaluator = Evaluator(self.model, settings.prompt, settings.eval.max_new_tokens)

    def score(self, label: str, episodes: Sequence[Episode]) -> SplitResult:
        """Ranks share out whole episodes, so each is packed and rounded as on one device."""
        started, predicted = time.perf_counter(), {}
        sizes = [len(episode.rows) for episode in episodes]
        own = ranks.own_share(sizes)
        with progress(label, sum(sizes[i] for i in own)) as advance, self.model.fixed_weights():
            for index in own:
                predicted[index] = self._evaluator.predict(episodes[index])
                advance(sizes[index])
        if ranks.count() > 1:
            predicted = _of_all_ranks(predicted)
        return self._evaluator.tally(episodes, [predicted[i] for i in range(len(sizes))], started)

    def score_test(self, run: RunLog) -> SplitResult:
        result = self.score("Test", self._plan.fixed_episodes("test"))
        result = replace(result, groups=self._plan.suite.groups)
        run.predictions("test", result)
        run.scores("test", result)
        return result

    def describe(self, run: RunLog) -> None:
        run.tags(
            {
                "shotcaller.device": str(self.model.module.device),
                schema.PRECISION: "bf16" if self.model.bf16 else "float32",
                "shotcaller.shared_prefix": str(self.model.shares_prefix).lower(),
            }
        )


def _of_all_ranks(own: dict[int, list[Prediction]]) -> dict[int, list[Prediction]]:
    shares = ranks.gather({index: list(map(asdict, rows)) for index, rows in own.items()})
    together = {index: rows for share in shares for index, rows in share.items()}
    return TypeAdapter(dict[int, list[Prediction]]).validate_python(together)
