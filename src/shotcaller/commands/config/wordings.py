r"""Wordings on the command line, whose braces, colons and commas Hydra's grammar would take.

A value is a text or a `{key: value, ...}` mapping. A text needs quotes only where it would
otherwise be split: at a comma outside brackets that no space follows, or at any comma within a
mapping. `\n` is a line break, `\t` a tab and `\\` a backslash.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.learners.settings import OTHER_TASKS, WORDING_KEYS
from shotcaller.spelling import spelled

_OVERRIDE = re.compile(rf"\+*prompt\.({'|'.join(WORDING_KEYS)})(?:\.([^=]+))?=(.*)", re.DOTALL)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_KEY = re.compile(rf"\s*({_QUOTED}|[^{{}}:,]+?)\s*:\s*", re.DOTALL)
_TEXT = re.compile(rf"{_QUOTED}|null", re.DOTALL)
_NEXT_VALUE = re.compile(r"(?<!\d),(?=\S)|,(?=[^\s\d])|\Z")  # but not in 1,000
_NEXT_QUOTED_VALUE = re.compile(r"\s*(?:,\s*(?=\S)|\Z)")
_NEXT_ENTRY = re.compile(r"\s*[,}]")
_LIST = r"\[([^\[\]]*)\]"
_LISTS = re.compile(rf"(?:(?:{_LIST}|null)(?:,\s*|$))+")
_CHOICE = re.compile(r"choice\((.*)\)", re.DOTALL)  # Hydra's long way to write a sweep
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
_METHODS = ("direct", "channel", "pmi")  # the options of `prompt` that word nothing
_DEEPEST = 2  # labels by task


def is_wording(override: str) -> bool:
    """Whether an override sets an instruction, a template or label words, or a part of one."""
    return bool(_OVERRIDE.fullmatch(override))


def choices(override: str) -> list[str]:
    """An override for each value that this one sweeps over."""
    key, _, text = override.partition("=")
    if choice := _CHOICE.fullmatch(text):
        text = choice[1]
    if "prompt.labels" in key and _LISTS.fullmatch(text):
        text = re.sub(_LIST, _numbered, text)
    return list(dict.fromkeys(f"{key}={spelled(value)}" for value in _values(text)))


def spelled_override(key: str, value: Any) -> str:
    """The override that gives a wording this Python value."""
    if isinstance(value, list) and "prompt.labels" in key:
        value = dict(enumerate(value))
    if isinstance(value, list | bool):
        raise ShotcallerError(f"{key} cannot be {value!r:.60}: give a text or a dict")
    return f"{key}={spelled(value)}"


def with_named_wording(
    config: dict[str, Any], groups: Mapping[str, str | None], given: Collection[str]
) -> dict[str, Any]:
    """The config with its `wording` file moved into `prompt`, except for the `given` keys.

    `groups` are the chosen options. A user's own option of `prompt` names its wording too.
    """
    config = dict(config)
    file = config.pop("wording", {})
    if not isinstance(file, dict):
        raise ShotcallerError("a file of the group `wording` must hold keys of `prompt`")
    prompt = config["prompt"] | {
        key: value
        for key, value in file.items()
        if key in WORDING_KEYS or f"prompt.{key}" not in given
    }
    name = groups.get("wording") or groups.get("prompt")
    if name and name not in _METHODS:
        prompt["names"] = {key: name for key in WORDING_KEYS if (file or prompt).get(key)}
    return config | {"prompt": prompt}


def overridden(prompt: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """The `prompt` section after those overrides that set a wording, which then has no name."""
    prompt = dict(prompt)
    for match in filter(None, map(_OVERRIDE.fullmatch, overrides)):
        key, part, text = match.groups()
        [value] = _values(text)
        path = [] if part is None else part.split(".", 1) if key == "labels" else [part]
        prompt[key] = _with_part(prompt.get(key), path, value, is_labels=key == "labels")
        if key in prompt.get("names", ()):
            prompt["names"] = {other: n for other, n in prompt["names"].items() if other != key}
    return prompt


def _with_part(old: Any, path: Sequence[str], value: Any, is_labels: bool) -> Any:
    """Where a task gets its first wording, the earlier one stays for the others."""
    if not path:
        return value
    entries = {str(key): part for key, part in old.items()} if isinstance(old, dict) else {}
    if is_labels:
        sets_task = len(path) > 1 or isinstance(value, dict)
        is_for_all = sets_task and any(not isinstance(part, dict) for part in entries.values())
    else:
        is_for_all = isinstance(old, str)
    if is_for_all:
        entries = {OTHER_TASKS: old}
    return entries | {path[0]: _with_part(entries.get(path[0]), path[1:], value, False)}


def _values(text: str) -> list[Any]:
    """Quoted texts and mappings with any spaces between them, or else bare texts among them."""
    values, at = [], 0
    while found := _delimited(text, at, _NEXT_QUOTED_VALUE, 0):
        values.append(found[0])
        if (at := found[1]) == len(text):
            return values
    values, at = [], 0
    while not values or at < len(text):
        if found := _delimited(text, at, _NEXT_VALUE, 0):
            value, at = found
        else:
            bare = _bare(text, at, _NEXT_VALUE, "{}", "()", "[]")
            value, at = bare or (_unescaped(text[at:]), len(text))
            _refuse_if_ambiguous(value)
        values.append(value)
    return values


def _delimited(text: str, at: int, end: re.Pattern[str], depth: int) -> tuple[Any, int] | None:
    """The quoted text, null or mapping at `at`, if `end` follows it, and the place after that."""
    value: Any
    if match := _TEXT.match(text, at):
        value, at = None if match[0] == "null" else _unescaped(match[0][1:-1]), match.end()
    elif text.startswith("{}", at):
        value, at = {}, at + 2
    elif text.startswith("{", at) and depth < _DEEPEST:
        value, at = {}, at + 1
        while text[at - 1] != "}":
            key = _KEY.match(text, at)
            entry = key and (
                _delimited(text, key.end(), _NEXT_ENTRY, depth + 1)
                or _bare(text, key.end(), _NEXT_ENTRY, "{}")
            )
            if not key or not entry:
                return None
            name = _unescaped(key[1][1:-1]) if re.fullmatch(_QUOTED, key[1]) else key[1]
            if name in value:
                raise ShotcallerError(f"{text} has {name} twice: keep one")
            value[name], at = entry
    else:
        return None
    after = end.match(text, at)
    return (value, after.end()) if after else None


def _bare(text: str, at: int, end: re.Pattern[str], *brackets: str) -> tuple[str, int] | None:
    """The text from `at` to the first `end` outside these `brackets`, and the place after that."""
    for after in end.finditer(text, at):
        value = text[at : after.start()]
        if all(value.count(pair[0]) <= value.count(pair[1]) for pair in brackets):
            return _unescaped(value), after.end()
    return None


def _numbered(words: re.Match[str]) -> str:
    """A list gives the words for the labels 0, 1, 2 and so on."""
    items = re.findall(rf"\s*({_QUOTED}|[^,]+)", words[1])
    return "{" + ",".join(f"{number}:{word}" for number, word in enumerate(items)) + "}"


def _refuse_if_ambiguous(text: str) -> None:
    if sum("{input}" in part for part in text.split(",")) > 1:
        raise ShotcallerError(
            f"{text!r} could be one template or several: put each within double quotes"
        )


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text)
