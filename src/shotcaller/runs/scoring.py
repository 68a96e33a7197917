"""A loaded model at work on a plan's episodes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from shotcaller.console import progress
from shotcaller.data.episodes import Episode
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.neural.devices import device_name
from shotcaller.learners.tuning import ranks
from shotcaller.runs.plan import Plan
from shotcaller.runs.stored_episodes import episode_keys
from shotcaller.scoring.records import Prediction, SplitResult
from shotcaller.store import schema
from shotcaller.store.run_log import RunLog

log = logging.getLogger(__name__)


def announce(model: LoadedModel) -> None:
    """Says where and how a model computes, unless this process has said the same before."""
    others = f" and {ranks.count() - 1} more" if ranks.count() > 1 else ""
    _say_once(f"  on {device_name(model.module.device)}{others}, in {model.precision}")


@cache
def _say_once(text: str) -> None:
    log.info("%s", text)


class Scorer:
    """The model in the folder `weights`, loaded with a plan's settings onto this rank's device."""

    def __init__(self, plan: Plan, weights: Path, trains_all: bool = False) -> None:
        settings = plan.settings
        self._plan = plan
        self.model = load_model(
            weights, ranks.on_local_device(settings.model), settings.prompt.window, trains_all
        )
        announce(self.model)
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
                schema.PRECISION: self.model.precision,
                "shotcaller.shared_prefix": str(self.model.shares_prefix).lower(),
            }
        )
