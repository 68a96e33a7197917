"""Making plans, and refusing all that can be refused before a model loads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shotcaller.data.episodes import check_demo_seeds
from shotcaller.data.findings import check_task, sentences
from shotcaller.data.records import Split
from shotcaller.data.single import seen_before
from shotcaller.data.suites import Suite, load_suite
from shotcaller.data.training_data import TrainingData, open_training_data
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.files import first_release_digest, locate_model, model_digest
from shotcaller.learners.hub import commit_of
from shotcaller.learners.lm.models.checking import check_model, is_encoder_decoder
from shotcaller.learners.lm.models.tokenizer_rules import template_in_use, tokenizer_corrections
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.manifest import Manifest, read_manifest
from shotcaller.learners.settings import ModelSettings
from shotcaller.learners.tuning.user_callbacks import check_callbacks
from shotcaller.runs import identity
from shotcaller.runs.lineage import ancestry, seen_tasks, split_trained_on
from shotcaller.runs.naming import candidate_name
from shotcaller.runs.plan import Plan
from shotcaller.runs.rehearsal import Rehearsal
from shotcaller.runs.settings import RunSettings
from shotcaller.runs.wordings import check_wording, column_influences
from shotcaller.store import schema
from shotcaller.store.snapshot import Snapshot
from shotcaller.store.store import Store
from shotcaller.wording import listing

log = logging.getLogger(__name__)


class Planner:
    """Plans the runs of one command, opening each suite, source and store once.

    A run's own process plans again with `in_run`: it waits for a store that has gone away, and
    repeats neither the model's checks nor the trial prompts. It passes the `commit` at which the
    command found the model on the Hub.
    """

    def __init__(self, in_run: bool = False, commit: str | None = None) -> None:
        self._in_run, self._commit = in_run, commit
        self._suites: dict[str, Suite] = {}
        self._training_data: dict[str, TrainingData] = {}
        self._stores: dict[tuple[str | None, str], Store] = {}
        self._callbacks: dict[str, dict[str, str]] = {}
        self._tokenizer_rules: dict[str, dict[str, int]] = {}  # by the model's hash
        self._usable_models: set[tuple[str, int]] = set()
        self._rehearsal = Rehearsal()

    def store(self, settings: RunSettings) -> Store:
        """The experiment that a run with these settings logs to."""
        key = settings.tracking.uri, settings.tracking.experiment
        if key not in self._stores:
            tracking = settings.tracking
            opened = Snapshot(tracking) if settings.dry_run else Store(tracking, wait=self._in_run)
            self._stores[key] = opened
        return self._stores[key]

    def snapshot(self, settings: RunSettings) -> Snapshot:
        """The same, for the settings of a dry run."""
        store = self.store(settings)
        assert isinstance(store, Snapshot)
        return store

    def training(self, settings: RunSettings) -> Plan:
        """The plan of a run of `train` or `select`."""
        suite = self._suite(settings, ("dev", "test"))
        if not suite.all_dev:
            raise ShotcallerError(
                "suite.dev is empty, but Dev tasks choose the checkpoint: name some"
            )
        data = None
        if settings.trainer.max_epochs:
            key = repr((settings.train_data, settings.suite))
            if key not in self._training_data:
                self._training_data[key] = open_training_data(settings.train_data, suite)
            data = self._training_data[key]
        return self._plan(settings, suite, data, identity.dev_suite(settings, suite))

    def evaluation(self, settings: RunSettings) -> Plan:
        """The plan of a run of `eval`."""
        split = settings.eval.split
        suite = self._suite(settings, (split,))
        if not suite.all_dev and not suite.test:
            raise ShotcallerError(f"suite.{split} is empty: name some tasks, or change eval.split")
        published = settings.eval.demo_seeds is not None
        return self._plan(settings, suite, None, identity.dev_suite(settings, suite, published))

    def _plan(
        self, settings: RunSettings, suite: Suite, data: TrainingData | None, dev_suite: str
    ) -> Plan:
        check_demo_seeds(suite.test, settings.eval)
        with self.weights(settings) as folder:
            weights, manifest = model_digest(folder), read_manifest(folder)
            self._check_model(settings, folder, weights, trained=data is not None)
            influences = self._influences(settings, folder, weights, trained=data is not None)
            check_wording(settings, suite, data, self._inherited_prompt(settings, manifest))
            if not self._in_run:
                self._rehearsal.check(settings, suite, folder, weights)
        influences |= column_influences(settings.prompt, suite, data)
        seen = self._seen_tasks(settings, manifest)
        self._check_unseen(settings, suite, seen)
        name = candidate_name(settings, trained=data is not None, tuned_before=bool(seen))
        return Plan(settings, suite, data, name, weights, dev_suite, influences, commit_of(folder))

    def _check_unseen(self, settings: RunSettings, suite: Suite, seen: set[str]) -> None:
        """Refuses to score a model on rows that shaped it. `seen` are the tasks that did."""
        model = settings.model
        given = f"model.run={model.run}" if model.run else f"model.name={model.name}"
        if tested := seen_before(suite.test, seen):
            remedy = (
                "only a model from suite=single can be scored here, on the same file and settings"
                if suite.single
                else "take that out of suite.test"
            )
            raise ShotcallerError(f"{given} was trained or chosen on {listing(tested)}: {remedy}")
        if suite.single and suite.all_dev and suite.single.dev_was_trained_on(seen):
            split_seed = split_trained_on(self.store(settings), model.run) if model.run else None
            # Only eval, which loads no Test rows beside Dev, is sure to stay on one draw.
            if suite.test or split_seed != settings.split_seed:
                on_dev = "" if split_seed is None else f", or on Dev with split_seed={split_seed}"
                raise ShotcallerError(
                    f"{given} was trained on rows of {suite.single.task.name} that other draws "
                    f"take for Dev: use eval to score it on Test{on_dev}, or train it on a file "
                    "whose split column fixes the Dev rows"
                )

    def _check_model(
        self, settings: RunSettings, folder: Path, weights: str, trained: bool
    ) -> None:
        key = weights, settings.prompt.window
        if not self._in_run and key not in self._usable_models:
            check_model(folder, settings.model.name, settings.prompt.window)
            self._usable_models.add(key)
        if trained:
            settings.trainer.check_for(is_encoder_decoder(folder))

    def _influences(
        self, settings: RunSettings, model: Path, weights: str, trained: bool
    ) -> dict[str, str]:
        """What decides a checkpoint beyond its settings, weights and data."""
        if weights not in self._tokenizer_rules:
            self._tokenizer_rules[weights] = tokenizer_corrections(model)
        found = {
            f"the tokenizer rule {rule}": str(version)
            for rule, version in self._tokenizer_rules[weights].items()
        }
        if template := template_in_use(model, settings.model.name, settings.prompt.chat):
            found["the chat template"] = digest(template)
        if trained:
            key = repr(settings.trainer.callbacks)
            if key not in self._callbacks:
                self._callbacks[key] = check_callbacks(settings.trainer.callbacks)
            found |= {f"the code of {name}": code for name, code in self._callbacks[key].items()}
        return found

    @contextmanager
    def weights(self, settings: RunSettings) -> Iterator[Path]:
        """The folder of the model that a run starts from."""
        model, scored = settings.model, None
        while model.run:
            store = self.store(settings)
            run = store.run(model.run)
            if run.weights_removed:
                raise ShotcallerError(
                    f"`clean` or selector.keep_leaders removed the weights of run {run.id}: "
                    "train it again with tracking.reuse=false, and name the new run"
                )
            if run.has_checkpoint:
                with store.artifact(run.id, schema.CHECKPOINT_FOLDER) as folder:
                    yield folder
                return
            # An untuned run keeps no weights, only the name that it found them under.
            model = ModelSettings(**store.config(run.id)["model"])
            scored = run.tags.get(schema.WEIGHTS)
        folder = locate_model(model.name, self._commit or model.revision)
        if scored and scored != model_digest(folder) and scored != first_release_digest(folder):
            raise ShotcallerError(
                f"{model.name} has changed since model.run={settings.model.run} scored it: "
                "give the earlier model as model.name or model.revision instead"
            )
        yield folder

    def _inherited_prompt(
        self, settings: RunSettings, manifest: Manifest | None
    ) -> PromptSettings | None:
        if settings.model.run:
            return PromptSettings(**self.store(settings).config(settings.model.run)["prompt"])
        return manifest.prompt if manifest else None

    def _seen_tasks(self, settings: RunSettings, manifest: Manifest | None) -> set[str]:
        if settings.model.run:
            store = self.store(settings)
            return set(seen_tasks(store, ancestry(store, settings.model.run)))
        return set(manifest.seen_tasks if manifest else ())

    def _suite(self, settings: RunSettings, splits: tuple[Split, ...]) -> Suite:
        key = repr((settings.suite, splits))
        if key not in self._suites:
            self._suites[key] = suite = load_suite(settings.suite, splits)
            if suite.missing:
                log.warning("Going on without %s.", listing(suite.missing))
            if len(splits) > 1:  # An evaluation has its findings under its table instead.
                tasks = (*suite.all_dev, *suite.test)
                for sentence in sentences(found for task in tasks for found in check_task(task)):
                    log.warning("%s", sentence)
        return self._suites[key]
