"""The learner that prompts a language model, after fine-tuning it or as it is."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask, Example, TrainTask
from shotcaller.data.suites import Suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import DivergedError, ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.base import (
    ALL_LABELS,
    CardText,
    Fit,
    FitContext,
    Fitted,
    Identity,
    OpenFolder,
)
from shotcaller.learners.files import locate_model, model_digest
from shotcaller.learners.lm import checks, own_texts
from shotcaller.learners.lm.card import card_text
from shotcaller.learners.lm.models.checking import check_availability, check_model, check_trainable
from shotcaller.learners.lm.models.corrected import model_rules
from shotcaller.learners.lm.models.tokenizer_rules import (
    has_encoder,
    template_in_use,
    tokenizer_corrections,
)
from shotcaller.learners.lm.prompts.checking import (
    check_names,
    check_rows,
    columns_digest,
    rows_by_task,
)
from shotcaller.learners.manifest import read_manifest
from shotcaller.learners.prompted import PromptedLearner
from shotcaller.learners.settings import LearnerSettings, ModelSettings, PromptSettings
from shotcaller.learners.tuning.user_callbacks import check_callbacks
from shotcaller.learners.vocabulary import vocabulary_of
from shotcaller.roles import WORDING_SETTINGS
from shotcaller.scoring.records import Prediction
from shotcaller.spelling import leaves, wording_name

log = logging.getLogger(__name__)

# A sweep asks once for each of its points, so these go by the hash of the model's files.
_usable: set[tuple[str, int]] = set()
_tokenizer_rules: dict[str, dict[str, int]] = {}
_long_training_inputs: dict[str, bool] = {}

_WHOLE_INPUTS = "the long inputs that prompt.example_tokens cuts"


class LanguageModelLearner(PromptedLearner):
    """A causal or encoder-decoder model that answers after an episode's demonstrations."""

    needs_files = True

    def __init__(self, settings: LearnerSettings, start: Path | None) -> None:
        super().__init__(settings, start)
        assert start is not None
        self.start_digest, manifest = model_digest(start), read_manifest(start)
        self._saved_labels = list(manifest.prompt.by_task("labels").values()) if manifest else []
        if self.start_digest not in _tokenizer_rules:
            _tokenizer_rules[self.start_digest] = tokenizer_corrections(start)
        self._template = template_in_use(start, settings.model.name, settings.prompt.chat)
        self._model_rules = model_rules(start, bool(self._template), settings.model.precision)
        if settings.has_own_data:
            self._vocabulary = vocabulary_of(self.start_digest, start, self.stem)

    @classmethod
    def locate(cls, model: ModelSettings) -> Path:
        return locate_model(model.name, model.revision)

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        # Lightning takes seconds to import, and only training needs it.
        modules = ("loaded", "module") if fits else ("loaded",)
        return tuple(f"{__package__}.{module}" for module in modules)

    @classmethod
    def check_availability(cls, settings: LearnerSettings) -> str:
        model = settings.model
        return check_availability(model.name, model.revision, settings.prompt.window)

    @property
    def read_keys(self) -> tuple[str, ...]:
        return "model", "prompt", "train_data", "optim", "trainer"

    @property
    def epochs(self) -> int:
        return self.settings.trainer.max_epochs

    def check(
        self,
        start: Path | None,
        suite: Suite,
        data: TrainingData | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        assert start is not None
        settings = self.settings
        if (key := (self.start_digest, settings.prompt.window)) not in _usable:
            check_model(start, settings.model.name, settings.prompt.window)
            _usable.add(key)
        if data:
            check_trainable(start, settings.model.name)
            settings.trainer.check_for(has_encoder(start))
        inherited = PromptSettings(**saved["prompt"]) if saved else None
        checks.check_wording(settings, suite, data, inherited)
        checks.rehearse(settings, suite, start)
        if settings.has_own_data:
            self.check_texts((*suite.test, *suite.all_dev))

    def check_texts(self, tasks: Sequence[EvalTask]) -> None:
        super().check_texts(tasks)
        for task in tasks:
            own_texts.check_texts(self.settings, self._vocabulary, task)

    def identity(self, suite: Suite, data: TrainingData | None, on_test: bool) -> Identity:
        prompt, rules = self.settings.prompt, _tokenizer_rules[self.start_digest]
        found = {f"the tokenizer rule {rule}": str(version) for rule, version in rules.items()}
        found |= self._model_rules
        if self._template:
            found["the chat template"] = digest(self._template)
        if data:
            callbacks = check_callbacks(self.settings.trainer.callbacks)
            found |= {f"the code of {name}": code for name, code in callbacks.items()}
        found |= checks.column_influences(prompt, suite, data)
        found |= self.automatic_influences(suite, on_test)
        if data and _WHOLE_INPUTS not in found and self._trains_on_long_inputs(data):
            found[_WHOLE_INPUTS] = "1"
        if not on_test:
            prompt = checks.without_test_wordings(prompt, suite, data)
        elif columns := columns_digest(prompt, rows_by_task(suite.test)):
            found["the Test columns that the template reads"] = columns
        changed = self.departures(replace(self.settings, prompt=prompt), trained=data is not None)
        changed.pop("prompt.chat", None)  # the template that it leads to is among the influences
        # Hashed, a mapping is the same in any order.
        changed |= {key: digest(changed[key]) for key in WORDING_SETTINGS if key in changed}
        return self.with_retrieval(Identity(changed, found), suite)

    def task_identity(self, task: EvalTask) -> list[object]:
        prompt = self.settings.prompt
        wording = prompt.wording_values(task.name)
        if not any(wording.values()):
            return super().task_identity(task)
        return [wording, columns_digest(prompt, rows_by_task([task])), *super().task_identity(task)]

    def automatic_changes(self, task: EvalTask) -> list[str]:
        changes, settings = super().automatic_changes(task), self.settings
        may_reorder = settings.prompt.balanced == "auto" and self.demonstrations[1] == "cover"
        if may_reorder and not changes and self._sizes(task.name).may_drop_a_label(task):
            changes.append(ALL_LABELS)
        if self._keeps_inputs_whole and self._sizes(task.name).may_be_cut([*task.rows, *task.pool]):
            changes.append(_WHOLE_INPUTS)
        return changes

    @property
    def _keeps_inputs_whole(self) -> bool:
        return self.settings.has_own_data and self.settings.prompt.example_tokens == "auto"

    def _trains_on_long_inputs(self, data: TrainingData) -> bool:
        if not self._keeps_inputs_whole:
            return False
        settings = self.settings
        key = digest(self.start_digest, data.digest, repr((settings.prompt, settings.eval)))
        if key not in _long_training_inputs:
            tasks = ((name, source.read(name)) for source in data.sources for name in source.names)
            found = any(self._sizes(name).may_be_cut(task.rows) for name, task in tasks)
            _long_training_inputs[key] = found
        return _long_training_inputs[key]

    def _sizes(self, task: str) -> own_texts.Sizes:
        return own_texts.Sizes(self.settings, self._vocabulary, task)

    def naming(self, data: str | None, was_trained: bool) -> tuple[list[str], dict[str, Any]]:
        words = [self.stem]
        if data:
            words += [data, f"optim.lr={self.settings.optim.lr:g}"]
        elif not was_trained and not self.settings.model.run:
            words.append("untuned")
        wording, named = wording_name(leaves(self.settings.config()))
        if wording:
            words.append(f"wording={wording}")
        changed = self.departures(self.settings, trained=data is not None)
        return words, {k: value for k, value in changed.items() if k not in ("optim.lr", *named)}

    def fit(self, start: Path | None, tasks: Sequence[TrainTask], run: FitContext) -> Fit | None:
        from shotcaller.learners.lm.module import fine_tune  # noqa: PLC0415

        assert start is not None
        return fine_tune(self, start, tasks, run)

    def load(self, folder: Path | None) -> Fitted:
        from shotcaller.learners.lm.loaded import load, prompted  # noqa: PLC0415

        assert folder is not None
        return self.retrieving(prompted(load(self.settings, folder), self.settings))

    def load_for_long(self, open_folder: OpenFolder) -> Fitted:
        from shotcaller.learners.lm.loaded import kept_loaded  # noqa: PLC0415

        return self.retrieving(kept_loaded(self, open_folder))

    def answer(self, model: Fitted, episode: Episode) -> list[Prediction]:
        prompt, rows = self.settings.prompt, episode.task.rows
        self._check_wording([*rows, *episode.demos], any(row.options for row in rows))
        shown = self.of_callers(episode)
        try:
            predictions = super().answer(model, replace(episode, demos=shown))
        except DivergedError as error:
            raise ShotcallerError(f"{error.__cause__}: try precision='float32'") from error
        if short := sum(row.k < min(len(shown), prompt.k) for row in predictions):
            log.warning(
                "Inputs that got fewer demonstrations, as they repeat one or overflow "
                "window=%d: %d.",
                *(prompt.window, short),
            )
        return predictions

    def _check_wording(self, rows: Sequence[Example], have_options: bool) -> None:
        prompt = self.settings.prompt
        check_rows(prompt, {"": rows})
        try:
            if have_options:
                check_names(prompt, {"": rows})
        except ShotcallerError as error:
            if prompt.labels not in self._saved_labels:
                raise
            log.warning("The model's label words do not suit these options (%s).", error)

    def card_text(self, folder: Path | None, is_trained: bool) -> CardText:
        assert folder is not None
        text = card_text(self.settings.prompt, folder, is_trained)
        return text._replace(usage=[*text.usage, *self.about_retrieval()])
