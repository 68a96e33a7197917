"""Settings that a command takes over from the model that it is given."""

from collections.abc import Sequence
from typing import Any

from shotcaller.cli.composing import Point, override_key
from shotcaller.cli.validating import validate
from shotcaller.tracking.location import locate_store
from shotcaller.tracking.settings import TrackingSettings
from shotcaller.workflows.settings import RunSettings

_INHERITED_SECTIONS = ("model", "suite", "prompt", "eval")
# These say what to do now and where, rather than how the run was scored.
_NOT_INHERITED = ("model.run", "model.device", "model.token_budget", "eval.split")


def run_settings(command: str, point: Point) -> RunSettings:
    settings = validate(RunSettings, point.config)
    if settings.model.run:
        sections = _INHERITED_SECTIONS if command == "eval" else ("model",)
        logged = _logged_config(settings.tracking, settings.model.run)
        settings = validate(RunSettings, _inherit(point, logged, sections))
    return settings


def _logged_config(tracking: TrackingSettings, run_id: str) -> dict[str, Any]:
    # MLflow takes seconds to import, which a mistyped key should not wait for.
    from shotcaller.tracking.store import Store  # noqa: PLC0415

    locate_store(tracking).require()
    return Store(tracking).config(run_id)


def _inherit(point: Point, logged: dict[str, Any], sections: Sequence[str]) -> dict[str, Any]:
    """A logged run's own settings, except where this command says otherwise."""
    given = [override_key(override) for override in point.overrides] + list(_NOT_INHERITED)
    if "experiment" in given:
        # A preset speaks for the prompt, and for whatever else it moved off the defaults.
        defaults = RunSettings().config()
        given += [
            "prompt",
            *(name for name in ("suite", "eval") if point.config[name] != defaults[name]),
        ]
    if point.config["eval"]["split"] == "dev":
        given.append("eval.demo_seeds")  # training used them for Test alone

    def merge(path: str, now: Any, then: Any) -> Any:
        if path in given:
            return now
        if isinstance(now, dict) and isinstance(then, dict):
            return {
                key: merge(f"{path}.{key}", now.get(key), then[key]) if key in then else now[key]
                for key in now | then
            }
        return then

    config = point.config
    return config | {name: merge(name, config[name], logged[name]) for name in sections}
