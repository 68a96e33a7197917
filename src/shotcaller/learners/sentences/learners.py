"""The two learners of a sentence encoder with a linear head: one frozen, and one fine-tuned."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from shotcaller.atomic import write_whole
from shotcaller.data.records import EvalTask, TrainTask
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.base import Fit, FitContext, Fitted, Identity
from shotcaller.learners.classifier import Classifier, ClassifierLearner, Guess, training_rows
from shotcaller.learners.hub import commit_of
from shotcaller.learners.linear import LinearHead, reading_classifier
from shotcaller.learners.sentences.layout import (
    Layout,
    encoder_digest,
    encoder_files,
    locate_encoder,
)
from shotcaller.learners.settings import LearnerSettings, ModelSettings
from shotcaller.learners.tuning.user_callbacks import check_callbacks
from shotcaller.learners.vector_cache import cached_vectors
from shotcaller.learners.vocabulary import Vocabulary, vocabulary_of

if TYPE_CHECKING:
    from shotcaller.learners.sentences.encoder import SentenceEncoder
    from shotcaller.learners.sentences.tuning import EncoderTuning

# In the place of a frozen encoder, which would fill the store, a run says where it is.
_REFERENCE = "encoder.json"

# For each text its vector, and in a last column the number of its tokens that were cut off.
Embed = Callable[[Sequence[str]], np.ndarray]


class HeadOnEncoder(Classifier):
    """A linear head on the vectors of an encoder, which `save_encoder` writes beside it."""

    def __init__(
        self, head: LinearHead, embed: Embed, save_encoder: Callable[[Path], None]
    ) -> None:
        self._head, self._embed, self._save_encoder = head, embed, save_encoder
        self.labels = head.labels

    def guess(self, texts: Sequence[str]) -> list[Guess]:
        found = self._embed(texts)
        cut = found[:, -1].astype(int).tolist()
        return self.likeliest(self._head.probabilities(found[:, :-1]), cut)

    def save(self, folder: Path) -> None:
        self._save_encoder(folder)
        self._head.save(folder)


class _EncoderLearner(ClassifierLearner):
    needs_files = True
    fitted_files = ("head.json", "head.safetensors")
    default_arguments: ClassVar = {"C": 100, "prefix": None}

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        super().__init__(settings, start)
        assert start is not None
        strength, self._prefix = self.arguments["C"], self.arguments["prefix"]
        if type(strength) not in (int, float) or not 0 < strength < math.inf:
            raise ShotcallerError(f"model.arguments.C={strength} must be a number above 0")
        if not isinstance(self._prefix, str | None):
            raise ShotcallerError(f"model.arguments.prefix={self._prefix} must be text: quote it")
        self._folder = start
        if self.learned_labels:  # its head suits only the vectors that it was fitted on
            self._folder, self._prefix = _encoder_of(start)
        self._encoder_digest = encoder_digest(self._folder)
        own_prefix = self._prefix if self.learned_labels else None
        self.start_digest = digest(self.start_digest, self._encoder_digest, own_prefix)

    @classmethod
    def locate(cls, model: ModelSettings) -> Path:
        return locate_encoder(model.name, model.revision)

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        return f"{__package__}.encoder", "sklearn.linear_model"

    @property
    def read_keys(self) -> tuple[str, ...]:
        return *super().read_keys, "model.precision", "model.device"

    def check(
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        Layout.read(self._folder)
        super().check(start, suite, data, saved)

    def check_texts(self, tasks: Sequence[EvalTask]) -> None:
        for task in tasks:
            self._vocabulary.check_inputs(
                task.name, [row.input for row in (*task.rows, *task.pool)]
            )

    def load(self, folder: Path | None) -> Fitted:
        model = super().load(folder)
        model.facts = self._facts
        return model

    def exported_files(self, folder: Path | None, with_rows: bool) -> Mapping[str, Path | str]:
        head = super().exported_files(folder, with_rows)
        return {**encoder_files(self._folder, self._prefix), **head}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        key = self._encoder_digest
        return vocabulary_of(key, self._folder, self.stem, Layout.read(self._folder).lower_case)

    @cached_property
    def _facts(self) -> dict[str, str]:
        from shotcaller.learners.neural.devices import find_device  # noqa: PLC0415
        from shotcaller.learners.neural.precision import choose_precision  # noqa: PLC0415

        device = find_device(self.settings.model.device)
        precision = choose_precision(self.settings.model.precision, device)
        return {"device": str(device), "precision": precision}

    def _load_encoder(
        self, folder: Path, prefix: str | None, trainable: bool = False
    ) -> "SentenceEncoder":
        from shotcaller.learners.sentences.encoder import SentenceEncoder  # noqa: PLC0415

        model = self.settings.model
        return SentenceEncoder(folder, model.name, model.device, model.precision, prefix, trainable)


class EmbeddingLearner(_EncoderLearner):
    """Logistic regression on a frozen encoder's vectors, which runs share through the cache."""

    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        (stem, *words), changed = super().naming(data, was_trained)
        return [stem, *([] if self.learned_labels else ["frozen"]), *words], changed

    def learn(self, texts: Sequence[str], labels: Sequence[str], seed: int) -> Classifier:
        vectors = self._embed(texts)[:, :-1]
        head = LinearHead.fit(vectors, labels, self.arguments["C"], calibrated=True)
        return HeadOnEncoder(head, self._embed, self._save_reference)

    def load_fitted(self, folder: Path) -> Classifier:
        return HeadOnEncoder(LinearHead.load(folder), self._embed, self._save_reference)

    def describe(self, folder: Path | None) -> str:
        return "The encoder {base}, unchanged, with a linear classifier of its vectors."

    @cached_property
    def _encoder(self) -> "SentenceEncoder":
        """It is not loaded at all if the cache has every vector."""
        return self._load_encoder(self._folder, self._prefix)

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        key = digest(self._encoder_digest, self._prefix, self._facts["precision"])
        return cached_vectors(
            key if self.uses_cache else None, texts, lambda new: self._encoder.embed_and_cut(new)
        )

    def _save_reference(self, folder: Path) -> None:
        reference = {
            "name": self.settings.model.name,
            "revision": commit_of(self._folder),
            "digest": self._encoder_digest,
            "prefix": self._prefix,
        }
        write_whole(folder / _REFERENCE, json.dumps(reference))


