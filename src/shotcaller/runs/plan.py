"""One run, as far as it can be known before its model loads, and the hashes that identify it.

    recipe       Equal for the runs of one candidate. It covers what the learner starts from, the
                 content of the training data and Dev tasks, and the learner's own identity.
    checkpoint   Equal for runs that would train the same weights: the recipe and both seeds, and
                 the rows that are left if leaks or near copies of Dev rows were dropped.
    dev_suite    Equal where Dev scores can be compared.
    fingerprint  The recipe, with the Test tasks, their rows and their demonstration seeds.
    measurement  The fingerprint, with the versions of the rules that scored the Test tasks.

Paths, devices and logging are in none of them, nor is a setting that the learner does not read.
They are stored, so what they cover today must never change.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from shotcaller.data.episodes import Episode, drawn_episodes, fixed_episodes
from shotcaller.data.records import EvalTask, Split
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.hashing import digest, seeded_order
from shotcaller.learners.base import Identity, Learner
from shotcaller.roles import BASELINE
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.row_effects import group_of
from shotcaller.scoring.rules import corrections
from shotcaller.spelling import leaves, spell
from shotcaller.store import schema

# The fingerprint has these beside the Test tasks' own hash.
_TEST_KEYS = ("eval.max_rows", "eval.demo_seeds")


@dataclass(frozen=True)
class Plan:
    """A run's settings, its opened data and its identities."""

    settings: RunSettings
    suite: Suite
    training_data: TrainingData | None  # None if nothing is trained
    name: str
    learner: Learner
    weights: str  # the hash of what it starts from
    dev_suite: str
    identity: Identity
    identity_on_test: Identity
    commit: str | None = None  # of the model, if it is from the Hub

    def on_draw(self, seed: int, split_seed: int) -> "Plan":
        """The same candidate with other seeds."""
        return replace(self, settings=replace(self.settings, seed=seed, split_seed=split_seed))

    @cached_property
    def recipe(self) -> str:
        """Equal for the runs of one candidate, whatever their seeds and Test tasks."""
        data = self.training_data.digest_without_test if self.training_data else None
        return digest(self.weights, data, self.dev_suite, *self.identity)

    @cached_property
    def checkpoint(self) -> str:
        """Equal for runs that would train the same weights."""
        seed, split_seed, data = self.settings.seed, self.settings.split_seed, self.training_data
        # Rows that match Test rows are dropped, and other Test tasks may drop the same or others.
        rows = data.screened_digest(split_seed) if data else None
        return digest(self.recipe, seed, split_seed, rows)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the runs of one candidate under the same Test settings."""
        data = self.training_data.digest if self.training_data else None
        (changed, influences), values = self.identity_on_test, leaves(self.settings.config())
        changed = {**changed, **{k: values[k] for k in _TEST_KEYS if values[k] != BASELINE[k]}}
        spelled = {key: spell(value) for key, value in changed.items()} | dict(influences)
        dev = dev_suite_of(self.settings, self.suite)
        return digest(self.weights, data, dev, self.suite.test_digest, spelled)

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
            schema.LEARNER: self.settings.model.kind,
            schema.WEIGHTS: self.weights,
            schema.MODEL_COMMIT: self.commit,
            schema.TRAINING_DATA: data.digest_without_test if data else "",
            schema.DEV_SUITE: self.dev_suite,
            schema.DEV_RULES: self.dev_rules,
            schema.SHOTS: str(self.settings.suite.shots or ""),
            schema.MISSING_TASKS: ",".join(self.suite.missing),
            **{
                f"{schema.INFLUENCE}{name}": value
                for name, value in self.identity.influences.items()
            },
            **{f"shotcaller.{key}": value for key, value in sources.items()},
        }
        return {key: value for key, value in tags.items() if value}

    @cached_property
    def can_refit(self) -> bool:
        """Whether a fit on all rows outside Test would have more than this draw's has."""
        data = self.training_data
        return data is not None and data.gains_from_refit(self.settings.split_seed)

    @property
    def learns_from_rows(self) -> bool:
        """Whether it is fitted, or retrieves from the one data set's training rows."""
        return self.training_data is not None or bool(self.suite.single and self.learner.retrieves)

    def dev_episodes(self, fresh: bool = False, whole: bool = False) -> list[Episode]:
        """The episodes that choose the epoch or, if `fresh`, those that score the choice.

        Under cross-validation, `whole` takes the rows of both.
        """
        seed, (k, balanced) = self.settings.split_seed, self.learner.demonstrations
        evaluation, single = self.settings.eval, self.suite.single
        rows = self.suite.dev_rows(evaluation.dev_rows, seed)
        episodes = drawn_episodes(self.suite.dev(seed), k, rows, seed, fresh, balanced)
        if not (single and single.folds):
            return [_in_whole_units(episode, fresh) for episode in episodes]
        places, fold = range(len(episodes[0].task.rows)), len(single.held_out(seed)[0])
        if fresh or whole:
            places = (places if whole else places[:fold])[: evaluation.fold_rows]
        else:
            places = places[fold:][: evaluation.dev_rows]
        return [replace(episodes[0], rows=tuple(places))]

    def fixed_episodes(self, split: Split) -> list[Episode]:
        """An episode for each of the split's tasks and each demonstration seed."""
        seed, (k, balanced) = self.settings.split_seed, self.learner.demonstrations
        if split == "test":
            return episodes_of_test(self.suite, self.learner, seed)
        return fixed_episodes(self.suite.dev(seed), k, self.settings.eval, balanced)


def episodes_of_test(suite: Suite, learner: Learner, split_seed: int) -> list[Episode]:
    """Those of one draw. An export takes its rows from the first.

    On one data set, what retrieves has the rows that a classifier is fitted on for Test: the draw's
    training rows or, under cross-validation, all that are outside Test.
    """
    tasks, (k, balanced) = suite.test_of_draw(split_seed), learner.demonstrations
    if suite.single and learner.retrieves:
        pool = suite.single.training(split_seed, suite.settings.shots, bool(suite.folds))
        tasks = tuple(replace(task, pool=pool.rows) for task in tasks)
    return fixed_episodes(tasks, k, learner.settings.eval, balanced)


def dev_suite_of(settings: RunSettings, suite: Suite, published: bool = False) -> str:
    """A hash of what a Dev score measures. Scores are comparable only where it is equal."""
    evaluation = settings.eval
    drawn = evaluation.fold_rows if suite.folds else evaluation.dev_rows
    rows = evaluation.max_rows if published else drawn
    seeds = evaluation.demo_seeds if published else None
    return digest(suite.dev_digest, rows, seeds, evaluation.max_new_tokens)


def _in_whole_units(episode: Episode, fresh: bool) -> Episode:
    """Keeps near copies and groups out of the other episode, where the task has rows for both."""
    rows, size, units = episode.task.rows, len(episode.rows), defaultdict(list)
    if 2 * size > len(rows) or not any(row.unit for row in rows):
        return episode
    for place, row in enumerate(rows):
        units[group_of(episode.task.name, row)].append(place)
    first, second = list[int](), list[int]()
    for unit in seeded_order(units, episode.demo_seed, "rows"):
        min(first, second, key=len).extend(units[unit])
    return replace(episode, rows=tuple(sorted(((fresh and second) or first)[:size])))


def _spelled_corrections(tasks: Iterable[EvalTask]) -> str:
    return " ".join(f"{rule}={version}" for rule, version in corrections(tasks).items())
