"""Settings that a command takes over from the model that it is given."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from shotcaller.commands.config.composing import Point
from shotcaller.commands.config.overrides import override_key
from shotcaller.commands.config.validating import validate
from shotcaller.commands.config.wordings import overridden
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import learner_class, manifest_of, settled, with_defaults
from shotcaller.learners.manifest import Manifest
from shotcaller.learners.settings import WORDING_KEYS, PromptSettings
from shotcaller.roles import WORDING_SETTINGS
from shotcaller.runs.settings import RunSettings
from shotcaller.spelling import spell, spelled
from shotcaller.store.settings import TrackingSettings

log = logging.getLogger(__name__)

_INHERITED_SECTIONS = ("model", "suite", "prompt", "eval")
# These say what to do now and where, rather than how the run was scored. Callbacks name code.
_NOT_INHERITED = (
    *("model.run", "model.device", "model.token_budget", "eval.split"),
    *("trainer.callbacks", "trainer.devices"),
)


def run_settings(command: str, point: Point) -> RunSettings:
    """The point's checked settings, with a stored model's and the learner's own filled in."""
    given = validate(RunSettings, _untrained(point.config))
    model, manifest = given.model, None
    if model.run:
        run_id, saved = _logged_run(given.tracking, model.run)
        known: dict[str, Any] = {"run": run_id, "kind": saved["model"]["kind"]}
        if model.kind not in ("auto", known["kind"]):
            raise ShotcallerError(
                f"model.run={model.run} has a model of the kind {known['kind']}, not "
                f"{model.kind}: leave out model and model.kind"
            )
    else:
        model = settled(model)
        known = {"name": model.name, "kind": model.kind, "revision": model.revision}
        saved = manifest.config() if (manifest := manifest_of(model)) else {}
    config, sections = point.config, ["model"]
    answers_untrained = learner_class(replace(model, kind=known["kind"])).answers_untrained
    if command == "eval":
        sections = [*_INHERITED_SECTIONS, *(() if answers_untrained else ("optim", "trainer"))]
        retrieves = saved.get("prompt", {}).get("demonstrations") == "nearest"
        if "suite" in saved and (saved["suite"].get("shots") or retrieves):
            sections.append("split_seed")  # which drew the only rows that it may learn from
    if saved:
        config = _inherit(point, saved, sections)
    if command == "eval" and answers_untrained:
        config = _untrained(config)
    settings = validate(RunSettings, with_defaults(config | {"model": config["model"] | known}))
    if manifest and manifest.kind == "lm":
        _note_other_prompt(settings, manifest)
    return settings


def _untrained(config: dict[str, Any]) -> dict[str, Any]:
    """So that settings are not held to what only training needs."""
    return config | {"trainer": config["trainer"] | {"max_epochs": 0}}


def _logged_run(tracking: TrackingSettings, typed: str) -> tuple[str, dict[str, Any]]:
    """The run's whole id, and its config."""
    # MLflow takes seconds to import, which a mistyped key should not wait for.
    from shotcaller.store.ids import find_run  # noqa: PLC0415

    store, run = find_run(tracking, typed)
    return run.id, store.config(run.id)


def _note_other_prompt(settings: RunSettings, manifest: Manifest) -> None:
    now, then = _spelled(settings.prompt), _spelled(manifest.prompt)
    if changed := [
        f"prompt.{key}={now[key]} (not {then[key]})" for key in now if now[key] != then[key]
    ]:
        log.info(
            "%s is not given the prompt that it was exported with: %s.",
            settings.model.name,
            ", ".join(changed),
        )


def _spelled(prompt: PromptSettings) -> dict[str, str]:
    values = {key: value for key, value in asdict(prompt).items() if key != "names"}
    return {key: (spelled if key in WORDING_KEYS else spell)(v) for key, v in values.items()}


def _inherit(point: Point, logged: dict[str, Any], sections: Sequence[str]) -> dict[str, Any]:
    """The model's own settings, except where this command says otherwise."""
    given = [override_key(override) for override in point.overrides] + list(_NOT_INHERITED)
    if "experiment" in given:
        # A preset speaks for the prompt, and for whatever else it moved off the defaults.
        defaults = RunSettings().config()
        given += [
            "prompt",
            *(name for name in ("suite", "eval") if point.config[name] != defaults[name]),
        ]
    if "wording" in given:
        default = asdict(PromptSettings())
        moved = (key for key, value in point.config["prompt"].items() if value != default.get(key))
        given += [*WORDING_SETTINGS, "prompt.names", *(f"prompt.{key}" for key in moved)]
    if point.config["eval"]["split"] == "dev":
        given.append("eval.demo_seeds")  # training used them for Test alone

    def merge(path: str, now: Any, then: Any) -> Any:
        if path in given:
            return now
        if isinstance(now, dict) and isinstance(then, dict) and path not in WORDING_SETTINGS:
            return {
                key: merge(f"{path}.{key}", now.get(key), then[key]) if key in then else now[key]
                for key in now | then
            }
        return then

    config = point.config
    config = config | {name: merge(name, config[name], logged.get(name, {})) for name in sections}
    # An override may set one task's or label's part of an inherited wording.
    return config | {"prompt": overridden(config["prompt"], point.overrides)}
