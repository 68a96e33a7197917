"""`shotcaller export`: a run's model as a folder that stands alone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import MinLen

from shotcaller.commands.config.repeating import repeating_command
from shotcaller.commands.config.validating import validate
from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.export.card_facts import gather_card, logged_labels, tested_in
from shotcaller.export.model_card import Card, model_card, reservation
from shotcaller.export.new_folder import Content, fill_folder, licence_files
from shotcaller.learners.kinds import build_learner
from shotcaller.learners.manifest import MANIFEST_FILE, Manifest
from shotcaller.learners.settings import ModelSettings
from shotcaller.report.terminal import points
from shotcaller.runs.lineage import ancestry, seen_rows, seen_tasks
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import RunSettings
from shotcaller.store.client import without_tracebacks
from shotcaller.store.ids import find_run
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.held_out import eval_command
from shotcaller.study.record import SelectionRecord
from shotcaller.study.saved import latest_selection, load_selection, mark_if_stale

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    """The keys of conf/export.yaml."""

    run: Annotated[str, MinLen(1)] | None = None
    rows: bool = False
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@dataclass(frozen=True)
class ExportedModel:
    """A model's folder, the names of its files, and the facts on its card."""

    folder: Path
    files: Sequence[str]
    card: Card
    experiment: str  # that holds its run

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
            "files": list(self.files),
        }


@without_tracebacks()
def export(settings: Settings) -> ExportedModel:
    """Write the model of the named run, or of the latest selection's winner, into `out`."""
    if settings.out is None:
        raise ShotcallerError("export needs a folder for the model: add out=my-model")
    if settings.run:
        store, named = find_run(settings.tracking, settings.run)
    else:
        store = Store(settings.tracking, create=False)
        named = _latest_selection(store)
    selection = _selection_with_winner(store, named) if named.kind == "selection" else None
    run_id = selection.best_run_id if selection and selection.best_run_id else named.id
    _require_model(store, store.run(run_id))

    ancestors = ancestry(store, run_id)
    config = ancestors[0].config
    # A later command may have scored the model on Test tasks with wordings of their own.
    prompt = store.config(tested_in(store, run_id, selection) or run_id)["prompt"]
    sections: dict[str, Any] = {
        name: config[name] for name in ("suite", "eval", "optim", "trainer") if name in config
    }
    sections |= {"model": config["model"] | {"run": run_id}, "prompt": prompt}
    if "trainer" in sections:  # nothing is trained now, so nothing that it needs is asked for
        sections["trainer"] |= {"lora_rank": None, "callbacks": []}
    source = replace(validate(RunSettings, sections), tracking=store.settings)
    base = ModelSettings(**ancestors[-1].config["model"])
    with Planner().weights(source) as folder:
        learner = build_learner(source, folder)
        card = gather_card(store, ancestors, selection, learner)
        labels = logged_labels(store, ancestors[0])
        manifest = Manifest.of(run_id, learner, seen_tasks(store, ancestors), labels)
        manifest = replace(manifest, seen_rows=seen_rows(store, ancestors).text())
        text = learner.card_text(folder, is_trained=card.training is not None)
        files: dict[str, Content] = {
            **(licence_files(base.name, base.revision) if learner.needs_files else {}),
            "README.md": model_card(card, text),
            **learner.exported_files(folder, settings.rows),
            MANIFEST_FILE: manifest.text(),
        }
        # Nothing takes the folder for a model until it has config.json, which therefore goes last.
        in_order = sorted(files.items(), key=lambda file: file[0] == "config.json")
        fill_folder(settings.out, dict(in_order), beside=["result.json"])
    return ExportedModel(settings.out, sorted(files), card, store.experiment)


def _latest_selection(store: Store) -> LoggedRun:
    finished, unfinished = latest_selection(store)
    # The winner of an earlier selection must not be published in place of the one awaited.
    if (latest := unfinished or finished) is None:
        raise ShotcallerError(
            f"tracking.experiment={store.experiment} has no selection: run `shotcaller select`, "
            "name another experiment, or name a run with run=ID"
        )
    return latest


def _selection_with_winner(store: Store, run: LoggedRun) -> SelectionRecord:
    if not run.is_complete:
        raise ShotcallerError(
            f"selection {run.id} has not finished: run its command again, "
            "or name a run or an earlier selection with run=ID"
        )
    record = mark_if_stale(store, run, load_selection(store, run))
    if not record.best_run_id:
        raise ShotcallerError(
            record.out_of_date
            or f"selection {run.id} has no winner ({record.summary.rstrip('.')}): "
            "do the runs that it asks for and select again, or name a run with run=ID"
        )
    if not store.not_deleted([record.best_run_id]):
        raise ShotcallerError(
            f"selection {run.id} is out of date, since its winner's run {record.best_run_id} was "
            "deleted: run `shotcaller select` again, or restore that run"
        )
    return record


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
    else:
        out.print(
            "The card has no Test score. For one, export into a new folder after: "
            + eval_command(card.run_id, replace(settings.tracking, experiment=exported.experiment)),
            soft_wrap=True,
        )
    return exported.to_json()
