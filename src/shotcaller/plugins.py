"""The registry of metrics, training sources and selection policies, built in or the user's own.

Looking a name up never imports a user's code, so a stored run or a task file cannot cause that.
Only `load_plugins` does, for the `plugins` setting and for installed entry points.
"""

import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from types import CodeType
from typing import Any, Literal, Self, TypeVar

import cloudpickle

from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.wording import listing

Kind = Literal["metric", "source", "policy"]
T = TypeVar("T", bound=Callable[..., Any])

ENTRY_POINT_GROUP = "shotcaller.plugins"
# Importing one of these modules registers the built-in plug-ins of its kind.
_BUILT_IN: dict[Kind, str] = {
    "metric": "shotcaller.results.metrics",
    "source": "shotcaller.tasks.sources",
    "policy": "shotcaller.selection.policies",
}


@dataclass(frozen=True)
class Plugin:
    """A registered function or class. `version` stands for its code, and is None if built in."""

    kind: Kind
    name: str
    code: Any
    version: str | None


_registered: dict[tuple[Kind, str], Plugin] = {}


def register(kind: Kind, name: str, *, version: str | int | None = None) -> Callable[[T], T]:
    """A decorator that makes a function or class available to the settings under `name`.

    Args:
        kind: "metric", "source" or "policy".
        name: What settings and task files call it.
        version: Stands for the code in the identity of a run: change it when the results change.
            By default that is a hash of the module's source, so any edit counts as a change.
    """
    if kind not in _BUILT_IN:
        raise ShotcallerError(f"{kind!r} is not a kind of plug-in: use {', '.join(_BUILT_IN)}")
    if not isinstance(name, str) or not name.strip():
        raise ShotcallerError(f'a {kind} needs a name: write @register("{kind}", "my_name")')

    def decorate(code: T) -> T:
        if not callable(code):
            raise ShotcallerError(f"the {kind} {name} must be a function or a class")
        if _module_of(code).startswith("shotcaller."):
            _registered[kind, name] = Plugin(kind, name, code, None)
        else:
            stamp = _hash_of_code(code, kind, name) if version is None else str(version)
            _add(Plugin(kind, name, code, stamp))
        return code

    return decorate


def _add(plugin: Plugin) -> None:
    """Registers a user's plug-in. A module may replace its own, as a notebook's cell does."""
    module = _module_of(plugin.code)
    earlier = _of_kind(plugin.kind).get(plugin.name)
    if earlier and _module_of(earlier.code) != module:
        owner = "Shotcaller" if earlier.version is None else _module_of(earlier.code)
        raise ShotcallerError(
            f"{owner} already has a {plugin.kind} called {plugin.name}: rename the one in {module}"
        )
    _registered[plugin.kind, plugin.name] = plugin


def find(kind: Kind, name: str) -> Plugin:
    """The plug-in of that name, or an error that says which there are."""
    known = _of_kind(kind)
    if name not in known:
        raise ShotcallerError(
            f"there is no {kind} called {name}: use one of {listing(known, most=12)}, "
            "or name the module that registers it in plugins=[...]"
        )
    return known[name]


def names(kind: Kind) -> list[str]:
    """The names of one kind, in the order in which they were registered."""
    return list(_of_kind(kind))


def users_plugins() -> list[Plugin]:
    """All that are registered and not built in."""
    return [plugin for plugin in _registered.values() if plugin.version is not None]


def load_plugins(modules: Iterable[str] = ()) -> None:
    """Imports installed entry points, and `modules` from Python's path or the working folder."""
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _explained(f"the installed plug-in {entry.value}", "mend it, or uninstall it"):
            entry.load()
    for module in modules:
        remedy = "give a module's name, such as my_metrics for ./my_metrics.py, and mend its code"
        with _explained(f"plugins=[{module}]", remedy), working_folder_importable():
            import_module(module)


@dataclass(frozen=True)
class Shipment:
    """The user's metrics and sources, packed for the process of a run."""

    modules: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    pickled: bytes = b""  # those of a script or notebook, which cannot be imported

    @classmethod
    def of_this_process(cls) -> Self:
        needed = [plugin for plugin in users_plugins() if plugin.kind != "policy"]
        if not needed:
            return cls()
        modules = {_module_of(plugin.code) for plugin in needed if not _is_inline(plugin.code)}
        inline = [plugin for plugin in needed if _is_inline(plugin.code)]
        with _explained("a plug-in of this script", "move it into a module", "cannot be pickled"):
            return cls(tuple(sorted(modules)), tuple(sys.path), cloudpickle.dumps(inline))

    def unpack(self, modules: Iterable[str]) -> None:
        """Registers them in this process, and loads `modules` as well."""
        sys.path += [folder for folder in self.path if folder not in sys.path]
        load_plugins([*modules, *self.modules])
        for plugin in pickle.loads(self.pickled) if self.pickled else ():
            _add(plugin)


@contextmanager
def working_folder_importable() -> Iterator[None]:
    """The folder goes last on the path, so that a user's random.py hides no library."""
    sys.path.append(folder := os.getcwd())  # noqa: PTH109
    invalidate_caches()
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.path.remove(folder)


@contextmanager
def _explained(what: str, remedy: str, trouble: str = "does not load") -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ShotcallerError(f"{what} {trouble} ({describe_fault(error)}): {remedy}") from error


def describe_fault(error: BaseException) -> str:
    """An exception of a user's code in one line, with the last place outside the libraries."""
    libraries = (os.path.dirname(__file__), os.path.dirname(os.__file__), "<frozen")  # noqa: PTH120
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(libraries)]
    place = f", at line {users[-1].lineno} of {users[-1].filename}" if users else ""
    return " ".join(f"{type(error).__name__}: {error}{place}".split())


def _of_kind(kind: Kind) -> dict[str, Plugin]:
    import_module(_BUILT_IN[kind])
    return {name: plugin for (other, name), plugin in _registered.items() if other == kind}


def _module_of(code: Any) -> str:
    return str(getattr(code, "__module__", ""))


def _is_inline(code: Any) -> bool:
    """Whether it is defined in a script or notebook, from which no other process can import it."""
    module = _module_of(code)
    return module == "__main__" or not hasattr(sys.modules.get(module), "__file__")


def _hash_of_code(code: Any, kind: Kind, name: str) -> str:
    """Of the whole module, since it may call helpers. A script or notebook holds much else."""
    if not _is_inline(code):
        with suppress(OSError):
            return digest(inspect.getsource(sys.modules[_module_of(code)]))[:12]
    members = vars(code).values() if inspect.isclass(code) else [code]
    if functions := [member for member in members if inspect.isfunction(member)]:
        return digest([(_compiled(f.__code__), repr(f.__defaults__)) for f in functions])[:12]
    raise ShotcallerError(
        f"the code of the {kind} {name} cannot be read, so a change would go unnoticed: "
        f'write @register("{kind}", "{name}", version=1)'
    )


def _compiled(value: object) -> object:
    """Compiled code without its file and line numbers, which change as a notebook is edited."""
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, [*map(_compiled, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
