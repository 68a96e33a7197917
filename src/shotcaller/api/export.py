"""`shotcaller export`: a run's model as a Hugging Face folder."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

from annotated_types import MinLen

from shotcaller.errors import ShotcallerError
from shotcaller.export.card_facts import gather_card
from shotcaller.export.model_card import ONLY_THE_LEADER, Card, model_card
from shotcaller.export.new_folder import Content, fill_folder
from shotcaller.models.manifest import MANIFEST_FILE, Manifest
from shotcaller.models.settings import ModelSettings
from shotcaller.planning.lineage import ancestry, seen_tasks
from shotcaller.planning.plans import Planner
from shotcaller.planning.settings import RunSettings
from shotcaller.prompts import PromptSettings
from shotcaller.reporting.console import out
from shotcaller.reporting.scores import points
from shotcaller.studies.held_out import eval_command
from shotcaller.tracking import schema
from shotcaller.tracking.client import without_tracebacks
from shotcaller.tracking.details import Details
from shotcaller.tracking.location import locate_store
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.settings import TrackingSettings
from shotcaller.tracking.store import Store

log = logging.getLogger(__name__)

# An untuned model's folder may be the user's own, with files that are not for publishing.
_MODEL_FILES = (
    "model*.safetensors",
    "model.safetensors.index.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "chat_template.jinja",
    "LICENSE*",
)


@dataclass(frozen=True)
class Settings:
    run: Annotated[str, MinLen(1)] | None = None
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    if settings.out is None:
        raise ShotcallerError("export needs a folder for the model: add out=my-model")
    locate_store(settings.tracking).require()
    # A run is found by its id, whatever the experiment is.
    store = Store(settings.tracking, create=settings.run is not None)
    named = store.run(settings.run) if settings.run else _latest_selection(store)
    selection = _verdict_of(store, named) if named.kind == "selection" else None
    run_id = selection["best_run_id"] if selection else named.id
    _require_model(store.run(run_id))

    ancestors = ancestry(store, run_id)
    config = ancestors[0].config
    manifest = Manifest(
        run_id,
        PromptSettings(**config["prompt"]),
        config["model"]["precision"],
        config["eval"]["max_new_tokens"],
        seen_tasks(store, ancestors),
    )
    card = gather_card(store, ancestors, selection)
    source = RunSettings(model=ModelSettings(run=run_id), tracking=settings.tracking)
    with Planner().weights(source) as weights:
        files = _files(weights, manifest, card)
        fill_folder(settings.out, files, beside=["result.json"])
    _announce(card, settings.out, experiment=Details(store).anywhere(run_id)[1])
    # result.json lies in the folder and is published with it, so it too names no local path.
    return {
        "run_id": run_id,
        "candidate": card.name,
        "base_model": card.base_model,
        "trained": card.training is not None,
        "test_mean": card.test["mean"] if card.test else None,
        "selection": card.selection,
        "files": sorted(files),
    }


def _latest_selection(store: Store) -> LoggedRun:
    selections = store.runs(f"tags.`{schema.KIND}` = 'selection'")
    if not selections:
        raise ShotcallerError(
            f"tracking.experiment={store.experiment} has no selection: run `shotcaller select`, "
            "name another experiment, or name a run with run=ID"
        )
    return selections[-1]


def _verdict_of(store: Store, selection: LoggedRun) -> Mapping[str, Any]:
    if not selection.is_complete:
        raise ShotcallerError(
            f"selection {selection.id} has not finished: run its command again, "
            "or name a run or an earlier selection with run=ID"
        )
    with store.artifact(selection.id, "selection.json") as path:
        result: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    if not result.get("best_run_id"):
        raise ShotcallerError(
            f"selection {selection.id} has no winner ({result['verdict'].rstrip('.')}): "
            "do the runs that it asks for and select again, or name a run with run=ID"
        )
    return result


def _require_model(run: LoggedRun) -> None:
    if not run.is_ours:
        raise ShotcallerError(
            f"run {run.id} was logged by another program, so its model is not known: "
            "name a run of `shotcaller train`"
        )
    if not run.is_complete:
        state = "failed" if run.status == "FAILED" else "has not finished"
        raise ShotcallerError(f"run {run.id} {state}: run its command again, or name another")


def _files(weights: Path, manifest: Manifest, card: Card) -> dict[str, Content]:
    model = {
        path.name: path
        for path in sorted(weights.iterdir())
        if path.is_file() and any(fnmatch(path.name, pattern) for pattern in _MODEL_FILES)
    }
    ours = {MANIFEST_FILE: manifest.text(), "README.md": model_card(card)}
    # Nothing takes the folder for a model until it has config.json, which therefore goes last.
    return {**model, **ours, "config.json": weights / "config.json"}


def _announce(card: Card, folder: Path, experiment: str) -> None:
    if selection := card.selection:
        if selection["settled"]:
            log.info("%s", selection["verdict"])
        else:
            log.warning("%s %s", ONLY_THE_LEADER, selection["verdict"])
        for caveat in selection["caveats"]:
            log.warning("%s", caveat)
    what = card.name if card.training else f"{card.name} (the weights of {card.base_model})"
    out.print(f"Saved {what}, run {card.run_id}, in {folder}.", soft_wrap=True)
    if card.test:
        out.print(f"Its Test score is {points(card.test['mean'])} points.")
    else:
        out.print(
            "The card has no Test score. For one, export into a new folder after: "
            + eval_command(card.run_id, experiment),
            soft_wrap=True,
        )
