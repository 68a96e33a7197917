"""The zero-shot learner: a text's label is the one whose sentence the text most entails."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.base import CardText, Fitted, Learner, RowCounter, uncounted
from shotcaller.learners.files import locate_model, model_digest
from shotcaller.learners.linear import reading_classifier, softmax
from shotcaller.learners.lm.prompts.checking import check_names, check_rows, rows_by_task
from shotcaller.learners.settings import LearnerSettings, ModelSettings
from shotcaller.learners.texts import as_words
from shotcaller.learners.vector_cache import cached_vectors
from shotcaller.learners.vocabulary import vocabulary_of
from shotcaller.markdown import code
from shotcaller.scoring.records import Prediction
from shotcaller.wording import listing

if TYPE_CHECKING:
    from shotcaller.learners.entailment_model import Entailment

_PLACEHOLDER = re.compile(r"\{(label)?\}")
_PAIRS_AT_ONCE = 2**16  # for which the whole cache is read once
_PAIRS_PER_STEP = 256  # of the progress bar


class EntailmentLearner(Learner):
    """A model that was trained on natural language inference. It learns from no rows."""

    answers_untrained = needs_files = True
    default_arguments: ClassVar = {"hypothesis": "This example is {}."}

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        super().__init__(settings, start)
        assert start is not None
        self.start_digest = digest(settings.model.kind, model_digest(start))
        self._vocabulary = vocabulary_of(self.start_digest, start, self.stem)
        hypothesis = self.arguments["hypothesis"]
        if not isinstance(hypothesis, str) or not _PLACEHOLDER.search(hypothesis):
            raise ShotcallerError(
                f"model.arguments.hypothesis={hypothesis} has no place for the label: write a "
                """sentence with {} in it, as in 'model.arguments.hypothesis="It is about {}."'"""
            )

    @classmethod
    def locate(cls, model: ModelSettings) -> Path:
        return locate_model(model.name, model.revision)

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        return (f"{__name__}_model",)

    @property
    def read_keys(self) -> tuple[str, ...]:
        return *super().read_keys, "model.precision", "model.device", "prompt.labels"

    def check(
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        assert start is not None
        entailment_column(start, self.settings.model.name)
        tasks = (*suite.test, *suite.all_dev)
        for task in tasks:
            if not all(row.options for row in task.rows):
                remedy = "use a language model" if suite.single else "leave that task out"
                raise ShotcallerError(
                    f"{self.stem} picks among options, but the answers of {task.name} are "
                    f"free-form: {remedy}, or if they are labels, set "
                    "suite.files.kind=classification"
                )
        check_rows(self.settings.prompt, rows_by_task(tasks))
        if suite.single or len(suite.splits) > 1:  # otherwise a name may be of the other split
            check_names(self.settings.prompt, rows_by_task(tasks))
        if self.settings.has_own_data:
            self.check_texts(tasks)

    def check_texts(self, tasks: Sequence[EvalTask]) -> None:
        for task in tasks:
            words = self.settings.prompt.wording(task.name).words
            self._vocabulary.check_inputs(
                task.name, [row.input for row in (*task.rows, *task.pool)]
            )
            self._vocabulary.check_options(task.name, [words(row.options) for row in task.rows])

    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        words, changed = super().naming(data, was_trained)
        return [*words, "zero-shot"], changed

    def load(self, folder: Path | None) -> Fitted:
        assert folder is not None
        model = self.settings.model
        network = _network(self.start_digest, folder, model.name, model.device, model.precision)
        return _ZeroShot(self, network)

    def card_text(self, folder: Path | None, is_trained: bool) -> CardText:
        front_matter = {
            "library_name": "transformers",
            "pipeline_tag": "zero-shot-classification",
            "tags": ["shotcaller"],
        }
        how = (
            f"Each label is put into the sentence {code(self.arguments['hypothesis'])}, and the "
            "one whose sentence the text most entails is the answer. Without options, it chooses "
            "among the labels in `shotcaller.json`, if that has any."
        )
        return CardText(front_matter, "The weights of {base}, unchanged.", [how])


def entailment_column(folder: Path, name: str) -> int:
    """Which of the outputs of the model in that folder means entailment."""
    with reading_classifier(folder):
        labels = json.loads((folder / "config.json").read_bytes()).get("id2label", {})
    columns = [int(at) for at, label in labels.items() if label.lower().startswith("entail")]
    if len(columns) != 1:
        known = listing(labels.values()) or "its outputs"
        raise ShotcallerError(
            f"model.name={name} has no entailment label among {known}: "
            "name a model that was trained on NLI, such as facebook/bart-large-mnli"
        )
    return columns[0]


@lru_cache(maxsize=2)  # the candidates that word one model differently share it
def _network(content: str, folder: Path, *settings: Any) -> "Entailment":
    from shotcaller.learners.entailment_model import Entailment  # noqa: PLC0415

    return Entailment(folder, *settings)


class _ZeroShot(Fitted):
    def __init__(self, learner: EntailmentLearner, network: "Entailment") -> None:
        self._learner, self._network = learner, network
        self.facts = {"device": str(network.device), "precision": network.precision}

    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        predicted: list[list[Prediction]] = [[] for _ in episodes]
        with counter(sum(len(episode.rows) for episode in episodes)) as advance:
            for episode, predictions in zip(episodes, predicted, strict=True):
                counts = [len(episode.task.rows[row].options) for row in episode.rows]
                if not all(counts):
                    raise ShotcallerError("this model picks among options: give it some")
                step = max(1, _PAIRS_AT_ONCE // max(counts, default=1))
                for start in range(0, len(counts), step):
                    rows = episode.rows[start : start + step]
                    predictions += self._predict(episode, rows, advance)
        return predicted

    def _predict(
        self, episode: Episode, indices: Sequence[int], advance: Callable[[int], None]
    ) -> list[Prediction]:
        task, learner = episode.task, self._learner
        wording, rows = learner.settings.prompt.wording(task.name), [task.rows[i] for i in indices]
        before_and_after = _PLACEHOLDER.split(learner.arguments["hypothesis"])[::2]
        pairs = [
            json.dumps([row.input, as_words(word).join(before_and_after)])
            for row in rows
            for word in wording.words(row.options)
        ]
        key = digest(learner.start_digest, self._network.precision) if learner.uses_cache else None
        computed = 0

        def rows_done() -> int:
            return computed * len(rows) // len(pairs)

        def compute(texts: list[str]) -> np.ndarray:
            nonlocal computed
            parts = []
            for start in range(0, len(texts), _PAIRS_PER_STEP):
                parts.append(self._compute(texts[start : start + _PAIRS_PER_STEP]))
                before, computed = rows_done(), computed + len(parts[-1])
                advance(rows_done() - before)
            return np.vstack(parts)

        of_pairs = cached_vectors(key, pairs, compute)
        advance(len(rows) - rows_done())
        ends = np.cumsum([len(row.options) for row in rows])[:-1]
        predictions = []
        for index, row, found in zip(indices, rows, np.split(of_pairs, ends), strict=True):
            [shares] = softmax(found[None, :, 0].astype(float))
            predictions.append(
                Prediction(
                    *(task.name, episode.demo_seed, index, row.options[shares.argmax()]),
                    cut_input=int(found[:, 1].max()),
                    probabilities=tuple(shares.tolist()),
                )
            )
        return predictions

    def _compute(self, texts: list[str]) -> np.ndarray:
        """For each pair, its logit and the tokens that were cut off."""
        pairs = [tuple(json.loads(text)) for text in texts]
        logits = self._network.logits(pairs)
        if not np.isfinite(logits).all():
            raise ShotcallerError("the model's scores are not finite: set model.precision=float32")
        return np.column_stack([logits, self._network.cut_tokens(pairs)])
