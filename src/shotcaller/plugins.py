"""The registry of learners, metrics, training sources and policies, built in or the user's own.

Looking a name up never imports a user's code, so a stored run or a task file cannot cause that.
Only `load_plugins` does, for the `plugins` setting and for installed entry points.
"""

import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Self, TypeVar

import cloudpickle

from shotcaller.code_hash import hash_of_modules, hash_of_plugin, is_inline, module_of
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.redaction import without_credentials
from shotcaller.wording import listing

Kind = Literal["metric", "source", "policy", "learner"]
T = TypeVar("T", bound=Callable[..., Any])

ENTRY_POINT_GROUP = "shotcaller.plugins"
# Importing one of these modules registers the built-in plug-ins of its kind.
_BUILT_IN: dict[Kind, str] = {
    "metric": "shotcaller.scoring.metrics",
    "source": "shotcaller.data.sources",
    "policy": "shotcaller.selection.policies",
    "learner": "shotcaller.learners.kinds",
}


@dataclass(frozen=True)
class Plugin:
    """A registered function or class. `version` stands for its code, and is None if built in."""

    kind: Kind
    name: str
    code: Any
    version: str | None
    module: str = ""  # that registered it
    by_import: bool = True  # whether importing that module registers it
    follows_code: bool = field(default=False, repr=False)  # whether `version` is hashed anew


_registered: dict[tuple[Kind, str], Plugin] = {}


def register(kind: Kind, name: str, *, version: str | int | None = None) -> Callable[[T], T]:
    """A decorator that makes a function or class available to the settings under `name`.

    Args:
        kind: "learner", "metric", "source" or "policy".
        name: What settings and task files call it.
        version: Stands for the code in the identity of a run: change it when the results change.
            By default that is a hash of the source of its module, and of your own modules which
            that imports, so any edit counts as a change.
    """
    if kind not in _BUILT_IN:
        raise ShotcallerError(f"{kind!r} is not a kind of plug-in: use {', '.join(_BUILT_IN)}")
    if not isinstance(name, str) or not name.strip():
        raise ShotcallerError(f'a {kind} needs a name: write @register("{kind}", "my_name")')

    def decorate(code: T) -> T:
        if not callable(code):
            raise ShotcallerError(f"the {kind} {name} must be a function or a class")
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        if module.startswith("shotcaller."):
            _registered[kind, name] = Plugin(kind, name, code, None)
            return code
        by_import = caller.f_code.co_name == "<module>" and not is_inline(module)
        plugin = Plugin(kind, name, code, str(version), module, by_import)
        if version is None:
            plugin = _hashed(replace(plugin, follows_code=not by_import))
        _add(plugin)
        return code

    return decorate


def _hashed(plugin: Plugin) -> Plugin:
    """A module counts whole, since it may hold helpers. A script or notebook holds much else."""
    source = hash_of_modules(plugin.module, module_of(plugin.code))
    if source is None:
        raise ShotcallerError(
            f"the code of the {plugin.kind} {plugin.name} cannot be read, so a change would go "
            f'unnoticed: write @register("{plugin.kind}", "{plugin.name}", version=1)'
        )
    code = hash_of_plugin(plugin.code, plugin.by_import)
    return replace(plugin, version=digest(source, code)[:12])


def _add(plugin: Plugin) -> None:
    """Registers a user's plug-in. A module may replace its own, as a notebook's cell does."""
    module = plugin.module
    earlier = _of_kind(plugin.kind).get(plugin.name)
    if earlier and earlier.module != module:
        owner = "Shotcaller" if earlier.version is None else earlier.module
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
            "or name the module that registers it in plugins=[...], or in a script import it"
        )
    return known[name]


def names(kind: Kind) -> list[str]:
    """The names of one kind, in the order in which they were registered."""
    return list(_of_kind(kind))


def users_plugins() -> list[Plugin]:
    """All that are registered and not built in."""
    return [plugin for plugin in _registered.values() if plugin.version is not None]


def load_plugins(modules: Iterable[str] = ()) -> None:
    """Imports installed entry points, and `modules` from Python's path or the working folder.

    Every command begins with this, so it also takes note of what a notebook has changed since.
    """
    for plugin in users_plugins():
        if plugin.follows_code:
            _add(_hashed(plugin))
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _explained(f"the installed plug-in {entry.value}", "mend it, or uninstall it"):
            entry.load()
    for module in modules:
        remedy = "give a module's name, such as my_metrics for ./my_metrics.py, and mend its code"
        with _explained(f"plugins=[{module}]", remedy), working_folder_importable():
            import_module(module)


@dataclass(frozen=True)
class Shipment:
    """The user's learners, metrics and sources, packed for the process of a run."""

    modules: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    pickled: bytes = b""  # those of a script or notebook, which cannot be imported

    @classmethod
    def of_this_process(cls) -> Self:
        needed = [plugin for plugin in users_plugins() if plugin.kind != "policy"]
        if not needed:
            return cls()
        modules = {plugin.module for plugin in needed if plugin.by_import}
        inline = [plugin for plugin in needed if not plugin.by_import]
        # A module may have come from a working folder that this process has since left.
        folders = [_import_root(sys.modules[name]) for name in modules if name in sys.modules]
        with _explained("a plug-in of this script", "move it into a module", "cannot be pickled"):
            return cls(tuple(sorted(modules)), (*sys.path, *folders), cloudpickle.dumps(inline))

    def unpack(self, modules: Iterable[str]) -> None:
        """Registers them in this process, and loads `modules` as well."""
        sys.path += [folder for folder in self.path if folder not in sys.path]
        load_plugins([*modules, *self.modules])
        for plugin in pickle.loads(self.pickled) if self.pickled else ():
            _add(replace(plugin, follows_code=False))


def _import_root(module: ModuleType) -> str:
    """The folder from which the module's name leads to its file."""
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    return str(Path(module.__file__ or "").parents[depth])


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
    return " ".join(without_credentials(f"{type(error).__name__}: {error}{place}").split())


def _of_kind(kind: Kind) -> dict[str, Plugin]:
    import_module(_BUILT_IN[kind])
    return {name: plugin for (other, name), plugin in _registered.items() if other == kind}
