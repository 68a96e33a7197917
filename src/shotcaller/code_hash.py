"""Hashes of a user's code, which change whenever its results may have."""

import dis
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from shotcaller.hashing import digest

_PLAIN = (type(None), int, float, complex, str, bytes, range, PurePath, np.generic)


def module_of(code: Any) -> str:
    """The name of the module that defines a function or class, or an object's class."""
    while isinstance(code, partial):
        code = code.func
    return str(getattr(code, "__module__", ""))


def is_inline(module: str) -> bool:
    """Whether it is a script or notebook, which no other process can import."""
    return module == "__main__" or (
        module not in sys.builtin_module_names and not hasattr(sys.modules.get(module), "__file__")
    )


def hash_of_modules(*modules: str) -> str | None:
    """A hash of the source of those that can be imported, or None if that cannot be read."""
    with suppress(OSError, TypeError):
        importable = sorted({name for name in modules if not is_inline(name)})
        return digest([inspect.getsource(sys.modules[name]) for name in importable])
    return None


def hash_of_object(code: Any) -> str:
    """A hash of a callable with the values and the script's other code that it now refers to."""
    return digest(_described(code, ()))


def _described(value: Any, within: tuple[int, ...]) -> object:
    if isinstance(value, _PLAIN):
        return repr(value)
    if id(value) in within:
        return "itself"
    return [type(value).__name__, *_parts(value, (*within, id(value)))]


def _parts(value: Any, within: tuple[int, ...]) -> list[object]:
    def each(*values: Any) -> list[object]:
        return [_described(one, within) for one in values]

    match value:
        case list() | tuple():
            return each(*value)
        case set() | frozenset():
            return sorted(each(*value), key=repr)
        case Mapping():
            return each(*value.items())
        case np.ndarray():
            return each(value.tolist())
        case re.Pattern():
            return each(value.pattern, value.flags)
        case partial():
            return each(value.func, value.args, value.keywords)
        case CodeType():  # without its file and line numbers, which change as a notebook is edited
            return each(value.co_code, value.co_names, value.co_consts)
        case FunctionType():
            return each(*_of_function(value))
        case property():
            return each(value.fget)
        case type() if is_inline(module_of(value)):
            members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
            return each(members, value.__bases__)
    if hasattr(value, "__func__") or hasattr(value, "__wrapped__"):  # a method, or a cache
        return each(*(getattr(value, key, None) for key in ("__func__", "__wrapped__", "__self__")))
    if is_inline(module_of(type(value))) or (len(within) == 1 and not inspect.isclass(value)):
        return each(type(value), getattr(value, "__dict__", None))
    return [str(getattr(value, "__name__", ""))]  # a library's object


def _of_function(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            yield cell.cell_contents
    if not is_inline(function.__globals__.get("__name__", "")):
        yield function.__module__, function.__qualname__
        return
    yield function.__code__, function.__defaults__, function.__kwdefaults__
    used = _globals_read(function.__code__)
    yield {name: function.__globals__[name] for name in used if name in function.__globals__}


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)
