"""Turning a composed config into checked settings."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from shotcaller.commands.config.keys import unknown_key
from shotcaller.errors import ShotcallerError
from shotcaller.redaction import public, without_credentials
from shotcaller.spelling import leaves, spell

T = TypeVar("T")

_RULES = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def validate(kind: type[T], config: Mapping[str, Any]) -> T:
    """The config as a settings class, or an error that names the first key at fault."""
    # Pydantic takes rules for a plain dataclass only from a type around it.
    wrapped: Any = GenericAlias(list, kind)
    try:
        [settings] = _adapter(wrapped).validate_python([config])
    except ValidationError as error:
        raise ShotcallerError(_explain(error.errors()[0], config)) from None
    return _with_home_expanded(settings)  # type: ignore[no-any-return]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=_RULES)


def _explain(problem: ErrorDetails, config: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"][1:]))
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return unknown_key(key, set(leaves(config)) - {key})
    value = without_credentials(spell(public(problem["input"], all_users=True)))
    if problem["type"] == "tuple_type":
        return f"{key}={value} must be a list: write {key}=[{value}]"
    if problem["type"] == "path_type":
        return f"{key}={value} must be a path: write {key}=./{value}"
    return f"{key}={value} is not possible: {problem['msg'].replace('Input should', 'it must')}"


def _with_home_expanded(value: Any) -> Any:
    """Not every shell expands the ~ in key=~/data."""
    if isinstance(value, Path):
        return value.expanduser()
    if isinstance(value, tuple):
        return tuple(map(_with_home_expanded, value))
    if is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in fields(value) if field.init)
        return replace(value, **{name: _with_home_expanded(getattr(value, name)) for name in names})
    return value
