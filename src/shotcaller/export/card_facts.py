"""What a model card tells of a run, less the local paths that a publisher would not want in it."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from huggingface_hub import metadata_load, try_to_load_from_cache
from yaml import YAMLError

from shotcaller.export.bundle import Bundle
from shotcaller.export.model_card import Card, Training, Use
from shotcaller.learners.base import Learner
from shotcaller.learners.files import locate_card
from shotcaller.learners.settings import RETRIEVAL_KEYS
from shotcaller.redaction import public, without_credentials
from shotcaller.runs.lineage import Ancestor
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.store import Store
from shotcaller.study.caveats import logged_findings
from shotcaller.study.held_out import run_with_test_scores
from shotcaller.study.outdated import outdated_scores, with_outdated_scores
from shotcaller.study.record import SelectionRecord, leaders_runs, names_in

_DEFAULTS = RunSettings().config()
_PATH_KEYS = ("name", "path", "root", "dev", "test", "spacy_model", "encoder")
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_DATA = re.compile(rf"({_HUB_ID.pattern})@(?P<commit>[0-9a-f]{{40}})")
_METAICL = {"MetaICL's data": "CC BY-NC 4.0, which allows no commercial use"}
_ABSOLUTE = r"(?:~|[A-Za-z]:)?[/\\]"
_FOLDERS_IN_TEXT = re.compile(rf"(?<![^\s='\"(\[,]){_ABSOLUTE}(?:[^\s/\\]+[/\\])+")
# A finding may quote a row's text, or a list of texts that is cut off at 60 characters.
_QUOTED = re.compile(r"""\[['"](?:.*['"]\]|.{58})|(?<!\w)(['"]).*\1""")


def gather_card(
    store: Store,
    ancestors: Sequence[Ancestor],
    selection: SelectionRecord | None,
    bundle: Bundle,
    modules: Collection[str],
) -> Card:
    """The facts about the first of `ancestors`, and about the selection that chose it.

    `modules` are those of the user's that the folder carries.
    """
    learner, manifest = bundle.learner, bundle.manifest
    (run, config), base = ancestors[0], ancestors[-1].config["model"]
    paths = {path for ancestor in ancestors for path in _absolute_paths(ancestor.config)}
    base_name = "" if base["name"] == base["kind"] else base["name"]
    on_hub = bool(_HUB_ID.fullmatch(base_name)) and not Path(base_name).exists()
    trained = [ancestor for ancestor in ancestors if ancestor.run.has_checkpoint]
    detailed, _ = Details(store).anywhere(run.id)
    details = Details(store, detailed.experiment_id)
    can_be_scored = run.kind != schema.SLICES
    tested = tested_in(store, run.id, selection) if can_be_scored else None
    selection = selection and with_outdated_scores(details, selection, tested)
    caveats = [] if selection else outdated_scores(details, [run.id], tested)
    findings = logged_findings(details, leaders_runs(selection) if selection else [run.id], tested)
    scored, config = (store.run(tested), store.config(tested)) if tested else (run, config)
    scoring = {
        "suite": _departures(config, "suite"),
        "prompt": _read_by(learner, config, "prompt"),
        "eval": {key: config["eval"][key] for key in ("max_rows", "demo_seeds", "max_new_tokens")},
    }
    if not learner.reads("prompt.k"):  # the other keys are about prompts
        scoring["eval"] = {"max_rows": config["eval"]["max_rows"]}
    if config["suite"].get("shots") or learner.retrieves:
        scoring["split_seed"] = config["split_seed"]
    training = _training(store, trained, learner) if trained else None
    licences = _data_licences([*(training.hub_data if training else ()), *bundle.sources])
    if training and training.recipe["train_data"]["name"] == "metaicl":
        licences |= _METAICL
    use = Use(
        labels=manifest.labels,
        input=manifest.input,
        columns=bundle.columns,
        needs_demonstrations=manifest.needs_demonstrations,
        demonstrations=len(bundle.demonstrations),
        demo_seed=manifest.demo_seed,
        needs_code=learner.needs_code(bundle.folder),
        modules=list(modules),
        temperature=manifest.temperature,
        confidence=bundle.confidence,
    )
    return Card(
        use=use,
        can_be_scored=can_be_scored,
        base_licence=_base_licence(base) if learner.needs_files else None,
        data_licences=licences,
        name=_public_text(run.tags[schema.CANDIDATE], paths),
        run_id=run.id,
        base_model=base_name if on_hub else PureWindowsPath(base_name).name,
        base_on_hub=on_hub,
        base_revision=base["revision"],
        training=training,
        scoring=_public_settings(public(scoring)),
        precision=scored.tags.get(schema.PRECISION, "float32" if learner.needs_files else ""),
        missing_tasks=_split(scored.tags.get(schema.MISSING_TASKS, "")),
        dev=run.metrics.get(schema.BEST_DEV, run.metrics.get(schema.DEV_MEAN)),
        dev_fresh=run.metrics.get(schema.FRESH_DEV),
        test=_read(store, tested, "scores/test.json") if tested else None,
        test_run_id=tested,
        selection=_public_selection(selection, paths) if selection else None,
        caveats=[_public_text(caveat, paths) for caveat in caveats],
        findings=[_public_text(_QUOTED.sub("(left out)", line), paths) for line in findings],
    )


def tested_in(store: Store, run_id: str, selection: SelectionRecord | None) -> str | None:
    """The run that holds the Test scores for this one's card."""
    run, _ = Details(store).anywhere(run_id)
    details = Details(store, run.experiment_id)
    return run_with_test_scores(details, run, selection.test_run_id if selection else None)


