"""`shotcaller export`: a run's model as a folder that stands alone."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import MinLen

from shotcaller.commands.config.repeating import repeating_command
from shotcaller.commands.config.validating import validate
from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.export.bundle import Bundle, open_bundle
from shotcaller.export.card_facts import gather_card, tested_in
from shotcaller.export.choosing import chosen_run
from shotcaller.export.for_mlflow import mlflow_model, own_modules
from shotcaller.export.model_card import Card, about_confidence, model_card, reservation
from shotcaller.export.new_folder import Content, fill_folder, licence_files
from shotcaller.learners.settings import ModelSettings
from shotcaller.report.terminal import points
from shotcaller.runs.lineage import Ancestor, ancestry
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.models import register
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.held_out import eval_command
from shotcaller.study.record import SelectionRecord
from shotcaller.wording import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    """The keys of conf/export.yaml."""

    run: Annotated[str, MinLen(1)] | None = None
    rows: bool = False
    register: Annotated[str, MinLen(1)] | None = None
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@dataclass(frozen=True)
class ExportedModel:
    """A model's folder, the names of its files, and the facts on its card."""

    folder: Path
    files: Sequence[str]
    card: Card
    experiment: str  # that holds its run
    registered: str | None = None  # its address in MLflow's registry

    def to_json(self) -> dict[str, Any]:
        """What result.json holds. It is published with the folder, so it names no local path."""
        card, selection = self.card, self.card.selection
        return {
            "run_id": card.run_id,
            "candidate": card.name,
            "base_model": card.base_model or None,
            "trained": card.training is not None,
            "test_mean": card.test["mean"] if card.test else None,
            "selection": selection
            and {
                "run_id": selection.run_id,
                "stop_reason": selection.stop_reason,
                "confidence": selection.confidence,
                "settled": selection.settled,
                "gap_bound": selection.verdict.gap_bound,
                "candidates": len(selection.candidates),
                "verdict": selection.summary,
                "out_of_date": selection.out_of_date,
                "caveats": list(selection.caveats),
            },
            "demonstrations": card.use.demonstrations,
            "calibration": card.use.confidence and card.use.confidence._asdict(),
            "registered": self.registered,
            "files": list(self.files),
        }


@dataclass(frozen=True)
class LoggedModel:
    """A run's model, the runs that it descends from, and the selection that chose it, if any."""

    store: Store
    ancestors: Sequence[Ancestor]
    selection: SelectionRecord | None
    bundle: Bundle

    @property
    def run(self) -> LoggedRun:
        return self.ancestors[0].run

    @property
    def name(self) -> str:
        return self.run.tags[schema.CANDIDATE]

    def warn_of_doubt(self) -> None:
        """Says so if it is only a selection's leader."""
        if self.selection and (doubt := reservation(self.selection)):
            log.warning("%s", doubt)

    def about_confidence(self) -> list[str]:
        """A sentence on how its confidence held on Test, if that is known."""
        return [about_confidence(held)] if (held := self.bundle.confidence) else []


@contextmanager
def logged_model(
    tracking: TrackingSettings, typed: str | None, with_rows: bool, with_demonstrations: bool
) -> Iterator[LoggedModel]:
    """The model of the run or selection with that id, or of the latest selection."""
    with without_tracebacks():
        store, run, selection = chosen_run(tracking, typed)
        _require_model(store, run)
        if run.kind == schema.SLICES:  # which has no weights of its own
            config, tested = store.logged_config(run.id), None
            model, start = config["model"], config["model"]["run"]
            ancestors = [Ancestor(run, config), *(ancestry(store, start) if start else ())]
        else:
            ancestors, tested = ancestry(store, run.id), tested_in(store, run.id, selection)
            config = ancestors[0].config
            model = config["model"] | {"run": run.id}
        # A later command may have scored the model on Test tasks with wordings of their own.
        scored = store.config(tested) if tested else config
        if scored["suite"]["name"] != config["suite"]["name"]:  # its own task stays its own
            scored, tested = config | {"prompt": scored["prompt"]}, None
        sections: dict[str, Any] = {
            **{name: config[name] for name in ("optim", "trainer") if name in config},
            **{name: scored[name] for name in ("suite", "eval", "prompt", "split_seed")},
            "model": model,
        }
        if "trainer" in sections:  # nothing is trained now, so nothing that it needs is asked for
            sections["trainer"] |= {"lora_rank": None, "callbacks": []}
        source = replace(validate(RunSettings, sections), tracking=store.settings)
        with open_bundle(
            store, ancestors, source, tested, with_rows, with_demonstrations
        ) as bundle:
            yield LoggedModel(store, ancestors, selection, bundle)


