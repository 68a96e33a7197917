"""Hashes of a user's code, which change whenever its results may have."""

import dis
import hashlib
import inspect
import io
import logging
import os
import random
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import numpy as np

from shotcaller.hashing import digest
from shotcaller.own_modules import hashes_of_imports, is_own, with_parents
from shotcaller.redaction import is_secret, without_secrets

_PLAIN = (type(None), int, float, complex, str, bytes, range, PurePath, np.generic)
# What these hold differs from one process to the next, and is no part of the code.
_OF_THE_PROCESS = (
    type(os.environ),
    io.IOBase,
    logging.Logger,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
)
_MOST_LISTED = 100_000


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
    """A hash of the source of those that can be imported, and of the user's modules they import.

    The first one's package counts as the user's. It is None if the source cannot be read.
    """
    with suppress(OSError, TypeError):
        importable = sorted({name for name in modules if not is_inline(name)})
        sources = [inspect.getsource(sys.modules[name]) for name in importable]
        return digest(
            [
                *sources,
                *imported_modules(
                    importable, packages={*modules[:1]} & {*importable}, but=importable
                ),
            ]
        )
    return None


def hash_of_plugin(code: Any, by_import: bool) -> str:
    """A hash of a callable with the values and the script's other code that it now refers to.

    A run imports the user's modules anew, so those count by their source. It also makes the objects
    of a plug-in that is registered `by_import` anew, from the source of its module.
    """
    walk = _Walk(follows_modules=False, opens_objects=not by_import)
    return walk.hash(code, but=[module_of(code)])


def hash_of_function(code: Any) -> str:
    """A hash of all the user's code and values that a call in this process would reach."""
    return _Walk(follows_modules=True, opens_objects=True).hash(code)


def imported_modules(
    modules: Iterable[str], packages: Iterable[str], but: Iterable[str]
) -> list[object]:
    """What a hash gains from the user's modules among these and their imports, `but` for some.

    It is empty if there are none, so that code which imports none keeps its hash.
    """
    found = hashes_of_imports(modules, packages)
    others = {name: found[name] for name in found.keys() - {*but}}
    return [others] if others else []


