"""Making plans, and refusing all that can be refused before a model loads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from shotcaller.data.episodes import check_demo_seeds
from shotcaller.data.findings import check_task, sentences
from shotcaller.data.leakage import has_same_source
from shotcaller.data.records import Split
from shotcaller.data.seen_rows import SeenRows
from shotcaller.data.single import seen_before
from shotcaller.data.suites import Suite, load_suite
from shotcaller.data.training_data import TrainingData, open_training_data
from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import first_release_digest
from shotcaller.learners.hub import commit_of
from shotcaller.learners.kinds import build_learner, learner_class, settled
from shotcaller.learners.manifest import Manifest, read_manifest
from shotcaller.learners.settings import ModelSettings
from shotcaller.runs.lineage import ancestry, seen_rows, seen_tasks, split_trained_on
from shotcaller.runs.naming import candidate_name
from shotcaller.runs.plan import Plan, dev_suite_of
from shotcaller.runs.settings import RunSettings
from shotcaller.spelling import spell
from shotcaller.store import schema
from shotcaller.store.snapshot import Snapshot
from shotcaller.store.store import Store
from shotcaller.wording import counted, listing

log = logging.getLogger(__name__)


class Planner:
    """Plans the runs of one command, opening each suite, source and store once.

    A run's own process plans again with `in_run`: it waits for a store that has gone away, and
    does not repeat the learner's checks. It sets `commit` to that at which the
    command found the model on the Hub.
    """

    def __init__(self, in_run: bool = False, commit: str | None = None) -> None:
        self._in_run, self.commit = in_run, commit
        self._suites: dict[str, Suite] = {}
        self._training_data: dict[str, TrainingData] = {}
        self._stores: dict[tuple[str | None, str], Store] = {}
        self._rows_of_runs: dict[str, SeenRows] = {}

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
                "suite.dev_share=0 leaves no Dev rows to choose by: raise it, or use `eval`"
                if suite.single
                else "suite.dev is empty, but Dev tasks choose the checkpoint: name some"
            )
        return self._plan(settings, suite, trains=True)

    def evaluation(self, settings: RunSettings) -> Plan:
        """The plan of a run of `eval`."""
        split = settings.eval.split
        suite = self._suite(settings, (split,))
        if not suite.all_dev and not suite.test:
            raise ShotcallerError(f"suite.{split} is empty: name some tasks, or change eval.split")
        return self._plan(settings, suite, trains=False)

    def _plan(self, settings: RunSettings, suite: Suite, trains: bool) -> Plan:
        check_demo_seeds(suite.test, settings.eval)
        settings = replace(settings, model=settled(settings.model))
        with self.weights(settings) as folder:
            learner, data = build_learner(settings, folder), None
            settings = cast("RunSettings", learner.settings)
            if learner.needs_fit or (trains and learner.epochs):
                suite = self._suite(settings, ("dev", "test"))  # training is screened against both
                data = self._training_rows(settings, suite)
            manifest = read_manifest(folder) if folder else None
            if not self._in_run:
                learner.check(folder, suite, data, self._saved_config(settings, manifest))
        seen = self._seen_tasks(settings, manifest)
        self._check_unseen(settings, suite, seen)
        if seen and not self._in_run:
            self._check_unseen_rows(settings, suite, seen, self._seen_rows(settings, manifest))
        published = not trains and settings.eval.demo_seeds is not None
        return Plan(
            settings,
            suite,
            data,
            candidate_name(settings, learner, trained=data is not None, was_trained=bool(seen)),
            learner,
            learner.start_digest,
            dev_suite_of(settings, suite, published),
            learner.identity(suite, data, on_test=False),
            learner.identity(suite, data, on_test=True),
            commit_of(folder) if folder else None,
        )

    def _training_rows(self, settings: RunSettings, suite: Suite) -> TrainingData:
        if (key := repr((settings.train_data, settings.suite))) not in self._training_data:
            self._training_data[key] = open_training_data(settings.train_data, suite)
        return self._training_data[key]

    def _check_unseen(self, settings: RunSettings, suite: Suite, seen: set[str]) -> None:
        """Refuses to score a model on rows that shaped it. `seen` are the tasks that did."""
        model, given = settings.model, _given(settings.model)
        if tested := seen_before(suite.test, seen, suite.single):
            remedy = (
                "only a model from suite=single can be scored here, on the same file and settings"
                if suite.single and not suite.single.joined_rows
                else "only a model that had the same Test rows, and learned no near copy or group "
                "of them, can be scored here, so train it again"
                if suite.single
                else "take that out of suite.test"
            )
            raise ShotcallerError(f"{given} was trained or chosen on {listing(tested)}: {remedy}")
        if suite.single and suite.all_dev and suite.single.dev_was_trained_on(seen):
            joined = bool(suite.single.joined_rows)
            split = split_trained_on(self.store(settings), model.run, joined) if model.run else None
            # Only eval, which loads no Test rows beside Dev, is sure to stay on one draw.
            if suite.test or split != (settings.split_seed, settings.suite.dev_share):
                on_dev = f", or on Dev with split_seed={split[0]}" if split else ""
                if split and split[1] != settings.suite.dev_share:
                    on_dev += f" suite.dev_share={spell(split[1])}"
                raise ShotcallerError(
                    f"{given} was trained on rows of {suite.single.task.name} that other draws "
                    f"take for Dev: use eval to score it on Test{on_dev}, or train it on a file "
                    "whose split column fixes the Dev rows"
                )

    def _check_unseen_rows(
        self, settings: RunSettings, suite: Suite, seen: set[str], rows: SeenRows
    ) -> None:
        """The same by the rows themselves, whatever their file is called now."""
        counts = {
            task.name: rows.count_in(task.rows)
            for task in suite.test
            if not has_same_source(task.name, seen)
        }
        if suite.name in ("single", "files"):
            # Only eval, which loads no Test rows beside Dev, stays on one draw.
            dev = suite.all_dev_rows if suite.test else suite.dev(settings.split_seed)
            counts |= {task.name: rows.count_in(task.rows, learned_only=True) for task in dev}
        if found := [
            f"{counted(count, 'row')} of {name}" for name, count in counts.items() if count
        ]:
            key = "suite.root" if suite.single else "suite.test" if suite.test else "suite.dev"
            raise ShotcallerError(
                f"{_given(settings.model)} was trained or chosen on {listing(found)}, or on near "
                f"copies: give {key} a file without the rows that it has seen"
            )

    @contextmanager
    def weights(self, settings: RunSettings) -> Iterator[Path | None]:
        """The folder of the model that a run starts from, if it starts from any files."""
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
                with store.artifact(run.id, schema.CHECKPOINT_FOLDER) as stored:
                    yield stored
                return
            # An untuned run keeps no weights, only the name that it found them under.
            model = ModelSettings(**store.config(run.id)["model"])
            scored = run.tags.get(schema.WEIGHTS)
        model = replace(model, revision=self.commit or model.revision)
        folder = learner_class(model).locate(model)
        if scored and folder and not _is_model(scored, replace(settings, model=model), folder):
            raise ShotcallerError(
                f"{model.name} has changed since model.run={settings.model.run} scored it: "
                "give the earlier model as model.name or model.revision instead"
            )
        yield folder

    def _saved_config(
        self, settings: RunSettings, manifest: Manifest | None
    ) -> dict[str, Any] | None:
        if settings.model.run:
            return self.store(settings).config(settings.model.run)
        return manifest.config() if manifest else None

    def _seen_tasks(self, settings: RunSettings, manifest: Manifest | None) -> set[str]:
        if settings.model.run:
            store = self.store(settings)
            return set(seen_tasks(store, ancestry(store, settings.model.run)))
        return set(manifest.seen_tasks if manifest else ())

    def _seen_rows(self, settings: RunSettings, manifest: Manifest | None) -> SeenRows:
        if not (run := settings.model.run):
            return SeenRows.parse(manifest.seen_rows if manifest else "")
        if run not in self._rows_of_runs:
            store = self.store(settings)
            self._rows_of_runs[run] = seen_rows(store, ancestry(store, run))
        return self._rows_of_runs[run]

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


def _given(model: ModelSettings) -> str:
    return f"model.run={model.run}" if model.run else f"model.name={model.name}"


def _is_model(digest: str, settings: RunSettings, folder: Path) -> bool:
    now = build_learner(settings, folder).start_digest
    return digest == now or digest == first_release_digest(folder)
