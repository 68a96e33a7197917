"""What every learner is to the rest of the program."""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, ClassVar, NamedTuple, Protocol

from shotcaller.data.episodes import Choice, Episode, may_lack_a_label
from shotcaller.data.findings import Finding
from shotcaller.data.records import EvalTask, TrainTask
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.files import locate_files, model_files
from shotcaller.learners.hub import cached_folder, check_download
from shotcaller.learners.settings import (
    LearnerSettings,
    ModelSettings,
    OptimSettings,
    TrainerSettings,
)
from shotcaller.plugins import users_plugins
from shotcaller.redaction import withheld
from shotcaller.roles import BASELINE, WORDING_SETTINGS, Role, with_role, without_automatic
from shotcaller.scoring.records import Prediction, SplitResult
from shotcaller.scoring.tally import tally
from shotcaller.spelling import leaves

log = logging.getLogger(__name__)

_SECTIONS = ("model", "prompt", "train_data", "optim", "trainer")
_ARGUMENTS = "model.arguments."
NEURAL_LIBRARIES = ("accelerate", "pytorch-lightning", "tokenizers", "torch", "transformers")
ALL_LABELS = "the labels that prompt.balanced shows"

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
        length_limit: What a long input is cut to fit, and the remedy.
    """

    facts: Mapping[str, str] = {}
    labels: tuple[str, ...] = ()
    length_limit = "the model's length: use a model that reads longer texts, such as model=tfidf"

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
        started = time.perf_counter()
        known = {index: list(map(self.reused, its)) for index, its in (stored or {}).items()}
        missing = [index for index in range(len(episodes)) if index not in known]
        known |= zip(missing, self.predict([episodes[i] for i in missing], counter), strict=True)
        result = tally(episodes, [known[index] for index in range(len(episodes))], started)
        asked = {episode.task.name: episode.task for episode in episodes}
        tasks = {
            name: replace(
                its, findings=[*its.findings, *self.findings(asked[name], its.predictions)]
            )
            for name, its in result.tasks.items()
        }
        return replace(result, tasks=tasks)

    def reused(self, prediction: Prediction) -> Prediction:
        """A stored prediction, as it counts this time."""
        return prediction

    def findings(self, task: EvalTask, predictions: Sequence[Prediction]) -> list[Finding]:
        """What it knows to be doubtful about its own predictions."""
        # MetaICL's protocol, whose tasks have published demonstrations, cuts inputs as a rule.
        message = None if task.published else self.describe_cuts(predictions)
        return [Finding(task.name, "inputs_cut", message)] if message else []

    def describe_cuts(self, predictions: Sequence[Prediction]) -> str | None:
        """A sentence on how many rows lost the end of their input, if any did."""
        cut = len({one.row for one in predictions if one.cut_input})
        rows, verb = len({one.row for one in predictions}), "was" if cut == 1 else "were"
        return f"{cut} of {rows} inputs {verb} cut to fit {self.length_limit}." if cut else None


class FitContext(Protocol):
    """What a run offers to a fit: its seed, its Dev episode, and a place for files.

    Attributes:
        labels: Those of the one data set, if it has any.
        has_dev: Whether epochs are chosen on Dev. Otherwise the last one is kept, as in `eval`.
        until_epoch: The epoch after which to pause, if any.
        last_epoch: The epoch after which no better one will come, if that is known.
        saved_epoch: The epoch whose state is whole in `RESUME_FOLDER`, or 0. Set it to commit one.
    """

    seed: int
    labels: tuple[str, ...]
    has_dev: bool
    until_epoch: int | None
    last_epoch: int | None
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
    usage: Sequence[str]  # what there is to say beyond the use that all models share


class Learner(ABC):
    """One candidate's way from rows to answers.

    It is built from settings without importing torch, in the command and again in each run. The
    folder that it starts from is only lent to a call, since a remote store's is a download.

    Attributes:
        answers_untrained: Whether the model that it starts from can be scored as it is.
        needs_files: Whether `model.name` must name a model. Otherwise it may name an export.
        is_calibrated: Whether its fit suits its probabilities to rows that it has not learned.
            Otherwise an export does, by the run's Dev rows.
        defaults: By section, its own values for the keys that are null in the config.
        default_arguments: The names that it takes in `model.arguments`, with their defaults.
        settings: Those that it was given, with any that it does not read put back to the default.
        start_digest: A hash of the files that it starts from, and of how it uses them.
        uses_cache: Whether what it computes of a text may be kept on disk for other runs.
    """

    answers_untrained: ClassVar[bool] = False
    needs_files: ClassVar[bool] = False
    is_calibrated: ClassVar[bool] = False
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "optim": {key: getattr(OptimSettings, key) for key in ("lr", "schedule", "warmup_steps")},
        "trainer": {"batch_size": TrainerSettings.batch_size},
    }
    default_arguments: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        self.settings = settings  # which `read_keys` may go by
        self.settings = self._without_unread(settings)
        self.start_digest = digest(settings.model.kind)
        self.uses_cache = True
        self._kept: Fitted | None = None

    @classmethod
    def locate(cls, model: ModelSettings) -> Path | None:
        """The folder that `model.name` stands for, downloaded if need be, or None for no files."""
        return None if model.name == model.kind else locate_files(model.name, model.revision)

    @classmethod
    def takes(cls, model: ModelSettings, argument: str) -> bool:
        """Whether that is one of its `model.arguments`."""
        return argument in cls.default_arguments

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        """The slow modules of a run with or without a fit, which one process imports for all."""
        return ()

    @classmethod
    def check_availability(cls, settings: LearnerSettings) -> str:
        """Says where a run would find the model, or raises. Nothing large is downloaded."""
        model = settings.model
        if model.name == model.kind:
            return f"{model.kind} needs no download"
        if Path(model.name).expanduser().is_dir() or cached_folder(model.name, model.revision):
            return f"{model.name} is on this machine"
        check_download(model.name, model.revision)
        return f"{model.name} is on the Hub, and the first run downloads it"

    @property
    def needs_fit(self) -> bool:
        """Whether it cannot answer before a fit on the training rows, which `eval` then does."""
        return False

    @property
    def epochs(self) -> int:
        """Those of its fit in `train`. Each ends with a Dev score, and the fit can pause there."""
        return 0

    @property
    def demonstrations(self) -> tuple[int, Choice]:
        """How many an episode is to bring, and how they are chosen."""
        prompt = self.settings.prompt_in_use
        return (prompt.k, prompt.balance) if self.reads("prompt.k") else (0, False)

    @property
    def retrieves(self) -> bool:
        """Whether an episode is to bring its whole pool, of which each query gets its own rows."""
        return self.demonstrations[1] == "pool"

    @property
    def read_keys(self) -> tuple[str, ...]:
        """The keys and sections that bear on it, of those in `_SECTIONS`."""
        return "model.name", "model.kind", "model.revision", "model.run", "model.arguments"

    def reads(self, key: str) -> bool:
        """Whether a dotted key or a config group has any bearing on it."""
        key = "prompt.labels" if key == "wording" else key
        return key.partition(".")[0] not in _SECTIONS or any(
            f"{key}.".startswith(f"{read}.") or read.startswith(f"{key}.")
            for read in self.read_keys
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """Its `model.arguments`, with the defaults of the others."""
        given = self.settings.model.arguments or {}
        if missing := [name for name in given if withheld({"arguments": {name: given[name]}})]:
            raise ShotcallerError(
                f"model.arguments.{missing[0]} was not stored with the model, since it is a secret "
                "or from the environment: give it again"
            )
        return {**self.default_arguments, **given}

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

    def check_texts(self, tasks: Sequence[EvalTask]) -> None:  # noqa: B027
        """Refuses tasks of the user's own whose texts its tokenizer does not know."""

    def identity(self, suite: Suite, data: TrainingData | None, on_test: bool) -> Identity:
        """What decides its fit and its Dev scores and, if `on_test`, its Test scores as well."""
        kind = self.settings.model.kind
        code = {
            f"the code of the learner {kind}": str(plugin.version)
            for plugin in users_plugins()
            if (plugin.kind, plugin.name) == ("learner", kind)
        }
        changed = self.departures(self.settings, trained=data is not None)
        # Hashed, a mapping is the same in any order, and the text "1" is not the number.
        hashed = [key for key in changed if key in WORDING_SETTINGS or key.startswith(_ARGUMENTS)]
        influences = code | self.automatic_influences(suite, on_test)
        return Identity(changed | {key: digest(changed[key]) for key in hashed}, influences)

    def departures(
        self, settings: LearnerSettings, trained: bool, usual: Mapping[str, Any] = BASELINE
    ) -> dict[str, Any]:
        """The settings that decide its answers, or its training if any, and are not the usual."""
        roles = (Role.PROMPT, Role.TRAINING) if trained else (Role.PROMPT,)
        values = without_automatic(with_role(leaves(settings.config()), *roles))
        if not settings.trainer.lora_rank:
            values.pop("trainer.lora_alpha", None)
        return {
            key: value
            for key, value in values.items()
            if self.reads(key) and (key not in usual or value != usual[key])
        }

    def task_identity(self, task: EvalTask) -> list[object]:
        """What decides its answers to this Test task, if that is not the same for all."""
        return [*self.automatic_changes(task)]

    def automatic_changes(self, task: EvalTask) -> list[str]:
        """What the settings that are "auto" do to this task's episodes and MetaICL's would not.

        Where they do nothing, runs keep the identity that they have under MetaICL's settings.
        """
        k, balance = self.demonstrations
        if self.settings.prompt.balanced == balance or balance != "cover":
            return []
        allows_all = len({row.output.strip() for row in task.pool}) <= k
        return [ALL_LABELS] if allows_all and may_lack_a_label(task.pool, k) else []

    def automatic_influences(self, suite: Suite, on_test: bool) -> dict[str, str]:
        """Those changes in any Dev task and, if `on_test`, in any Test task."""
        # One data set's draws take their demonstrations from any rows outside Test.
        dev = [replace(t, pool=[*t.pool, *t.rows]) if suite.single else t for t in suite.all_dev]
        tasks = (*dev, *(suite.test if on_test else ()))
        return {change: "1" for task in tasks for change in self.automatic_changes(task)}

    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        """The first words of the candidate's name, and the settings that the name must add.

        `data` is what to call the training data, and `was_trained` is said of its start.
        """
        usual = {**BASELINE, **leaves(self.defaults)}
        words = [self.stem] if data in (None, "suite") else [self.stem, str(data)]
        return words, self.departures(self.settings, trained=data is not None, usual=usual)

    @property
    def stem(self) -> str:
        """The short name of what it starts from."""
        model = self.settings.model
        return PurePath(model.name).name + (f"@{model.run[:8]}" if model.run else "")

    def fit(self, start: Path | None, tasks: Sequence[TrainTask], run: FitContext) -> Fit | None:
        """Learns from the tasks' rows, and stores a model for `load` as `MODEL_FOLDER`.

        Returns None if it paused after `run.until_epoch`. A later call continues from there, as it
        does after a kill. It is called only if `needs_fit`, or if there are `epochs`.
        """
        raise NotImplementedError

    @abstractmethod
    def load(self, folder: Path | None) -> Fitted:
        """The model that a fit stored, or else the one that this learner starts from."""

    def load_for_long(self, open_folder: OpenFolder) -> Fitted:
        """The model that it starts from, which stays loaded from one call to the next."""
        if self._kept is None:
            with open_folder() as folder:
                self._kept = self.load(folder)
        return self._kept

    def answer(self, model: Fitted, episode: Episode) -> list[Prediction]:
        """Predictions for a caller's own inputs, which have no answers and are no task's."""
        if episode.demos and not self.demonstrations[0]:
            log.warning("This model reads no demonstrations, so those given are left out.")
            episode = replace(episode, demos=())
        self.check_texts([episode.task])
        return model.predict([episode])[0]

    def needs_code(self, folder: Path | None) -> bool:
        """Whether the model in that folder loads only where its plug-in is registered."""
        return not type(self).__module__.startswith("shotcaller.")

    @property
    def further_bytes(self) -> int:
        """The size of any weights that it needs beside the model in its folder."""
        return 0

    @property
    def libraries(self) -> tuple[str, ...]:
        """The distributions that it needs to answer, beyond those that every learner does."""
        return NEURAL_LIBRARIES if self.needs_files else ()

    def exported_files(self, folder: Path | None, with_rows: bool) -> Mapping[str, Path | str]:
        """An export of the model in `folder`: by name, each file to copy, or its text.

        None may hold users' rows, unless `with_rows` allows it.
        """
        return model_files(folder) if folder else {}

    @abstractmethod
    def card_text(self, folder: Path | None, is_trained: bool) -> CardText:
        """What the card of that export says about the model and its use."""

    def _without_unread(self, settings: LearnerSettings) -> LearnerSettings:
        sections = {}
        for name in _SECTIONS:
            section = getattr(settings, name)
            default = vars(type(section)()) | ({"max_epochs": 0} if name == "trainer" else {})
            unread = {
                key: value for key, value in default.items() if not self.reads(f"{name}.{key}")
            }
            sections[name] = replace(section, **unread)
        arguments = {
            name: value
            for name, value in (sections["model"].arguments or {}).items()
            if self.takes(settings.model, name)
            and (name, value) not in self.default_arguments.items()
        }
        sections["model"] = replace(sections["model"], arguments=arguments or None)
        return replace(settings, **sections)
