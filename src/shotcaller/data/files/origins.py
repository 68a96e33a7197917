"""The files behind a path, grouped into the tasks that they make."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import DATA_SUFFIXES, ClassNames
from shotcaller.data.files.splits import SPLITS, FilePart, pair_up
from shotcaller.data.formats.opening import files_under, format_of, unzipped
from shotcaller.errors import ShotcallerError
from shotcaller.wording import listing

logger = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")
_NO_LABEL = re.compile(r"unsup(ervised)?|unlabell?ed", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """Files that are read alike and together. A `task` column may still split them."""

    name: str
    files: Sequence[tuple[Path, FilePart]]
    settings: FileSettings
    source: str  # The file, or the Hub data set and its commit.
    definition: Path | None = None  # The YAML task, if there is one.
    class_names: ClassNames = field(default_factory=dict)
    labels: Sequence[str] = ()  # If each file is one row, the label of each.


def list_folder(folder: Path) -> list[Path]:
    """The data files and YAML tasks under a folder. Any others are named in a warning.

    Plain text is data only where there is nothing else.
    """
    paths = []
    for path in files_under(folder):
        is_output = path.name == "result.json" and path.with_name("tasks.jsonl").exists()
        is_about = (
            path.name.upper().startswith(("README", "LICENSE"))
            and format_of(path) not in DATA_SUFFIXES
        )
        if not (
            is_output
            or is_about
            or any(name.startswith("__") for name in path.relative_to(folder).parts[:-1])
        ):
            paths.append(path)
    has_data = any(format_of(path) in DATA_SUFFIXES for path in paths)
    wanted = YAML_SUFFIXES + (DATA_SUFFIXES if has_data else (".txt", ""))
    found = {path for path in paths if format_of(path) in wanted}
    report_unread(folder, "for their extensions", [path for path in paths if path not in found])
    return sorted(found, key=Path.as_posix)


def report_unread(folder: Path, cause: str, paths: Sequence[Path]) -> None:
    """Name the files of a folder that are left out, if there are any."""
    if paths:
        names = sorted(path.name for path in paths)
        logger.warning("%s: not read, %s: %s.", folder, cause, listing(names))


def labelled_by_folder(
    folder: Path, paths: Sequence[Path], settings: FileSettings
) -> Origin | None:
    """One task, if these are texts in a folder for each label, perhaps under train and test."""
    rows: dict[Path, tuple[FilePart, str]] = {}
    for path in paths:
        folders = path.relative_to(folder).parts[:-1]
        splits = [SPLITS[name.lower()] for name in folders if name.lower() in SPLITS]
        split: FilePart = splits[0] if splits else ""
        rest = [name for name in folders if name.lower() not in SPLITS]
        is_text = format_of(path) in (".txt", "") and path.stem.lower() not in SPLITS
        if is_text and folders and not _NO_LABEL.fullmatch(folders[-1]):
            # Beside folders of other names, one called train or test is a label.
            rows[path] = (split, "/".join(rest)) if rest else ("", folders[-1])
    if any(split for split, _ in rows.values()):
        rows = {path: row for path, row in rows.items() if row[1].lower() not in SPLITS}
    labels = [label for _, label in rows.values()]
    names = {label.lower() for label in labels} - SPLITS.keys()
    if not 2 <= len(names) <= len(labels) / 2 or not settings.header:
        return None
    report_unread(folder, "being in no label's folder", [p for p in paths if p not in rows])
    files = [(path, split) for path, (split, _) in rows.items()]
    return Origin(folder.resolve().name, files, settings, str(folder), labels=labels)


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
