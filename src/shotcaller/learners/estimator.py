"""The learner of a user's estimator: anything with `fit(texts, labels)` and `predict(texts)`.

A fitted one is stored with skops if that loads it safely. Otherwise its rows are stored, and the
user's code is fitted on them again whenever it is loaded. No stored file can make code be imported.
"""

import inspect
import json
import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shotcaller import plugins
from shotcaller.atomic import write_whole
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError
from shotcaller.learners.classifier import Classifier, ClassifierLearner, Guess
from shotcaller.learners.linear import reading_classifier
from shotcaller.learners.settings import LearnerSettings, ModelSettings
from shotcaller.markdown import code
from shotcaller.redaction import public, withheld
from shotcaller.wording import listing

log = logging.getLogger(__name__)

_LABELS, _ROWS = "estimator.json", "rows.json"
_TEXTS_COMPARED = 32


@dataclass(frozen=True)
class _Lesson:
    """All that a fit took, beside the user's code."""

    texts: Sequence[str]
    labels: Sequence[str]
    seed: int
    arguments: Mapping[str, Any]
    version: str | None  # of that code

    def fit(self, name: str) -> "_FittedEstimator":
        labels = sorted(set(self.labels))
        with _seeded(self.seed):
            estimator = _new_estimator(name, self.seed, self.arguments)
            if len(labels) > 1:  # most estimators refuse a single one, as demonstrations may have
                with _explained(name, "fit"):
                    estimator.fit(list(self.texts), list(self.labels))
        return _FittedEstimator(name, estimator, labels, self)


