"""What the learners share that pick a label after learning from labelled texts.

Under `suite=single` such a learner is fitted once, on the draw's training rows, and stored. In a
suite of tasks nothing is stored, and it is fitted anew on the demonstrations of each episode.
"""

import json
import logging
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shotcaller.data.episodes import Episode, rows_by_demonstrations
from shotcaller.data.records import Example, TrainTask, labels_of
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners import MODEL_FOLDER
from shotcaller.learners.base import (
    CardText,
    Fit,
    FitContext,
    Fitted,
    Learner,
    RowCounter,
    uncounted,
)
from shotcaller.learners.files import file_hashes, model_files
from shotcaller.learners.linear import reading_classifier
from shotcaller.learners.manifest import read_manifest
from shotcaller.learners.settings import LearnerSettings
from shotcaller.roles import BASELINE
from shotcaller.scoring.records import Prediction
from shotcaller.wording import listing

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 4096


class Guess(NamedTuple):
    """A classifier's answer to one text."""

    label: str
    probabilities: Sequence[float] = ()  # of the classifier's labels, if it has any
    cut: int = 0  # tokens of the text that it did not read


class Classifier(Fitted):
    """A model of texts that has learned its `labels`, which have no outer spaces."""

    @abstractmethod
    def guess(self, texts: Sequence[str]) -> list[Guess]:
        """One for each text."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the files that its learner loads it from."""

    def likeliest(self, probabilities: np.ndarray, cut: Sequence[int] = ()) -> list[Guess]:
        """The guesses that an array of texts x labels makes."""
        rows = zip(probabilities, cut or [0] * len(probabilities), strict=True)
        return [Guess(self.labels[row.argmax()], row.tolist(), count) for row, count in rows]

    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        predicted: list[list[Prediction]] = [[] for _ in episodes]
        with counter(sum(len(episode.rows) for episode in episodes)) as advance:
            for episode, predictions in zip(episodes, predicted, strict=True):
                for start in range(0, len(episode.rows), _ROWS_AT_ONCE):
                    rows = episode.rows[start : start + _ROWS_AT_ONCE]
                    guesses = self.guess([episode.task.rows[row].input for row in rows])
                    pairs = zip(rows, guesses, strict=True)
                    predictions += [self._among_options(episode, *pair) for pair in pairs]
                    advance(len(rows))
        return predicted

    def _among_options(self, episode: Episode, row: int, guess: Guess) -> Prediction:
        """A row's options may lack labels that were learned, and have others that were not."""
        options = episode.task.rows[row].options or self.labels
        share_of = dict(zip(self.labels, guess.probabilities, strict=False))
        shares = [share_of.get(option.strip(), 0.0) for option in options]
        total = sum(shares)
        next_best = options[shares.index(max(shares))] if total else guess.label
        return Prediction(
            episode.task.name,
            episode.demo_seed,
            row,
            next((option for option in options if option.strip() == guess.label), next_best),
            k=len(episode.demos),
            cut_input=guess.cut,
            probabilities=tuple(share / total for share in shares) if total else (),
        )


class _FromDemonstrations(Fitted):
    """Fits a classifier on each episode's demonstrations, with its demonstration seed."""

    def __init__(self, learn: Callable[[Sequence[Example], int], Classifier]) -> None:
        self._learn = lru_cache(maxsize=1)(learn)  # a Predictor is given the same ones again

    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        predicted = []
        with counter(sum(len(episode.rows) for episode in episodes)) as advance:
            for episode in episodes:
                # A caller's own inputs are not scored, so they may be among the demonstrations.
                parts = rows_by_demonstrations(episode) if episode.task.name else [episode]
                found = [one for part in parts for one in self._predict(part)]
                predicted.append(sorted(found, key=lambda prediction: prediction.row))
                advance(len(found))
        return predicted

    def _predict(self, episode: Episode) -> list[Prediction]:
        if not episode.demos:
            where = f"task {episode.task.name} has" if episode.task.name else "it was given"
            raise ShotcallerError(
                f"this classifier learns from demonstrations, and {where} none: give it some"
            )
        return self._learn(episode.demos, episode.demo_seed).predict([episode])[0]


