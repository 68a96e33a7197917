"""From a logged run back to a command that does the same."""

from collections.abc import Mapping, Sequence
from typing import Any

from shotcaller.config.keys import is_within, key_types
from shotcaller.config.overrides import python_override
from shotcaller.planning.settings import RunSettings
from shotcaller.tracking import schema
from shotcaller.tracking.command_lines import command_line
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.store import Store

_NOT_REPEATED = ("tracking", "selector", "out", "prompt.names")


def repeating_command(store: Store, run: LoggedRun, changes: Sequence[str] = ()) -> str:
    """The `train` or `eval` command of one of our runs, with the overrides `changes` at its end.

    Raises GoneError if the run has lost its config.
    """
    config, defaults = store.logged_config(run.id), RunSettings().config()
    if config["prompt"].get("names"):  # a wording that is spelled out would give another name
        config["candidate"] = run.tags[schema.CANDIDATE]
    skipped = [*_NOT_REPEATED, *(change.partition("=")[0] for change in changes)]
    words = []
    for key in key_types(RunSettings):
        default = _value(defaults, key, None)
        if not is_within(key, skipped) and (value := _value(config, key, default)) != default:
            words.append(python_override(key, value).text)
    return command_line(
        "eval" if run.kind == "eval" else "train", [*words, *changes], store.settings
    )


def _value(config: Mapping[str, Any], key: str, default: Any) -> Any:
    section, _, rest = key.partition(".")
    if section not in config:
        return default
    return _value(config[section], rest, default) if rest else config[section]
