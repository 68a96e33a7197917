"""The tasks and rows that one run trains on: a seeded sample of its sources, free of leaks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, islice

from shotcaller.data.catalogue import SUITES
from shotcaller.data.episodes import at_most
from shotcaller.data.leakage import LeakScreen
from shotcaller.data.records import Example, TrainTask, labels_of, rows_digest
from shotcaller.data.settings import TrainDataSettings
from shotcaller.data.sources import Source, open_source
from shotcaller.data.suites import Suite
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest, seeded_order, seeded_rng
from shotcaller.wording import listing

_PUBLISHED_SOURCES = ("starter", "metaicl", "unpredictable")


@dataclass(frozen=True)
class TrainingSample:
    """Tasks sorted by name, and what the run should show and record about them."""

    tasks: tuple[TrainTask, ...]
    warnings: tuple[str, ...]
    dropped_near_dev: bool = False  # whether near copies of Dev rows were left out


@dataclass(frozen=True)
class TrainingData:
    """Everything that a candidate may train on, across its draws."""

    settings: TrainDataSettings
    suite: Suite
    sources: tuple[Source, ...]
    _samples: dict[int, tuple[str, bool]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def drops_leaks(self) -> bool:
        """Whether rows that match Test rows are left out, so that Test shapes the training."""
        return self.settings.on_leak == "drop"

    @cached_property
    def digest(self) -> str:
        """A hash of the content, the settings, and the Test rows if those shape the training."""
        return digest(*self._content, self.suite.test_digest if self.drops_leaks else None)

    @cached_property
    def digest_without_test(self) -> str:
        """A hash of the content and the settings alone."""
        return digest(*self._content, self.drops_leaks)

    @cached_property
    def _content(self) -> tuple[object, ...]:
        sources = [source.digest() for source in self.sources]
        return sources, self.settings.shuffle_labels, self.settings.hold_out_dev

    def sample_digest(self, split_seed: int) -> str:
        """A hash of the rows that one draw trains on. Like `sample`, it refuses a leak."""
        if split_seed not in self._samples:
            sample = self.sample(split_seed)
            rows = digest([(task.name, rows_digest(task.rows)) for task in sample.tasks])
            self._samples[split_seed] = rows, sample.dropped_near_dev
        return self._samples[split_seed][0]

    def screened_digest(self, split_seed: int) -> str | None:
        """`sample_digest`, if the draw may lack more than exact copies of Dev rows."""
        if not (self.drops_leaks or any(map(self._may_nearly_copy, self.sources))):
            return None
        rows = self.sample_digest(split_seed)
        return rows if self.drops_leaks or self._samples[split_seed][1] else None

    def _may_nearly_copy(self, source: Source) -> bool:
        """The published corpora meet the published suites as they did in the papers."""
        name, is_published = source.settings.name, self.suite.name in (*SUITES, "starter")
        return name != "suite" and not (is_published and name in _PUBLISHED_SOURCES)

    def for_suite(self, suite: Suite) -> "TrainingData":
        """The same sources, screened against another suite."""
        return TrainingData(self.settings, suite, self.sources)

    @property
    def provenance(self) -> Mapping[str, str]:
        return {
            f"mix{number}.{key}" if number else key: value
            for number, source in enumerate(self.sources)
            for key, value in source.provenance.items()
        }

    def gains_from_refit(self, split_seed: int) -> bool:
        """Whether cross-validation kept rows from this draw that it could otherwise train on."""
        single, shots = self.suite.single, self.suite.settings.shots
        own = [source.settings for source in self.sources if source.settings.name == "suite"]
        if not (single and single.folds and own):
            return False
        rows, all_rows = (len(single.training(split_seed, shots, b).rows) for b in (False, True))
        return rows < min(all_rows, own[0].max_rows or all_rows)

    def sample(self, split_seed: int, on_all_rows: bool = False) -> TrainingSample:
        """Draw the tasks and their rows. A smaller sample is part of a larger one of that seed.

        `on_all_rows` adds the Dev rows of one data set to its training rows.
        """
        dev = self.suite.dev(split_seed)
        dev_names = {task.name for task in dev}
        held_out = dev_names if self.settings.hold_out_dev else set()
        screen = LeakScreen(dev, self.suite.unseen, drop=self.drops_leaks)

        tasks: dict[str, TrainTask] = {}
        warnings: list[str] = []
        for source in self.sources:
            warnings += source.warnings
            # The subsets of a corpus overlap, and a task is trained on once.
            usable = self._usable(source, held_out | tasks.keys(), screen, split_seed, on_all_rows)
            wanted = source.settings.max_tasks
            drawn = {task.name: task for task in islice(usable, wanted)}
            if wanted and len(drawn) < wanted:
                warnings.append(
                    f"train_data={source.settings.name} gives {len(drawn):,} tasks, fewer than "
                    f"max_tasks={wanted}."
                )
            tasks |= drawn
        if not tasks:
            raise ShotcallerError(
                "Nothing is left to train on once Dev and Test rows are set aside; give "
                "train_data other tasks than the suite's."
            )
        if seen := sorted(dev_names & tasks.keys()):
            warnings.append(
                f"Dev tasks that are also trained on, though never on their evaluation rows: "
                f"{listing(seen)}. train_data.hold_out_dev=true keeps them unseen."
            )
        published = SUITES.get(self.suite.name)
        if published and (spent := sorted(tasks.keys() & published.test)):
            warnings.append(
                f"Trained on {listing(spent)}, which suite={self.suite.name} keeps for Test unless "
                "suite.test is narrowed: do not report this model on the whole suite."
            )
        warnings += screen.warnings(tasks)
        in_order = tuple(tasks[name] for name in sorted(tasks))
        return TrainingSample(in_order, tuple(warnings), screen.dropped_near_dev)

    def _usable(
        self, source: Source, skipped: Collection[str], screen: LeakScreen, seed: int, on_all: bool
    ) -> Iterator[TrainTask]:
        shots = self.suite.settings.shots
        for name in seeded_order(source.names, seed, "training tasks"):
            if name in skipped:
                continue
            if source.settings.name == "suite" and self.suite.single:
                task = self.suite.single.training(seed, shots, on_all)  # which leaks nothing
                rows = list(task.rows)
            else:
                task = source.read(name)
                rows = screen.clean_rows(task, self._may_nearly_copy(source))
                if shots and labels_of(rows):
                    rows = at_most(rows, shots, seed)
            order = seeded_rng(seed, "training rows", name).permutation(len(rows))
            rows = [rows[index] for index in sorted(order[: source.settings.max_rows])]
            if self.settings.shuffle_labels:
                rows = _with_shuffled_labels(rows, seed, name)
            if rows:
                yield replace(task, rows=tuple(rows))


def open_training_data(settings: TrainDataSettings, suite: Suite) -> TrainingData:
    """Open the sources, refusing any that holds a Test task by name."""
    if set(suite.splits) != {"dev", "test"}:
        raise RuntimeError("Training data is screened against both splits, so load both.")
    sources = tuple(open_source(source, suite) for source in (settings, *settings.mix))
    for first, second in combinations(sources, 2):
        for name in sorted(first.names & second.names):
            if first.task_digest(name) != second.task_digest(name):
                raise ShotcallerError(
                    f"train_data.mix brings together two different tasks called {name}; rename "
                    "one, or leave it out of its source's `tasks`."
                )
    return TrainingData(settings, suite, sources)


def _with_shuffled_labels(rows: Sequence[Example], seed: int, name: str) -> list[Example]:
    """Give each input another row's answer, keeping the task's format and label counts."""
    rng = seeded_rng(seed, "shuffled labels", name)
    option_sets = {frozenset(row.options) for row in rows}
    if len(option_sets) > 1 and all(option_sets):
        # Another row's answer would not be among this row's options.
        return [
            replace(row, output=row.options[rng.integers(len(row.options))], other_answers=())
            for row in rows
        ]
    donors = [rows[index] for index in rng.permutation(len(rows))]
    return [
        replace(donor, input=row.input, source=row.source, columns=row.columns)
        for row, donor in zip(rows, donors, strict=True)
    ]
