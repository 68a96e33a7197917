"""From a logged run back to a command that does the same."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shotcaller.commands.config.keys import is_within, key_types
from shotcaller.commands.config.overrides import python_override
from shotcaller.learners.kinds import manifest_of, settled, with_defaults
from shotcaller.learners.settings import ModelSettings
from shotcaller.redaction import public, withheld
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.location import command_line
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store

_NOT_REPEATED = ("tracking", "selector", "out", "prompt.names")


def repeating_command(store: Store, run: LoggedRun, changes: Sequence[str] = ()) -> str:
    """The `train` or `eval` command of one of our runs, with the overrides `changes` at its end.

    Raises GoneError if the run has lost its config.
    """
    config = public(store.logged_config(run.id))
    model = ModelSettings(**config["model"])
    own = with_defaults({name: config[name] for name in ("model", "suite")})
    defaults = RunSettings().config()
    defaults |= {name: defaults[name] | own[name] for name in own.keys() - {"model", "suite"}}
    if config["prompt"].get("names"):  # a wording that is spelled out would give another name
        config["candidate"] = run.tags[schema.CANDIDATE]
    skipped = [*_NOT_REPEATED, *(change.partition("=")[0] for change in changes)]
    if model.run or (model.name != model.kind and settled(replace(model, kind="auto")) == model):
        skipped.append("model.kind")
    inherited, words = _inherited(store, run, model), []
    for key in key_types(RunSettings):
        default = _value(defaults, key, None)
        value = _value(config, key, default)
        if not is_within(key, skipped) and not value == default == _value(inherited, key, default):
            text = python_override(key, value).text
            if withheld({key.rpartition(".")[2]: value}):  # so that the variable is read again
                text = text.replace(r"\${oc.env:", "${oc.env:")
            words.append(text)
    return command_line(
        "eval" if run.kind == "eval" else "train", [*words, *changes], store.settings
    )


def _inherited(store: Store, run: LoggedRun, model: ModelSettings) -> Mapping[str, Any]:
    """The settings that the model brings, in the place of the defaults."""
    if model.run:
        return store.logged_config(model.run)
    manifest = manifest_of(model) if run.kind == "eval" else None
    return manifest.config() if manifest else {}


def _value(config: Mapping[str, Any], key: str, default: Any) -> Any:
    section, _, rest = key.partition(".")
    if section not in config:
        return default
    return _value(config[section], rest, default) if rest else config[section]
