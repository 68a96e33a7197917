"""The source of a user's own modules, with all of theirs that those import. Nothing is imported."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from shotcaller.hashing import file_sha256

_LIBRARIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent)


def is_own(file: str | Path | None) -> bool:
    """Whether a module's file is neither Python's, Shotcaller's nor an installed library's."""
    if not file or not (path := Path(file).resolve()).is_file():
        return False
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not is_installed and not any(map(path.is_relative_to, _LIBRARIES))


def hashes_of_imports(modules: Iterable[str], packages: Iterable[str] = ()) -> dict[str, str]:
    """By name, a hash of each of the `own_files`."""
    return {name: file_sha256(file) for name, file in own_files(modules, packages).items()}


def own_files(modules: Iterable[str], packages: Iterable[str] = ()) -> dict[str, Path]:
    """By name, the file of each of these modules that is the user's own, and of those it imports.

    The modules of `packages` count as the user's own even if they are installed.
    """
    waiting, seen, files = list(modules), set(), {}
    packages = {name.partition(".")[0] for name in packages}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        file = _locate(name)[0]
        if file and file.is_file() and (name.partition(".")[0] in packages or is_own(file)):
            files[name] = file
            waiting += _imported_by(name, file)
    return files


def with_parents(name: str) -> list[str]:
    """The modules that importing a dotted name may run."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _locate(name: str) -> tuple[Path | None, list[str]]:
    """A module's file, and the folders of its submodules."""
    if module := sys.modules.get(name):
        file, folders = (vars(module).get(key) for key in ("__file__", "__path__"))
    else:
        parent = name.rpartition(".")[0]
        where = _locate(parent)[1] if parent else [*sys.path, os.getcwd()]  # noqa: PTH109
        # By its last part, since the finder would look a namespace's parent up in sys.modules.
        spec = PathFinder.find_spec(name.rpartition(".")[2], where) if where else None
        file, folders = (spec.origin, spec.submodule_search_locations) if spec else (None, None)
    return Path(file) if file else None, list(folders or ())


def _imported_by(name: str, file: Path) -> Iterator[str]:
    """Also inside functions, and by `import_module` with a fixed name."""
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    with suppress(SyntaxError, ValueError):  # it is compiled, or will fail when it is imported
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Import(names):
                    targets = [alias.name for alias in names]
                case ast.ImportFrom(module, names, level):
                    start = "." * level + (f"{module}." if module else "")
                    targets = [start + alias.name for alias in names]
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(_, "import_module"),
                    [ast.Constant(str(target)), *_],
                ):
                    targets = [target]
                case _:
                    continue
            for target in targets:
                with suppress(ImportError):
                    yield from with_parents(resolve_name(target, package))
