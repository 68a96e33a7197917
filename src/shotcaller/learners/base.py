"""What every learner is to the rest of the program."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePath
from typing import Any, ClassVar, NamedTuple, Protocol

from shotcaller.data.episodes import Episode, own_episode
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.learners.settings import LearnerSettings, ModelSettings
from shotcaller.scoring.records import Prediction, SplitResult
from shotcaller.scoring.tally import tally

# Given the number of rows, a block that yields the function to call as rows are done.
RowCounter = Callable[[int], AbstractContextManager[Callable[[int], None]]]
# Opens the folder of a model, which may be a download that lasts only as long as the block.
OpenFolder = Callable[[], AbstractContextManager[Path | None]]


def uncounted(total: int) -> AbstractContextManager[Callable[[int], None]]:
    """A `RowCounter` that shows nothing."""
    return nullcontext(lambda rows: None)


def other_ranks(model: ModelSettings) -> AbstractContextManager[None]:
    """The block in which a run is joined to the other processes of `trainer.devices`."""
    if os.environ["WORLD_SIZE"] == "1":
        return nullcontext()
    # It imports torch, which a run on one device may not need.
    from shotcaller.learners.tuning.ranks import process_group  # noqa: PLC0415

    return process_group(model)


class Fitted(ABC):
    """A loaded model, ready to answer.

    Attributes:
        facts: How it computes, such as its `device` and `precision`, for the tags of a run.
        labels: Those that it has learned, if it can give no others.
    """

    facts: Mapping[str, str] = {}
    labels: tuple[str, ...] = ()

    @abstractmethod
    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        """For each episode, a prediction for each of its rows, in their order.

        It may learn from an episode's demonstrations, but neither from the task's pool, which
        differs between Dev and Test, nor from a row's answer.
        """

    def score(
        self,
        episodes: Sequence[Episode],
        counter: RowCounter = uncounted,
        stored: Mapping[int, list[Prediction]] | None = None,
    ) -> SplitResult:
        """Each task's scores. The episodes of one task stand together and share their rows.

        Episodes whose predictions are in `stored`, by their index, are not predicted again.
        """
        started, known = time.perf_counter(), dict(stored or {})
        missing = [index for index in range(len(episodes)) if index not in known]
        known |= zip(missing, self.predict([episodes[i] for i in missing], counter), strict=True)
        return tally(episodes, [known[index] for index in range(len(episodes))], started)


class FitContext(Protocol):
    """What a run offers to a fit: its seed, its Dev episode, and a place for files.

    Attributes:
        until_epoch: The epoch after which to pause, if any.
        saved_epoch: The epoch whose state is whole in `RESUME_FOLDER`, or 0. Set it to commit one.
    """

    seed: int
    until_epoch: int | None
    saved_epoch: int

    def score_dev(self, model: Fitted, epoch: int) -> SplitResult:
        """Scores and logs the model as it is after an epoch. Epoch 0 is a baseline."""

    def end_epoch(self, epoch: int) -> None:
        """Records what the fit has cost so far."""

    def log(self, group: str, values: Mapping[str, float], step: int) -> None:
        """Logs each value as the metric `group/name`."""

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """An empty folder, which is stored under that name if the block ends well."""

    def reading(self, name: str) -> AbstractContextManager[Path]:
        """A stored file or folder. Raises GoneError if it is missing or damaged."""

    def remove(self, name: str) -> None:
        """Deletes a stored file or folder."""


class Fit(NamedTuple):
    """How a fit ended. A learner without epochs has no Dev result of its own."""

    best_epoch: int = 0
    dev: SplitResult | None = None


class Identity(NamedTuple):
    """What decides a learner's results, beside its start and the data. Both parts are hashed.

    Attributes:
        settings: By dotted key, and only those that it reads.
        influences: Hashes of anything else, by what a message calls it: a user's code, say.
    """

    settings: Mapping[str, Any]
    influences: Mapping[str, str]


class CardText(NamedTuple):
    """What a model card says of one kind of model, in Markdown."""

    front_matter: Mapping[str, Any]
    summary: str  # what the folder holds, with {base} where the name of its start belongs
    usage: Sequence[str]


class Learner(ABC):
    """One candidate's way from rows to answers.

    It is built from settings without importing torch, in the command and again in each run. The
    folder that it starts from is only lent to a call, since a remote store's is a download.

    Attributes:
        defaults: Its own values for the keys that are null in the config.
        settings: Those that it was given, with any that it does not read put back to the default.
        start_digest: A hash of the files or code that it starts from.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        self.settings = settings
        self.start_digest = ""
        self._kept: Fitted | None = None

    @classmethod
    def locate(cls, model: ModelSettings) -> Path | None:
        """The folder that `model.name` stands for, downloaded if need be, or None for no files."""
        return None

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        """The slow modules of a run with or without a fit, which one process imports for all."""
        return ()

    @classmethod
    def check_availability(cls, settings: LearnerSettings) -> str:
        """Says where a run would find the model, or raises. Nothing large is downloaded."""
        return f"{settings.model.kind} needs no download"

    @property
    def needs_fit(self) -> bool:
        """Whether it cannot answer before a fit on the training rows, which `eval` then does."""
        return False

    @property
    def epochs(self) -> int:
        """Those of its fit in `train`. Each ends with a Dev score, and the fit can pause there."""
        return 0

    @property
    def demonstrations(self) -> tuple[int, bool]:
        """How many an episode is to bring, and whether to take them from each label in turn."""
        return 0, False

    def reads(self, key: str) -> bool:
        """Whether a key or config group of the model, prompt or training has any bearing on it."""
        return True

    def check(  # noqa: B027
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        """Refuses, before any run, a model that is unusable or a task that it cannot do.

        `saved` is the config that a logged or exported model brought along.
        """

    @abstractmethod
    def identity(self, suite: Suite, data: TrainingData | None, on_test: bool) -> Identity:
        """What decides its fit and its Dev scores and, if `on_test`, its Test scores as well."""

    def task_identity(self, task: EvalTask) -> list[object]:
        """What decides its answers to this Test task, if that is not the same for all."""
        return []

    @abstractmethod
    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        """The first words of the candidate's name, and the settings that the name must add.

        `data` is what to call the training data, and `was_trained` is said of its start.
        """

    @property
    def stem(self) -> str:
        """The short name of what it starts from."""
        model = self.settings.model
        return PurePath(model.name).name + (f"@{model.run[:8]}" if model.run else "")

    @abstractmethod
    def fit(self, start: Path | None, tasks: Sequence[TrainTask], run: FitContext) -> Fit | None:
        """Learns from the tasks' rows, and stores a model for `load` as `MODEL_FOLDER`.

        Returns None if it paused after `run.until_epoch`. A later call continues from there, as it
        does after a kill.
        """

    @abstractmethod
    def load(self, folder: Path | None) -> Fitted:
        """The model that a fit stored, or else the one that this learner starts from."""

    def load_for_long(self, open_folder: OpenFolder) -> Fitted:
        """The model that it starts from, which stays loaded from one call to the next."""
        if self._kept is None:
            with open_folder() as folder:
                self._kept = self.load(folder)
        return self._kept

    def answer(
        self, model: Fitted, rows: Sequence[Example], demonstrations: Sequence[Example]
    ) -> list[Prediction]:
        """Predictions for a caller's own inputs, which have no answers and are no task's."""
        return model.predict([own_episode(rows, demonstrations)])[0]

    def exported_files(self, folder: Path | None, with_rows: bool) -> Iterator[tuple[str, Path]]:
        """All that an export of the model in `folder` holds, by name. None may hold users' rows,
        unless `with_rows` allows it."""
        for path in sorted(folder.iterdir()) if folder else ():
            yield path.name, path

    @abstractmethod
    def card_text(self, folder: Path | None, is_trained: bool) -> CardText:
        """What the card of that export says about the model and its use."""