class _Walk:
    """Describes an object by its parts, and notes the modules that count by their source."""

    def __init__(self, follows_modules: bool, opens_objects: bool) -> None:
        self._follows_modules, self._opens_objects = follows_modules, opens_objects
        self._modules: set[str] = set()
        self._opened: dict[int, tuple[int, object]] = {}

    def hash(self, code: Any, but: Iterable[str] = ()) -> str:
        try:
            described = self._described(code, ())
        except RecursionError:  # so nothing shows that it is unchanged
            return uuid4().hex
        return digest(described, *imported_modules(self._modules, (), but))

    def _is_followed(self, module: str) -> bool:
        if is_inline(module):
            return True
        if not self._follows_modules:
            self._modules.add(module)
            return False
        return is_own(getattr(sys.modules.get(module), "__file__", None))

    def _described(self, value: Any, within: tuple[int, ...]) -> object:
        if isinstance(value, _PLAIN):
            is_uri = isinstance(value, str) and "://" in value
            return repr(without_secrets(value, all_users=True) if is_uri else value)
        if id(value) in within:
            return "itself"
        return [type(value).__name__, *self._parts(value, (*within, id(value)))]

    def _parts(self, value: Any, within: tuple[int, ...]) -> list[object]:
        def each(*values: Any) -> list[object]:
            return [self._described(one, within) for one in values]

        if isinstance(value, _OF_THE_PROCESS):
            return [""]
        match value:
            case list() | tuple():
                return each(*value)
            case set() | frozenset():
                return sorted(each(*value), key=repr)
            case Mapping():
                return each(*(item for item in value.items() if not _is_secret(*item)))
            case np.ndarray() if value.size > _MOST_LISTED and not value.dtype.hasobject:
                return each(value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).digest())
            case np.ndarray():
                return each(value.tolist())
            case re.Pattern():
                return each(value.pattern, value.flags)
            case partial():
                return each(value.func, value.args, value.keywords)
            case CodeType():  # without its file and line numbers, which change with any edit above
                return each(value.co_code, value.co_names, value.co_consts)
            case property():
                return each(value.fget)
        if self._opens_objects and self._follows_modules:
            # Each is described once, or a program's call graph would take exponential time.
            if id(value) in self._opened:
                return [self._opened[id(value)][0]]
            self._opened[id(value)] = len(self._opened), value
        match value:
            case FunctionType():
                return each(*self._of_function(value))
            case ModuleType() if hasattr(value, "__file__") and self._is_followed(value.__name__):
                return each({k: v for k, v in vars(value).items() if k[:2] != "__"})
            case type() if self._is_followed(module_of(value)):
                members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
                return each(members, value.__bases__)
        if hasattr(value, "__func__") or hasattr(value, "__wrapped__"):  # a method, or a cache
            keys = ("__func__", "__wrapped__", "__self__")
            return each(*(getattr(value, key, None) for key in keys))
        is_followed = self._is_followed(module_of(type(value)))
        if is_followed or (len(within) == 1 and not inspect.isclass(value)):
            state = value.__dict__ if hasattr(value, "__dict__") else _state(value) or None
            return each(type(value), state)
        name = str(getattr(value, "__name__", ""))  # a library's object
        if not self._opens_objects or inspect.isclass(value) or inspect.ismodule(value):
            return [name]
        if id(value) in self._opened and not self._follows_modules:
            return [self._opened[id(value)][0]]
        self._opened.setdefault(id(value), (len(self._opened), value))
        return [name, *each(*_state(value))]

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        code, names = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                if not _is_secret(name, cell.cell_contents):
                    yield cell.cell_contents
        if not self._is_followed(names.get("__name__", "")):
            yield function.__module__, function.__qualname__
            return
        yield code, function.__defaults__, function.__kwdefaults__
        used: dict[str, Any] = {}
        for steps in _instructions(code):
            for at, step in enumerate(steps):
                if step.opname == "IMPORT_NAME":
                    self._note_import(step.argval, steps[at - 2 : at], names.get("__package__"))
                elif step.opname == "LOAD_GLOBAL" and step.argval in names:
                    used |= self._reached(step.argval, names[step.argval], steps[at + 1 :])
                elif step.opname == "LOAD_GLOBAL" and step.argval in ("globals", "eval"):
                    used |= {k: v for k, v in names.items() if callable(v) and k[0] != "_"}
        yield used

    def _reached(self, name: str, value: Any, then: list[dis.Instruction]) -> dict[str, Any]:
        """`models.a` reaches one function of a module of the user's, and not its others."""
        for step in takewhile(lambda step: step.opname in ("LOAD_ATTR", "LOAD_METHOD"), then):
            if not (self._follows_modules and inspect.ismodule(value)):
                break
            if not self._is_followed(value.__name__) or step.argval not in vars(value):
                break
            name, value = f"{name}.{step.argval}", vars(value)[step.argval]
        return {name: value}

    def _note_import(self, module: str, before: list[dis.Instruction], package: str | None) -> None:
        level, members = (step.argval for step in before)
        if isinstance(level, int) and level and package:
            module = f"{package.rsplit('.', level - 1)[0]}.{module}".rstrip(".")
        for member in members if isinstance(members, tuple) else ("",):
            self._modules.update(with_parents(f"{module}.{member}".strip(".")))


def _is_secret(name: object, value: object) -> bool:
    """A new token is no new code."""
    return isinstance(name, str) and isinstance(value, str) and is_secret(name, value)


def _state(value: Any) -> list[Any]:
    """What a copy of an object would be made from, such as an estimator's parameters."""
    with suppress(Exception):  # it has no copies, as a lock or a connection has none
        if hasattr(value, "detach"):  # a tensor, whose own answer names an address in memory
            return [value.detach().cpu().double().numpy()]
        if isinstance(parts := value.__reduce_ex__(4), tuple):
            return [list(part) if isinstance(part, Iterator) else part for part in parts[1:]]
    with suppress(TypeError, ValueError):
        return [hashlib.sha256(memoryview(value).tobytes()).digest()]
    return []


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    yield [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