class EncoderLearner(_EncoderLearner):
    """An encoder that is fine-tuned on the labels, and then gets a logistic regression."""

    is_calibrated = False  # its vectors have learned every training row, so none can be held out
    default_arguments: ClassVar = {**_EncoderLearner.default_arguments, "choose_epoch": True}
    defaults: ClassVar = {
        "optim": {"lr": 1e-4, "schedule": "linear", "warmup_steps": 0.1},
        "trainer": {"batch_size": 32},
    }

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        return *super().imports(fits), *([f"{__package__}.tuning"] if fits else [])

    @property
    def epochs(self) -> int:
        if not isinstance(chooses := self.arguments["choose_epoch"], bool):
            raise ShotcallerError(f"model.arguments.choose_epoch={chooses} must be true or false")
        return self.settings.trainer.max_epochs if self.has_training_rows and chooses else 0

    @property
    def read_keys(self) -> tuple[str, ...]:
        keys = list(super().read_keys)
        if self.has_training_rows or not self.learned_labels:
            keys.append("trainer.max_epochs")
            if self.settings.trainer.max_epochs:
                keys += ["optim", "trainer.batch_size", "trainer.accumulate_grad_batches"]
        if self.epochs:
            keys += ["trainer.save_every_seconds", "trainer.callbacks"]
        return tuple(keys)

    def identity(self, suite: Suite, data: TrainingData | None, on_test: bool) -> Identity:
        changed, influences = super().identity(suite, data, on_test)
        callbacks = check_callbacks(self.settings.trainer.callbacks) if data else {}
        code = {f"the code of {name}": value for name, value in callbacks.items()}
        return Identity(changed, {**influences, **code})

    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        (stem, *words), changed = super().naming(data, was_trained)
        if self.learned_labels and not data:
            return [stem], changed
        if self.settings.trainer.max_epochs:
            return [stem, "fine-tuned", *words], changed
        del changed["trainer.max_epochs"]
        return [stem, "frozen with label names", *words], changed

    def fit(self, start: Path | None, tasks: Sequence[TrainTask], run: FitContext) -> Fit | None:
        from shotcaller.learners.tuning.epochs import tune  # noqa: PLC0415

        rows = training_rows(tasks, run.labels)
        tuning = self._tuning([row.input for row in rows], [row.output for row in rows], run.seed)
        return tune(tuning, tuning.rows, tuning.classifier, run, chooses=bool(self.epochs))

    def learn(self, texts: Sequence[str], labels: Sequence[str], seed: int) -> Classifier:
        from shotcaller.learners.tuning.fitting import fit, leaving_no_trace  # noqa: PLC0415

        with leaving_no_trace():
            tuning = self._tuning(texts, labels, seed)
            fit(tuning, tuning.rows, callbacks=[])
        return tuning.classifier()

    def load_fitted(self, folder: Path) -> Classifier:
        encoder = self._load_encoder(folder, prefix=None)
        return HeadOnEncoder(LinearHead.load(folder), encoder.embed_and_cut, encoder.save)

    def describe(self, folder: Path | None) -> str:
        state = "fine-tuned" if self.learned_labels else "to be fine-tuned"
        return f"The encoder {{base}}, {state}, with a linear classifier of its vectors."

    def _tuning(self, texts: Sequence[str], labels: Sequence[str], seed: int) -> "EncoderTuning":
        from shotcaller.learners.sentences.tuning import EncoderTuning  # noqa: PLC0415
        from shotcaller.learners.tuning.epochs import make_products_repeatable  # noqa: PLC0415

        make_products_repeatable()
        encoder = self._load_encoder(self._folder, self._prefix, trainable=True)
        return EncoderTuning(encoder, texts, labels, self.settings, self.arguments["C"], seed)


def _encoder_of(fitted: Path) -> tuple[Path, str | None]:
    """The folder of a head's encoder, and the prefix if that is not the encoder's own."""
    if not (fitted / _REFERENCE).exists():
        return fitted, None
    with reading_classifier(fitted):
        reference = json.loads((fitted / _REFERENCE).read_bytes())
        name, revision, hashed, prefix = map(
            reference.__getitem__, ("name", "revision", "digest", "prefix")
        )
    folder = locate_encoder(name, revision)
    if encoder_digest(folder) != hashed:
        raise ShotcallerError(
            f"the encoder {name} has changed since this classifier was fitted on its vectors: "
            "put the earlier files back, or train again"
        )
    return folder, prefix
