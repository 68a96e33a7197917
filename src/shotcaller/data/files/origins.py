"""The files behind a path, grouped into the tasks that they make."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import DATA_SUFFIXES, ClassNames
from shotcaller.data.files.splits import FilePart, pair_up
from shotcaller.data.formats.opening import files_under, format_of, unzipped
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Origin:
    """Files that are read alike and together. A `task` column may still split them."""

    name: str
    files: Sequence[tuple[Path, FilePart]]
    settings: FileSettings
    source: str  # The file, or the Hub data set and its commit.
    definition: Path | None = None  # The YAML task, if there is one.
    class_names: ClassNames = field(default_factory=dict)


def list_folder(folder: Path) -> list[Path]:
    """The data files and YAML tasks under a folder. Any others are named in a warning."""
    found, others = [], []
    for path in files_under(folder):
        is_output = path.name == "result.json" and path.with_name("tasks.jsonl").exists()
        if is_output or any(name.startswith("__") for name in path.relative_to(folder).parts[:-1]):
            continue
        if format_of(path) in DATA_SUFFIXES + YAML_SUFFIXES:
            found.append(path)
        elif not path.name.upper().startswith(("README", "LICENSE")):
            others.append(path.name)
    if others:
        logger.warning("%s: not read, for their extensions: %s.", folder, listing(sorted(others)))
    return sorted(found, key=Path.as_posix)


def group_files(folder: Path, paths: Sequence[Path], settings: FileSettings) -> list[Origin]:
    """One origin for each file, or for each set of splits or shards."""
    stems: dict[str, Path] = {}
    for path in paths:
        twin = stems.setdefault(unzipped(path.relative_to(folder)).with_suffix("").as_posix(), path)
        if twin != path:
            raise ShotcallerError(
                f"{twin} and {path} would have the same name: rename or move one."
            )
    groups: dict[str, list[tuple[Path, FilePart]]] = {}
    for stem, (name, split) in pair_up(stems).items():
        groups.setdefault(name or folder.resolve().name, []).append((stems[stem], split))
    return [Origin(name, files, settings, str(files[0][0])) for name, files in groups.items()]