class ClassifierLearner(Learner):
    """A learner of labels. It may start from a model that an earlier run has fitted.

    Attributes:
        fitted_files: What a fit stores, of which the first is a JSON object with the `labels`.
        learned_labels: Those of the model that it starts from, if that is fitted.
    """

    is_calibrated = True
    fitted_files: ClassVar[tuple[str, ...]]

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        self._kind = settings.model.kind
        self.learned_labels = self._labels_in(start)
        super().__init__(settings, start)
        hashes = file_hashes(start, self.fitted_files) if start else {}
        self.start_digest = digest(settings.model.kind, hashes)

    @abstractmethod
    def learn(self, texts: Sequence[str], labels: Sequence[str], seed: int) -> Classifier:
        """A classifier of those labels, of which there is one for each text."""

    @abstractmethod
    def load_fitted(self, folder: Path) -> Classifier:
        """The classifier that was saved there."""

    @abstractmethod
    def describe(self, folder: Path | None) -> str:
        """For a model card, what the model is and what its files reveal. See `CardText.summary`."""

    @property
    def has_training_rows(self) -> bool:
        """Whether the suite is one data set, and so has rows to be fitted on once."""
        return self.settings.suite.name == "single"

    @property
    def needs_fit(self) -> bool:
        return self.has_training_rows and not self.learned_labels

    @property
    def read_keys(self) -> tuple[str, ...]:
        if self.has_training_rows:
            return *super().read_keys, "train_data"
        return *super().read_keys, *(() if self.learned_labels else ("prompt.k", "prompt.balanced"))

    def departures(
        self, settings: LearnerSettings, trained: bool, usual: Mapping[str, Any] = BASELINE
    ) -> dict[str, Any]:
        # Learning from demonstrations is training too.
        return super().departures(settings, trained or not self.learned_labels, usual)

    def check(
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        for task in (*suite.test, *suite.all_dev):
            if task.kind != "classification":
                remedy = "use a language model" if suite.single else "leave that task out"
                raise ShotcallerError(
                    f"{self.stem} picks among labels, but the answers of {task.name} are "
                    f"{task.kind}: {remedy}, or if they are labels, set "
                    "suite.files.kind=classification"
                )
            if (
                self.learned_labels
                and not data
                and not {*labels_of(task.rows)} & {*self.learned_labels}
            ):
                raise ShotcallerError(
                    f"{self.stem} has learned the labels {listing(self.learned_labels)}, and "
                    f"{task.name} has none of them: train a model on that task"
                )
        if self.settings.has_own_data:
            self.check_texts((*suite.test, *suite.all_dev))
        if data:
            rows = training_rows(data.sample(self.settings.split_seed).tasks, suite.labels)
            _warn_of_unlearned(frozenset(suite.labels) - {row.output for row in rows})
        elif not self.learned_labels and not self.settings.prompt.k:
            raise ShotcallerError(
                f"{self.stem} learns each task from its demonstrations, and prompt.k=0 gives it "
                "none: raise prompt.k, or use suite=single"
            )

    def fit(self, start: Path | None, tasks: Sequence[TrainTask], run: FitContext) -> Fit | None:
        classifier = self._learn_rows(training_rows(tasks, run.labels), run.seed)
        with run.writing(MODEL_FOLDER) as folder:
            classifier.save(folder)
        return Fit()

    def load(self, folder: Path | None) -> Fitted:
        if folder and self._labels_in(folder):
            return self.load_fitted(folder)
        return _FromDemonstrations(self._learn_rows)

    def answer(self, model: Fitted, episode: Episode) -> list[Prediction]:
        lists = {row.options for row in episode.task.rows}
        asked = {option.strip() for options in lists for option in options}
        if model.labels and (unknown := sorted(asked - set(model.labels))):
            raise ShotcallerError(
                f"this classifier has not learned the label {unknown[0]!r}: take the options from "
                f"its labels ({listing(model.labels)})"
            )
        return super().answer(model, episode)

    def exported_files(self, folder: Path | None, with_rows: bool) -> Mapping[str, Path | str]:
        return model_files(folder, self.fitted_files) if folder and self.learned_labels else {}

    def card_text(self, folder: Path | None, is_trained: bool) -> CardText:
        front_matter = {"pipeline_tag": "text-classification", "tags": ["shotcaller", "few-shot"]}
        anew = " It is fitted anew on its demonstrations." * (not self.learned_labels)
        return CardText(front_matter, self.describe(folder) + anew, [])

    def _learn_rows(self, rows: Sequence[Example], seed: int) -> Classifier:
        return self.learn(
            [row.input for row in rows], [row.output for row in _stripped(rows)], seed
        )

    def _labels_in(self, folder: Path | None) -> tuple[str, ...]:
        if not folder or not (path := folder / self.fitted_files[0]).exists():
            return ()
        if (manifest := read_manifest(folder)) and manifest.kind != self._kind:
            return ()  # as when a tuned encoder is to be the frozen one of another task
        with reading_classifier(folder):
            return tuple(json.loads(path.read_bytes())["labels"])


def training_rows(tasks: Sequence[TrainTask], labels: Collection[str]) -> list[Example]:
    """Those of the tasks' rows that have one of the labels. The others teach it nothing."""
    known = set(labels)
    rows = [row for task in tasks for row in _stripped(task.rows) if row.output in known]
    if not rows:
        raise ShotcallerError(
            f"a classifier learns only from rows with the task's labels ({listing(labels)}), and "
            "train_data has none: leave out train_data, to learn from the file's own rows"
        )
    return rows


@cache  # every candidate of a sweep is checked
def _warn_of_unlearned(labels: frozenset[str]) -> None:
    if labels:
        log.warning(
            "No training row has the label %s, so a classifier cannot give it.",
            listing(sorted(labels)),
        )


def _stripped(rows: Sequence[Example]) -> list[Example]:
    return [replace(row, output=row.output.strip()) for row in rows]
