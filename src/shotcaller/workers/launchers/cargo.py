"""The user's files and modules, for a node that does not share the command's folders.

The node copies them into a mirror: a folder in which each has the path that it has for the command.
Only a run's own process goes by those paths, so what is logged of a run names the user's.
"""

import json
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

from shotcaller.atomic import write_whole
from shotcaller.data.files.definitions import read_definition
from shotcaller.data.files.origins import YAML_SUFFIXES
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.formats.opening import format_of, walk
from shotcaller.errors import ShotcallerError
from shotcaller.own_modules import own_files, with_parents
from shotcaller.plugins import users_plugins
from shotcaller.runs.orders import Order
from shotcaller.runs.settings import RunSettings

_MIRROR = "SHOTCALLER_MIRROR"  # tells a run's process where the mirror is, and what has moved
_FILES, _MODULES = Path("files"), Path("modules")


@dataclass(frozen=True)
class Cargo:
    """What some runs read on the command's machine, without its content.

    Attributes:
        files: By its place in a mirror, each file's path, size and time.
        moved: The place of each path of data that would not lead there as it is written.
    """

    files: Mapping[Path, tuple[Path, int, int]]
    moved: Mapping[str, Path]
    name: str

    @classmethod
    def of(cls, runs: Sequence[RunSettings]) -> Self:
        """A path that leads nowhere is left out, and left to the planner."""
        named: dict[str, str] = {}
        for run in runs:
            _with_paths(run, lambda text: named.setdefault(text, text))
        files, moved = dict(_modules(runs)), {}
        # A fit may store a model's name, so that stays as it is, and must lead into the mirror.
        models = [run.model.name for run in runs if run.model.name != run.model.kind]
        for name in {*models, *(run.prompt.encoder for run in runs)}:
            if not Path(name).is_absolute() and Path(name).is_dir():
                files |= {_place(file): file for file in _read_with(Path(name))}
        for text in named:
            if not (path := Path(text).expanduser()).exists():
                continue
            # A task may be called after its folder, and not after a link to that.
            start = path.resolve() if path.is_dir() else path
            files |= {_place(file): file for file in _read_with(start)}
            if Path(text).is_absolute() or _place(Path(text)) != _place(start):
                moved[text] = _place(start)
        stamped = {place: (file.absolute(), *_stamp(file)) for place, file in files.items()}
        return cls(stamped, moved, f"shotcaller-{uuid.uuid4().hex}")

    @property
    def mirror(self) -> Path:
        """On this machine. Its workers share it."""
        return Path(tempfile.gettempdir(), self.name)

    @property
    def is_in_place(self) -> bool:
        """Whether this machine has each file where the command has it."""
        return all(path.exists() for path, *_ in self.files.values())

    def unload(self, fetch: Callable[[Path], bytes | None]) -> list[Path]:
        """Fills the mirror, and gives the places for which `fetch` had nothing.

        A file that this machine has as well, as on a shared disk, is linked to and not fetched.
        """
        self.mirror.mkdir(mode=0o700, exist_ok=True)
        lacking = []
        for place, (path, *stamp) in self.files.items():
            if (target := self.mirror / place).exists():
                continue
            if os.access(path, os.R_OK) and list(_stamp(path)) == stamp:
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):  # another worker was quicker
                    target.symlink_to(path)
            elif (content := fetch(place)) is None:
                lacking.append(place)
            else:
                write_whole(target, content)
        return lacking

    def enter(self, folder: Path) -> tuple[Path, dict[str, str]]:
        """The mirror's working folder for the command's, and the variables for `in_mirror`."""
        (inside := self.mirror / _place(folder)).mkdir(parents=True, exist_ok=True)
        moved = {text: str(self.mirror / place) for text, place in self.moved.items()}
        return inside, {_MIRROR: json.dumps([str(self.mirror), moved])}


def in_mirror(order: Order) -> Order:
    """The order with the paths of this machine's mirror, if it has one."""
    if _MIRROR not in os.environ:
        return order
    mirror, moved = json.loads(os.environ[_MIRROR])
    return replace(
        order,
        settings=_with_paths(order.settings, lambda text: moved.get(text, text)),
        folder=mirror / _place(order.folder),
        plugins=replace(order.plugins, path=(str(mirror / _MODULES), *order.plugins.path)),
    )


def _with_paths(settings: RunSettings, change: Callable[[str], str]) -> RunSettings:
    """Changes each setting that may be a path of data."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return value and type(value)(change(str(value)))

    def within(section: Any, *keys: str) -> Any:
        return replace(section, **{key: changed(getattr(section, key)) for key in keys})

    suite, data = settings.suite, settings.train_data
    return replace(
        settings,
        suite=within(suite, "root", *(("dev", "test") if suite.name == "files" else ())),
        train_data=replace(within(data, "path"), mix=tuple(within(s, "path") for s in data.mix)),
    )


def _read_with(path: Path) -> Iterator[Path]:
    """The files under a path, and those that its YAML tasks name."""
    for file in walk(path):
        if isinstance(file, Path) and file.is_file():
            yield file
            if format_of(file) in YAML_SUFFIXES:
                with suppress(ShotcallerError):  # it is no task
                    task = read_definition(file, FileSettings())
                    is_local = task.source == str(task.files[0][0])
                    yield from (named for named, _ in task.files if is_local)


def _modules(runs: Sequence[RunSettings]) -> Iterator[tuple[Path, Path]]:
    """The place and file of each plug-in and callback, and of the user's modules it imports."""
    plugins = users_plugins()
    names = [plugin.module for plugin in plugins] + [name for run in runs for name in run.plugins]
    names += [callback["_target_"] for run in runs for callback in run.trainer.callbacks]
    if not all(plugin.by_import for plugin in plugins):
        names += sys.modules  # a script's function may use whatever the script has imported
    for name, file in own_files(chain.from_iterable(map(with_parents, names))).items():
        packages = name.split(".")[: None if file.stem == "__init__" else -1]
        if name not in ("__main__", "__mp_main__"):
            yield _MODULES.joinpath(*packages, file.name), file


def _place(path: Path) -> Path:
    return _FILES.joinpath(*Path(os.path.normpath(path.absolute())).parts[1:])


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
