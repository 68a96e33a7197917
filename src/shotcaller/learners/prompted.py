"""What the learners share that answer after demonstrations: local and served language models."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from shotcaller.data.episodes import Choice, Episode, choose_demonstrations
from shotcaller.data.records import EvalTask, Example, rows_digest
from shotcaller.data.suites import Suite
from shotcaller.learners.base import NEURAL_LIBRARIES, Fitted, Identity, Learner
from shotcaller.learners.lm.prompts.settings import MOST_OPTIONS
from shotcaller.learners.retrieval import ENCODER_FOLDER, Retriever, Retrieving
from shotcaller.learners.settings import LearnerSettings
from shotcaller.markdown import code
from shotcaller.roles import BASELINE

log = logging.getLogger(__name__)


class PromptedLearner(Learner):
    """Its demonstrations are an episode's random ones, or else each query's nearest.

    Attributes:
        retriever: None unless `prompt.demonstrations=nearest`.
    """

    answers_untrained = True

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        super().__init__(replace(settings, prompt=settings.prompt.without_idle_keys()), start)
        self.retriever = None
        if self.settings.prompt.retrieves:
            self.retriever = Retriever(self.settings, start, lambda: self.uses_cache)

    @property
    def demonstrations(self) -> tuple[int, Choice]:
        return (self.settings.prompt.k, "pool") if self.retriever else super().demonstrations

    def retrieving(self, model: Fitted) -> Fitted:
        """The model as it is to be asked."""
        return Retrieving(model, self.retriever) if self.retriever else model

    def check_texts(self, tasks: Sequence[EvalTask]) -> None:
        if self.retriever:
            for task in tasks:
                self.retriever.check_texts(task)

    def departures(
        self, settings: LearnerSettings, trained: bool, usual: Mapping[str, Any] = BASELINE
    ) -> dict[str, Any]:
        changed = super().departures(settings, trained, usual)
        return {k: PurePath(v).name if k == "prompt.encoder" else v for k, v in changed.items()}

    def with_retrieval(self, identity: Identity, suite: Suite) -> Identity:
        """The identity with the content of the encoder, in the place of its name, and the pool."""
        if not self.retriever:
            return identity
        found = {"the files of prompt.encoder": self.retriever.digest}
        if suite.single:  # a suite that is loaded for Test alone has no hash of these
            rows = suite.single.training(0, on_all_rows=bool(suite.folds)).rows
            found["the rows that are retrieved from"] = rows_digest(rows)
        settings = {k: value for k, value in identity.settings.items() if k != "prompt.encoder"}
        return Identity(settings, {**identity.influences, **found})

    def task_identity(self, task: EvalTask) -> list[object]:
        return [*super().task_identity(task), *([self.retriever.digest] if self.retriever else [])]

    def of_callers(self, episode: Episode) -> tuple[Example, ...]:
        """Those of a caller's demonstrations that it is to have. To retrieval, all are the pool."""
        prompt, given = self.settings.prompt_in_use, episode.demos
        if self.retriever:
            return given
        if len(given) > prompt.k:
            log.warning(
                "Only %d of %d demonstrations are used: Predictor(..., k=%d) takes all.",
                *(prompt.k, len(given), len(given)),
            )
        if len(given) > prompt.k or prompt.balanced is True:
            # A caller's list is no random draw, and may well be sorted by label.
            return choose_demonstrations(given, prompt.k, bool(prompt.balanced))
        return given

    @property
    def further_bytes(self) -> int:
        files = self.retriever.folder.glob("*.safetensors") if self.retriever else ()
        return sum(path.stat().st_size for path in files)

    @property
    def libraries(self) -> tuple[str, ...]:
        return NEURAL_LIBRARIES if self.retriever else super().libraries

    def exported_files(self, folder: Path | None, with_rows: bool) -> Mapping[str, Path | str]:
        own = self.own_files(folder)
        return {**own, **self.retriever.exported_files()} if self.retriever else own

    def own_files(self, folder: Path | None) -> Mapping[str, Path | str]:
        """Those of an export, less the encoder's."""
        return super().exported_files(folder, with_rows=False)

    def about_retrieval(self) -> list[str]:
        """For a model card."""
        if not self.retriever:
            return []
        prompt = self.settings.prompt.portable()
        where = (
            f"Where it has more than {MOST_OPTIONS} options, it"
            if prompt.narrow == "auto"
            else "It"
        )
        narrowed = f" {where} chooses only among their labels." * bool(prompt.narrow)
        return [
            f"Each input is shown the {prompt.k} demonstrations that are most like it, with the "
            f"nearest last, so give it all the labelled rows that you have.{narrowed} The encoder "
            f"that finds them, {code(prompt.encoder)}, is in `{ENCODER_FOLDER}`, and has its own "
            "licence."
        ]