def export(settings: Settings) -> ExportedModel:
    """Write the model of the named run, or of the latest selection's winner, into `out`."""
    if settings.out is None:
        raise ShotcallerError("export needs a folder for the model: add out=my-model")
    with logged_model(settings.tracking, settings.run, settings.rows, settings.rows) as model:
        store, bundle, learner = model.store, model.bundle, model.bundle.learner
        card = gather_card(store, model.ancestors, model.selection, bundle, own_modules(bundle))
        base = ModelSettings(**model.ancestors[-1].config["model"])
        text = learner.card_text(bundle.folder, is_trained=card.training is not None)
        files: dict[str, Content] = {
            **(licence_files(base.name, base.revision) if learner.needs_files else {}),
            "README.md": model_card(card, text),
            **bundle.files,
            **mlflow_model(model.run, bundle),
        }
        # Nothing takes the folder for a model until it has config.json, which therefore goes last.
        in_order = sorted(files.items(), key=lambda file: file[0] == "config.json")
        fill_folder(settings.out, dict(in_order), beside=["result.json"])
        exported = ExportedModel(settings.out, sorted(files), card, store.experiment)
        if name := settings.register:
            version = register(store, model.run.id, name, settings.out, exported.files)
            exported = replace(exported, registered=f"models:/{name}/{version}")
    return exported


def _require_model(store: Store, run: LoggedRun) -> None:
    if not run.is_ours:
        raise ShotcallerError(
            f"run {run.id} was logged by another program, so its model is not known: "
            "name a run of `shotcaller train`"
        )
    if not run.is_complete:
        state = "failed" if run.status == "FAILED" else "has not finished"
        raise ShotcallerError(f"run {run.id} {state}: run its command again, or name another")
    if run.weights_removed:
        raise ShotcallerError(
            f"`clean` or selector.keep_leaders removed the weights of run {run.id}: train it "
            "again, and export the new run. This trains it: "
            + repeating_command(store, run, ["tracking.reuse=false"])
        )


def run(settings: Settings) -> dict[str, Any]:
    """Export the model and say what it is. Returns what result.json holds."""
    exported = export(settings)
    card = exported.card
    if selection := card.selection:
        if doubt := reservation(selection):
            log.warning("%s %s", doubt, selection.summary)
        else:
            log.info("%s", selection.summary)
    for caveat in (*(selection.caveats if selection else card.caveats), *card.findings):
        log.warning("%s", caveat)
    what = (
        card.name
        if card.training or not card.base_model
        else f"{card.name} (the weights of {card.base_model})"
    )
    out.print(f"Saved {what}, run {card.run_id}, in {exported.folder}.", soft_wrap=True)
    if card.test:
        out.print(f"Its Test score is {points(card.test['mean'])} points.")
    elif card.can_be_scored:
        out.print(
            "The card has no Test score. For one, export into a new folder after: "
            + eval_command(card.run_id, replace(settings.tracking, experiment=exported.experiment)),
            soft_wrap=True,
        )
    if card.use.demonstrations:
        out.print(f"It holds {counted(card.use.demonstrations, 'row')} of yours as demonstrations.")
    elif card.use.needs_demonstrations:
        remedy = " rows=true puts them in the folder." * bool(card.use.labels or card.use.input)
        out.print(
            f"It was scored with demonstrations, and predicts only when it is given some.{remedy}",
            soft_wrap=True,
        )
    if card.use.needs_code and not card.use.modules:
        log.warning("MLflow can serve it only if plugins=[...] names your learner's module here.")
    if exported.registered:
        out.print(f"It is registered as {exported.registered}.", soft_wrap=True)
    return exported.to_json()
