"""Wordings on one line, as the command line takes them and as tables show them."""

import re
from collections.abc import Mapping
from typing import Any

from shotcaller.roles import WORDING_SETTINGS

_NAMES = "prompt.names."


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