class _FittedEstimator(Classifier):
    def __init__(
        self, name: str, estimator: Any, labels: Sequence[str], lesson: _Lesson | None = None
    ) -> None:
        self._name, self._estimator, self._lesson = name, estimator, lesson
        self.labels = tuple(labels)

    def guess(self, texts: Sequence[str]) -> list[Guess]:
        if len(self.labels) == 1:
            return self.likeliest(np.ones((len(texts), 1)))
        with _explained(self._name, "predict"):
            answers = [str(answer) for answer in self._estimator.predict(list(texts))]
        if len(answers) != len(texts) or not {*answers} <= {*self.labels}:
            strange = [answer for answer in answers if answer not in self.labels]
            gave = f"{strange[0]!r:.60}" if strange else f"{len(answers)} answers"
            raise ShotcallerError(
                f"predict of the learner {self._name} gave {gave} for {len(texts)} texts: make it "
                f"give each text one of the labels that fit was given ({listing(self.labels)})"
            )
        if not hasattr(self._estimator, "predict_proba"):
            return [Guess(answer) for answer in answers]
        return list(map(Guess, answers, self._probabilities(texts).tolist()))

    def _probabilities(self, texts: Sequence[str]) -> np.ndarray:
        with _explained(self._name, "predict_proba"):
            found = np.asarray(self._estimator.predict_proba(list(texts)), dtype=float)
            classes = [str(label) for label in getattr(self._estimator, "classes_", self.labels)]
        has_shape = found.shape == (len(texts), len(classes)) and {*classes} == {*self.labels}
        if not has_shape or (found < 0).any() or not np.allclose(found.sum(axis=1), 1, atol=1e-3):
            raise ShotcallerError(
                f"predict_proba of the learner {self._name} gave no probabilities: make it give "
                "each text a row that sums to 1, with the labels sorted or as in `classes_`"
            )
        return found[:, [classes.index(label) for label in self.labels]]

    def save(self, folder: Path) -> None:
        from shotcaller.learners.estimator_store import save_estimator  # noqa: PLC0415

        assert self._lesson is not None
        write_whole(folder / _LABELS, json.dumps({"labels": self.labels}))
        # An estimator may know its own rows by heart, so it is also asked halves of them.
        texts = list(self._lesson.texts[:_TEXTS_COMPARED])
        texts += [text[: len(text) // 2] for text in texts] + [
            text[len(text) // 2 :] for text in texts
        ]
        if save_estimator(self._estimator, folder, texts):
            return
        if not _agree(self.guess(texts), self._lesson.fit(self._name).guess(texts)):
            raise ShotcallerError(
                f"the learner {self._name} has to be fitted again whenever it is loaded, and then "
                "gives other answers: make all its randomness follow the function's `seed`"
            )
        arguments = public(self._lesson.arguments, all_users=True)
        write_whole(folder / _ROWS, json.dumps(vars(self._lesson) | {"arguments": arguments}))


class EstimatorLearner(ClassifierLearner):
    """Whatever is registered as a learner under the name `model.kind`, and is no `Learner`."""

    fitted_files = (_LABELS, "estimator.skops", _ROWS)

    @classmethod
    def takes(cls, model: ModelSettings, argument: str) -> bool:
        # Without the code, an export must keep them all.
        return model.kind not in plugins.names("learner") or _takes(model.kind, argument)

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        return (f"{__name__}_store",) if fits else ()

    @classmethod
    def check_availability(cls, settings: LearnerSettings) -> str:
        if settings.model.name == settings.model.kind:
            plugins.find("learner", settings.model.kind)
        return super().check_availability(settings)

    def check(
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        if not self.learned_labels or (start and (start / _ROWS).exists()):
            _new_estimator(self.settings.model.kind, self.settings.seed, self.arguments)
        super().check(start, suite, data, saved)

    def learn(self, texts: Sequence[str], labels: Sequence[str], seed: int) -> Classifier:
        plugin = plugins.find("learner", self.settings.model.kind)
        # A slice's seed is larger than NumPy's older generator, and so scikit-learn, takes.
        return _Lesson(texts, labels, seed % 2**32, self.arguments, plugin.version).fit(plugin.name)

    def load_fitted(self, folder: Path) -> Classifier:
        name = self.settings.model.kind
        if not (folder / _ROWS).exists():
            from shotcaller.learners.estimator_store import load_estimator  # noqa: PLC0415

            return _FittedEstimator(name, load_estimator(folder), self._labels_in(folder))
        with reading_classifier(folder):
            lesson = _Lesson(**json.loads((folder / _ROWS).read_bytes()))
        if lesson.version != plugins.find("learner", name).version:
            log.warning("The code of the learner %s has changed since this model was scored.", name)
        if withheld({"arguments": lesson.arguments}):
            lesson = replace(lesson, arguments=self.arguments)
        return lesson.fit(name)

    def exported_files(self, folder: Path | None, with_rows: bool) -> Mapping[str, Path | str]:
        files = super().exported_files(folder, with_rows)
        if not with_rows and (why := self._why_it_has_rows(folder)):
            raise ShotcallerError(
                f"the learner {self.settings.model.kind} {why}: add rows=true to put those in the "
                "folder"
            )
        return files

    def needs_code(self, folder: Path | None) -> bool:
        return not (folder and self.learned_labels) or (folder / _ROWS).exists()

    def _why_it_has_rows(self, folder: Path | None) -> str | None:
        if not (folder and self.learned_labels):
            return None
        if (folder / _ROWS).exists():
            return "cannot be stored without a pickle, so it is fitted again from its training rows"
        from shotcaller.learners.estimator_store import holds_rows, load_estimator  # noqa: PLC0415

        held = holds_rows(load_estimator(folder))
        return "keeps training rows, as text or as vectors" if held else None

    def describe(self, folder: Path | None) -> str:
        what = f"The estimator that was registered as the learner {code(self.settings.model.kind)}."
        if not folder or not self.learned_labels:
            return what
        if (folder / _ROWS).exists():
            return f"{what} `{_ROWS}` holds its training rows, on which it is fitted at each load."
        if self._why_it_has_rows(folder):
            return f"{what} `estimator.skops` holds its training rows, as text or as vectors."
        return f"{what} `estimator.skops` holds what it kept of its rows, such as their words."


def _takes(name: str, argument: str) -> bool:
    with suppress(TypeError, ValueError):
        inspect.signature(plugins.find("learner", name).code).bind_partial(**{argument: None})
        return True
    return False


def _new_estimator(name: str, seed: int, arguments: Mapping[str, Any]) -> Any:
    make, seeded = (
        plugins.find("learner", name).code,
        {"seed": seed} if _takes(name, "seed") else {},
    )
    with _explained(name, "the function"):
        estimator = make(**seeded | dict(arguments))
    if not all(callable(getattr(estimator, method, None)) for method in ("fit", "predict")):
        raise ShotcallerError(
            f"the learner {name} returned a {type(estimator).__name__}: return an object with "
            "fit(texts, labels) and predict(texts), such as a scikit-learn pipeline"
        )
    return estimator


def _agree(first: Sequence[Guess], second: Sequence[Guess]) -> bool:
    return all(
        one.label == other.label and np.allclose(one.probabilities, other.probabilities, atol=1e-4)
        for one, other in zip(first, second, strict=True)
    )


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """An estimator without a `random_state` draws from these generators, which are the caller's."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


@contextmanager
def _explained(name: str, part: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ShotcallerError(
            f"{part} of the learner {name} failed ({plugins.describe_fault(error)}): mend it"
        ) from error