def _base_licence(model: Mapping[str, Any]) -> str | None:
    with suppress(ValueError):  # the model is no longer to be found
        return _stated_licence(locate_card(model["name"], model["revision"]))
    return None


def _data_licences(sources: Sequence[str]) -> dict[str, str]:
    """By data set of the Hub, the licence on the card that came with its rows."""
    found = {}
    for match in filter(None, map(_HUB_DATA.fullmatch, sources)):
        card = try_to_load_from_cache(match[1], "README.md", None, match["commit"], "dataset")
        if isinstance(card, str) and (licence := _stated_licence(Path(card))):
            found[match[1]] = licence
    return found


def _stated_licence(card: Path) -> str | None:
    with suppress(OSError, ValueError, YAMLError):
        front = metadata_load(card) or {}
        if stated := front.get("license_name") or front.get("license"):
            return ", ".join(map(str, stated)) if isinstance(stated, list) else str(stated)
    return None


def _read_by(learner: Learner, config: Mapping[str, Any], section: str) -> dict[str, Any]:
    idle = () if learner.retrieves else RETRIEVAL_KEYS
    values = config.get(section, {}).items()
    return {k: v for k, v in values if learner.reads(f"{section}.{k}") and k not in idle}


def _training(store: Store, trained: Sequence[Ancestor], learner: Learner) -> Training:
    run, config = trained[0]
    tasks = _read(store, run.id, schema.TRAINING_TASKS_FILE)
    recipe = {
        "train_data": _departures(config, "train_data"),
        **{name: _read_by(learner, config, name) for name in ("prompt", "optim", "trainer")},
        **{key: config[key] for key in ("seed", "split_seed")},
    }
    if arguments := config["model"].get("arguments"):
        recipe["model"] = {"arguments": arguments}
    return Training(
        tasks=[task["name"] for task in tasks],
        rows=sum(task["rows"] for task in tasks),
        hub_data=[
            value
            for key, value in sorted(run.tags.items())
            if key.startswith("shotcaller.train_data.") and key.endswith(".hub")
        ],
        epoch=int(run.tags.get(schema.REFIT, run.metrics.get(schema.BEST_EPOCH, 0))),
        recipe=_public_settings(public(recipe)),
        earlier_runs=[ancestor.run.id for ancestor in trained[1:]],
        warned="shotcaller.warnings" in run.tags,
        is_refit=run.is_refit,
    )


def _public_selection(record: SelectionRecord, paths: set[str]) -> SelectionRecord:
    names = names_in(record)
    summary = f"{names.shorten(record.summary)} {names.shared}".rstrip()
    caveats = [_public_text(names.shorten(caveat), paths) for caveat in record.caveats]
    return replace(record, summary=_public_text(summary, paths), caveats=caveats)


def _read(store: Store, run_id: str, name: str) -> Any:
    with store.artifact(run_id, name) as path:
        return json.loads(path.read_text(encoding="utf-8"))


def _split(names: str) -> list[str]:
    return names.split(",") if names else []


def _departures(config: Mapping[str, Any], section: str) -> dict[str, Any]:
    """A source's name, and those of its many keys that were changed."""
    return {"name": config[section]["name"], **_changed(config[section], _DEFAULTS[section])}


def _changed(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in values.items() if value != defaults.get(key)}
    for key, value in changed.items():
        if key == "mix":
            changed[key] = [{"name": one["name"], **_changed(one, defaults)} for one in value]
        elif isinstance(defaults.get(key), dict):
            changed[key] = _changed(value, defaults[key])
    return changed


def _is_absolute_path(key: str, value: Any) -> bool:
    return key in _PATH_KEYS and isinstance(value, str) and bool(re.match(_ABSOLUTE, value))


def _absolute_paths(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _absolute_paths(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from _absolute_paths(inner, key)
    elif _is_absolute_path(key, value):
        yield value


def _public_settings(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _public_settings(inner, name) for name, inner in value.items() if inner != {}}
    if isinstance(value, list):
        return [_public_settings(inner, key) for inner in value]
    if _is_absolute_path(key, value):
        return PureWindowsPath(value).name  # which knows both separators
    return without_credentials(value) if isinstance(value, str) else value


def _public_text(text: str, paths: set[str]) -> str:
    """The run's own paths are known, spaces and all; a rival candidate's are found by shape."""
    for path in sorted(paths, key=len, reverse=True):
        text = text.replace(path, PureWindowsPath(path).name or path)
    return _FOLDERS_IN_TEXT.sub("", without_credentials(text))
