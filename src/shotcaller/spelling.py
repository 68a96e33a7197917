"""Settings as dotted keys and one-line values, as the command line takes them."""

import re
from collections.abc import Mapping
from typing import Any

from shotcaller.redaction import public
from shotcaller.roles import WORDING_SETTINGS

_NAMES = "prompt.names."


def leaves(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config's values, by dotted key."""
    flat = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in WORDING_SETTINGS:
            flat.update(leaves(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def flatten(config: Mapping[str, Any]) -> dict[str, str]:
    """A nested config as MLflow's params, which hold no secret."""
    return {
        key: spelled(value) if isinstance(value, Mapping) else spell(value)
        for key, value in leaves(public(config)).items()
    }


def spell(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)


def spelled(value: Any) -> str:
    """An instruction, a template or label words as one value of the command line."""
    if isinstance(value, Mapping):
        entries = (f"{_word(key)}:{_word(part)}" for key, part in value.items())
        return f"{{{','.join(entries)}}}"
    if value is None:
        return "null"
    text = str(value).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + text.replace("\n", "\\n").replace("\t", "\\t") + '"'


def wording_name(values: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    """Of dotted settings, the file that worded the prompt, and the settings that it stands for."""
    names = {key: values.get(_NAMES + key.removeprefix("prompt.")) for key in WORDING_SETTINGS}
    named = {key: name for key, name in names.items() if name}
    return next(iter(named.values()), None), list(named)


def _word(value: Any) -> str:
    """Within a mapping, a plain word needs no quotes."""
    if value is None or isinstance(value, Mapping):
        return spelled(value)
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if re.fullmatch(r"[\w.*-]+", text) and text != "null" else spelled(text)
