"""A loaded model at work on a plan's episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shotcaller.evaluation.episodes import Episode
from shotcaller.evaluation.evaluator import Evaluator
from shotcaller.models.loading import load_model
from shotcaller.planning.plan import Plan
from shotcaller.planning.stored_episodes import episode_keys
from shotcaller.reporting.progress import progress
from shotcaller.results.records import Prediction, SplitResult
from shotcaller.tracking import schema
from shotcaller.tracking.run_log import RunLog
from shotcaller.training import ranks


class Scorer:
    """The model in the folder `weights`, loaded with a plan's settings onto this rank's device."""

    def __init__(self, plan: Plan, weights: Path) -> None:
        settings = plan.settings
        self._plan = plan
        self.model = load_model(
            weights, ranks.on_local_device(settings.model), settings.prompt.window
        )
        self._evaluator = Evaluator(
            self.model,
            settings.prompt,
            settings.eval.max_new_tokens,
            ranks if ranks.count() > 1 else None,
        )

    def score(self, label: str, episodes: Sequence[Episode]) -> SplitResult:
        """The episodes' scores, under a progress bar with that label."""
        return self._evaluator.score(episodes, partial(progress, label))

    def score_test(self, run: RunLog, stored: Mapping[int, list[Prediction]]) -> SplitResult:
        """Scores and logs the Test tasks, of whose episodes some may be `stored` already."""
        plan = self._plan
        episodes = plan.fixed_episodes("test")
        result = self._evaluator.score(episodes, partial(progress, "Test"), stored)
        result = replace(result, groups=plan.suite.groups)
        run.predictions("test", result)
        run.json(schema.TEST_EPISODES_FILE, episode_keys(episodes, plan.settings.prompt))
        rules = {schema.TEST_RULES: plan.test_rules} if plan.test_rules else {}
        run.tags({schema.MEASUREMENT: plan.measurement, **rules})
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
