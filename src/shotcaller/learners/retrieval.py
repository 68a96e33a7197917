"""Retrieved demonstrations: each query is shown the rows of a pool that are most like it.

An episode brings its whole pool as its demonstrations. It is asked as one episode for each row, so
the model that answers knows nothing of retrieval.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shotcaller.data.copies import Copies
from shotcaller.data.episodes import Episode
from shotcaller.data.findings import Finding
from shotcaller.data.records import EvalTask, Example, TrainTask, labels_of
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.base import Fitted, RowCounter, uncounted
from shotcaller.learners.files import LICENCE_FILES, model_files
from shotcaller.learners.manifest import read_manifest
from shotcaller.learners.sentences.layout import (
    Layout,
    encoder_digest,
    encoder_files,
    locate_encoder,
)
from shotcaller.learners.settings import LearnerSettings
from shotcaller.learners.vector_cache import cached_vectors
from shotcaller.learners.vocabulary import vocabulary_of
from shotcaller.scoring.answers import answer_end
from shotcaller.scoring.records import Prediction, SplitResult

if TYPE_CHECKING:
    from shotcaller.learners.sentences.encoder import SentenceEncoder

log = logging.getLogger(__name__)

ENCODER_FOLDER = "retriever"  # in an export

Rows = tuple[Example, ...]


class Retriever:
    """The encoder of `prompt.encoder`, which is loaded only for texts that the cache lacks.

    An export in `start` has a copy of its own. `uses_cache` says whether vectors may go to disk.
    """

    def __init__(
        self, settings: LearnerSettings, start: Path | None, uses_cache: Callable[[], bool]
    ) -> None:
        self._settings, self._prompt, self._uses_cache = settings, settings.prompt, uses_cache
        manifest = read_manifest(start) if start and (start / ENCODER_FOLDER).is_dir() else None
        with _as_fault_of_encoder():
            if start and manifest and manifest.prompt.encoder == self._prompt.encoder:
                self.folder = start / ENCODER_FOLDER
            else:
                self.folder = locate_encoder(self._prompt.encoder)
            self._layout, self.digest = Layout.read(self.folder), encoder_digest(self.folder)
        self._pool: tuple[object, np.ndarray, Copies] | None = None  # the last one

    def check_texts(self, task: EvalTask) -> None:
        """Refuses a task that the encoder cannot read, whose rows would all seem alike."""
        name, lower_case = self._prompt.encoder, self._layout.lower_case
        texts = self._texts(task.name, (*task.rows, *task.pool))
        with _as_fault_of_encoder():
            vocabulary_of(self.digest, self.folder, name, lower_case).check_inputs(task.name, texts)

    def nearest(
        self, task: str, queries: Sequence[Example], pool: Sequence[Example], loads: bool = True
    ) -> list[Rows]:
        """For each query its `prompt.k` rows of the pool, by cosine, with the nearest last.

        None is its copy or of its group, and its answer is not read. Without `loads`, a vector that
        the cache lacks raises LookupError.
        """
        if not (pool and queries):
            return [()] * len(queries)
        texts = self._texts(task, pool)
        key = texts, [(row.options, row.group, row.unit) for row in pool]
        if (last := self._pool) is None or last[0] != key:
            last = self._pool = key, self._vectors(texts, loads), Copies(pool)
        asked = self._vectors(self._texts(task, queries), loads)
        return self._search(queries, asked, pool, *last[1:])

    def within(self, tasks: Sequence[TrainTask]) -> dict[str, list[Rows]]:
        """The same for each row of each task, among the task's other rows."""
        # All at once, since each call reads the whole cache, and tasks may be thousands.
        texts = [text for task in tasks for text in self._texts(task.name, task.rows)]
        parts = np.split(self._vectors(texts), np.cumsum([len(task.rows) for task in tasks])[:-1])
        return {
            task.name: self._search(task.rows, its, task.rows, its, Copies(task.rows))
            for task, its in zip(tasks, parts, strict=True)
        }

    def row_by_row(self, episode: Episode, loads: bool = True) -> list[Episode]:
        """An episode for each row, with its neighbours, and perhaps only their labels as options.

        Without `loads`, any rows stand in for neighbours that the cache cannot tell.
        """
        task, pool, prompt = episode.task, episode.demos, self._prompt
        rows, queries = list(task.rows), [task.rows[index] for index in episode.rows]
        try:
            shown = self.nearest(task.name, queries, pool, loads)
        except _NotCachedError:
            shown = [pool[:: max(len(pool) // prompt.k, 1)][: prompt.k]] * len(queries)
        if prompt.narrow and labels_of(pool):
            for index, query, demos in zip(episode.rows, queries, shown, strict=True):
                if prompt.narrows(len(query.options)):
                    labels = {demo.output.strip() for demo in demos}
                    kept = tuple(option for option in query.options if option.strip() in labels)
                    rows[index] = replace(query, options=kept or query.options)
        task = replace(task, rows=rows, answer_end=task.answer_end or answer_end(task))
        return [
            Episode(task, episode.demo_seed, demos, (index,))
            for index, demos in zip(episode.rows, shown, strict=True)
        ]

    def exported_files(self) -> dict[str, Path | str]:
        """The encoder's, by their names in an export."""
        files = encoder_files(self.folder) | model_files(self.folder, LICENCE_FILES)
        return {f"{ENCODER_FOLDER}/{name}": content for name, content in files.items()}

    def _search(
        self,
        queries: Sequence[Example],
        asked: np.ndarray,
        pool: Sequence[Example],
        vectors: np.ndarray,
        copies: Copies,
    ) -> list[Rows]:
        k, found = self._prompt.k, []
        for query, vector in zip(queries, asked, strict=True):
            barred = copies.of(query)
            order = np.argsort(-(vectors @ vector), kind="stable")[: k + len(barred)].tolist()
            found.append(tuple(pool[at] for at in order if at not in barred)[:k][::-1])
        return found

    def _texts(self, task: str, rows: Sequence[Example]) -> list[str]:
        """Each input, and any columns that the template reads."""
        wording = self._prompt.wording(task)
        return [" ".join([row.input, *wording.column_values(row).values()]) for row in rows]

    def _vectors(self, texts: Sequence[str], loads: bool = True) -> np.ndarray:
        def compute(new: list[str]) -> np.ndarray:
            if not loads:
                raise _NotCachedError
            return self._encoder.embed_and_cut(new)

        # The key of a frozen encoder with a head, so that the two embed a text once between them.
        key = digest(self.digest, None, "float32") if self._uses_cache() else None
        vectors = cached_vectors(key, texts, compute)[:, :-1]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))

    @cached_property
    def _encoder(self) -> "SentenceEncoder":
        """In float32 on every device, so that an export finds the neighbours that Test did."""
        from shotcaller.learners.sentences.encoder import SentenceEncoder  # noqa: PLC0415
        from shotcaller.learners.tuning.ranks import on_local_device  # noqa: PLC0415

        device = on_local_device(self._settings.model).device
        with _as_fault_of_encoder():
            return SentenceEncoder(self.folder, self._prompt.encoder, device, "float32")


class Retrieving(Fitted):
    """Any model that reads demonstrations, asked with each row's own."""

    def __init__(self, model: Fitted, retriever: Retriever) -> None:
        self._model, self._retriever = model, retriever
        self.facts, self.length_limit = model.facts, model.length_limit

    def predict(
        self, episodes: Sequence[Episode], counter: RowCounter = uncounted
    ) -> list[list[Prediction]]:
        parts = [self._retriever.row_by_row(episode) for episode in episodes]
        answers = iter(self._model.predict([one for its in parts for one in its], counter))
        return [
            [_among_all_options(next(answers)[0], one.task, episode.task) for one in its]
            for episode, its in zip(episodes, parts, strict=True)
        ]

    def score(
        self,
        episodes: Sequence[Episode],
        counter: RowCounter = uncounted,
        stored: Mapping[int, list[Prediction]] | None = None,
    ) -> SplitResult:
        result = super().score(episodes, counter, stored)
        predicted = result.predictions
        if lost := sum(map(_lost_its_label, predicted)):
            log.info(
                "  %d of %d rows count as wrong, as prompt.narrow left out their label",
                *(lost, len(predicted)),
            )
        return result

    def reused(self, prediction: Prediction) -> Prediction:
        return self._model.reused(prediction)

    def findings(self, task: EvalTask, predictions: Sequence[Prediction]) -> list[Finding]:
        return self._model.findings(task, predictions)


def _among_all_options(prediction: Prediction, narrowed: EvalTask, task: EvalTask) -> Prediction:
    """With a loss and a probability for each of the row's own options.

    Those that were left out may yet be right. By Laplace's rule, a label that none of k neighbours
    has is the next one with a chance of 1 in k + 2, so they share that.
    """
    offered, options = narrowed.rows[prediction.row].options, task.rows[prediction.row].options
    if offered == options:
        return prediction
    loss_of = dict(zip(offered, prediction.losses, strict=False))
    share_of = dict(zip(offered, prediction.probabilities, strict=False))
    rest = 1 / (max(prediction.k, len(offered)) + 2)
    each = rest / (len(options) - len(offered))
    shares = ((1 - rest) * share_of[option] if option in share_of else each for option in options)
    return replace(
        prediction,
        losses=tuple(map(loss_of.get, options)) if loss_of else (),
        probabilities=tuple(shares) if share_of else (),
        offered=offered,
    )


def _lost_its_label(prediction: Prediction) -> bool:
    offered = {option.strip() for option in prediction.offered or ()}
    return bool(offered) and offered.isdisjoint(map(str.strip, prediction.answers))


class _NotCachedError(LookupError):
    """A vector would take the encoder."""


@contextmanager
def _as_fault_of_encoder() -> Iterator[None]:
    """What is said of any model's files names the key that most models have."""
    try:
        yield
    except ShotcallerError as error:
        raise ShotcallerError(str(error).replace("model.name", "prompt.encoder")) from error
