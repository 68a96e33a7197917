"""What the types of a command's settings say about its keys."""

from collections.abc import Collection, Iterator
from dataclasses import is_dataclass
from difflib import get_close_matches
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints


def key_types(kind: type, prefix: str = "") -> dict[str, Any]:
    """The type of each dotted key of a settings class."""
    types: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        inner = isinstance(hint, type) and is_dataclass(hint)
        types |= key_types(hint, f"{prefix}{name}.") if inner else {f"{prefix}{name}": hint}
    return types


def text_keys(kind: type) -> set[str]:
    """The keys whose values are text, or lists or dicts of text."""
    text = {str, Path, NoneType, Ellipsis}
    return {key for key, hint in key_types(kind).items() if set(_atoms(hint)) <= text}


def whole_number_keys(kind: type) -> set[str]:
    """The keys that take whole numbers, and no others."""
    atoms = {key: set(_atoms(hint)) for key, hint in key_types(kind).items()}
    return {key for key, its in atoms.items() if int in its and float not in its}


def dict_keys(kind: type) -> set[str]:
    """The keys that hold a dict, under which the user chooses the names."""
    return {
        key
        for key, hint in key_types(kind).items()
        if get_origin(hint) is not tuple
        and any(get_origin(h) is dict for h in (hint, *get_args(hint)))
    }


def is_within(key: str, keys: Collection[str]) -> bool:
    """Whether the key is one of `keys`, or lies under one."""
    return any(key == other or key.startswith(f"{other}.") for other in keys)


def unknown_key(key: str, known: Collection[str]) -> str:
    """A message that offers the nearest known key."""
    if inner := [name for name in known if name.startswith(f"{key}.")]:
        return f"{key} is not a setting, but holds some: did you mean {inner[0]}?"
    last = key.rpartition(".")[2]
    close = [name for name in sorted(known) if name.endswith(f".{last}")] if "." not in key else []
    close = close or get_close_matches(key, {*known, *(name.split(".")[0] for name in known)}, n=1)
    hint = f"did you mean {' or '.join(close)}?" if close else "--show-config lists the keys"
    return f"{key} is not a setting: {hint}"


def _atoms(hint: Any) -> Iterator[Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if not parts or origin is Literal:
        yield hint
    else:
        for part in parts[1:] if origin is dict else parts:
            yield from _atoms(part)
