"""One run, as far as it can be known before its model loads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from shotcaller.data.episodes import Episode, drawn_episodes, fixed_episodes
from shotcaller.data.records import EvalTask, Split
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.hashing import digest
from shotcaller.learners.lm.prompts.checking import columns_digest, rows_by_task
from shotcaller.runs import identity
from shotcaller.runs.settings import RunSettings
from shotcaller.runs.wordings import without_test_wordings
from shotcaller.scoring.rules import corrections
from shotcaller.store import schema


@dataclass(frozen=True)
class Plan:
    """A run's settings, its opened data and its identities."""

    settings: RunSettings
    suite: Suite
    training_data: TrainingData | None  # None if nothing is trained
    name: str
    weights: str  # the hash of the model that it starts from
    dev_suite: str
    # Whatever else decides the checkpoint, by what a message calls it: a user's code, say.
    influences: Mapping[str, str] = field(default_factory=dict)
    commit: str | None = None  # of the model, if it is from the Hub

    def on_draw(self, seed: int, split_seed: int) -> "Plan":
        """The same candidate with other seeds."""
        return replace(self, settings=replace(self.settings, seed=seed, split_seed=split_seed))

    @cached_property
    def recipe(self) -> str:
        """Equal for the runs of one candidate, whatever their seeds and Test tasks."""
        data = self.training_data.digest_without_test if self.training_data else None
        prompt = without_test_wordings(self.settings.prompt, self.suite, self.training_data)
        settings = replace(self.settings, prompt=prompt)
        return identity.recipe(settings, self.weights, data, self.dev_suite, self.influences)

    @cached_property
    def checkpoint(self) -> str:
        """Equal for runs that would train the same weights."""
        seed, split_seed, data = self.settings.seed, self.settings.split_seed, self.training_data
        # Rows that match Test rows are dropped, and other Test tasks may drop the same or others.
        rows = data.sample_digest(split_seed) if data and data.drops_leaks else None
        return digest(self.recipe, seed, split_seed, rows)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the runs of one candidate under the same Test settings."""
        data = self.training_data.digest if self.training_data else None
        influences = dict(self.influences)
        if columns := columns_digest(self.settings.prompt, rows_by_task(self.suite.test)):
            influences["the Test columns that the template reads"] = columns
        return identity.fingerprint(self.settings, self.weights, data, self.suite, influences)

    @cached_property
    def dev_rules(self) -> str:
        """The corrected scoring rules that the Dev tasks use, as in `exact_match=2`."""
        return _spelled_corrections(self.suite.all_dev)

    @cached_property
    def test_rules(self) -> str:
        """The corrected scoring rules that the Test tasks use."""
        return _spelled_corrections(self.suite.test)

    @property
    def measurement(self) -> str:
        """Equal where one checkpoint would get the same Test scores."""
        return digest(self.fingerprint, self.test_rules) if self.test_rules else self.fingerprint

    @property
    def run_name(self) -> str:
        return f"{self.name} seed={self.settings.seed} split_seed={self.settings.split_seed}"

    @property
    def tags(self) -> dict[str, str]:
        """What a run of this plan is found and described by."""
        data = self.training_data
        sources = {f"suite.{key}": value for key, value in self.suite.provenance.items()}
        if data:
            sources |= {f"train_data.{key}": value for key, value in data.provenance.items()}
        tags = {
            schema.CANDIDATE: self.name,
            schema.RECIPE: self.recipe,
            schema.CHECKPOINT: self.checkpoint,
            schema.FINGERPRINT: self.fingerprint,
            schema.WEIGHTS: self.weights,
            schema.MODEL_COMMIT: self.commit,
            schema.TRAINING_DATA: data.digest_without_test if data else "",
            schema.DEV_SUITE: self.dev_suite,
            schema.DEV_RULES: self.dev_rules,
            schema.MISSING_TASKS: ",".join(self.suite.missing),
            **{f"{schema.INFLUENCE}{name}": value for name, value in self.influences.items()},
            **{f"shotcaller.{key}": value for key, value in sources.items()},
        }
        return {key: value for key, value in tags.items() if value}

    def dev_episodes(self, fresh: bool = False) -> list[Episode]:
        """The episodes that choose the epoch or, if `fresh`, those that score the choice."""
        settings, seed = self.settings, self.settings.split_seed
        tasks = self.suite.dev(seed)
        prompt, rows = settings.prompt, self.suite.dev_rows(settings.eval.dev_rows, seed)
        return drawn_episodes(tasks, prompt.k, rows, seed, fresh, prompt.balanced)

    def fixed_episodes(self, split: Split) -> list[Episode]:
        """An episode for each of the split's tasks and each demonstration seed."""
        tasks = self.suite.test if split == "test" else self.suite.dev(self.settings.split_seed)
        prompt = self.settings.prompt
        return fixed_episodes(tasks, prompt.k, self.settings.eval, prompt.balanced)


def _spelled_corrections(tasks: Iterable[EvalTask]) -> str:
    return " ".join(f"{rule}={version}" for rule, version in corrections(tasks).items())
