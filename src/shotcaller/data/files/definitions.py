"""YAML tasks: a few lines that say where a task's rows are and how to read them."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pydantic
import yaml

from shotcaller.data.files import hub_files
from shotcaller.data.files.origins import Origin
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.splits import FilePart
from shotcaller.data.formats.opening import read_bytes
from shotcaller.data.formats.text import decode
from shotcaller.data.formats.yaml_nodes import compose, construct
from shotcaller.errors import ShotcallerError
from shotcaller.wording import suggestion

_SPLIT_KEYS: dict[str, FilePart] = {"path": "", "train": "train", "dev": "dev", "test": "test"}
_HARNESS_KEYS = {"dataset_path", "doc_to_text", "doc_to_target", "output_type"}
_TASK_KEY = re.compile(
    r"""(^|[{,] *)["']?(hub|path|train|dev|test|input|doc_to_text)["']? *:(?! *\d+\s*$)""", re.M
)
_QUOTE_HINT = "A template, or any value that holds { or a colon, needs quotes around it."


@dataclass(frozen=True)
class _Location:
    """The keys of a YAML task beyond those of FileSettings."""

    name: str | None = None
    hub: str | None = None
    subset: str | None = None
    revision: str = "main"
    # Files; or, with `hub`, the data set's splits or files.
    path: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None


def is_task(path: Path, settings: FileSettings) -> bool:
    """Whether a YAML file in a folder is meant as a task, even as a faulty one."""
    return bool(_TASK_KEY.search(decode(read_bytes(path, settings), str(path))))


def read_definition(path: Path, defaults: FileSettings) -> Origin:
    """The files and settings of a YAML task, whose own keys outrank `defaults`."""
    entries = _entries(path, defaults)
    if entries.keys() & _HARNESS_KEYS:
        raise ShotcallerError(
            f"{path} is a task of lm-evaluation-harness, whose templates are not run here. Write a "
            "YAML task with `path` or `hub` for its data, `input` for doc_to_text (with {column} "
            "for {{column}}), `options` for doc_to_choice and `output` for doc_to_target."
        )
    known = [field.name for kind in (_Location, FileSettings) for field in fields(kind)]
    for key, (line, _) in entries.items():
        if key not in known:
            raise ShotcallerError(
                f"{path}, line {line}: unknown key {key!r}; {suggestion(key, known)}"
            )
    location = _Location(**_validated(_Location, entries, path))
    settings = replace(defaults, **_validated(FileSettings, entries, path))
    name = location.name or path.stem
    given = {
        split: value for key, split in _SPLIT_KEYS.items() if (value := getattr(location, key))
    }
    if "" in given and len(given) > 1:
        raise ShotcallerError(f"{path}: give either `path` or `train`, `dev` and `test`, not both.")
    if len(set(given.values())) < len(given):
        raise ShotcallerError(f"{path}: two splits have the same rows. Use `path` to divide them.")
    if location.hub:
        task = Origin(name, (), settings, location.hub, path)
        return hub_files.fetch(task, location.hub, location.subset, location.revision, given)
    if not given or location.subset:
        raise ShotcallerError(
            f"{path}: say where the rows are, with `path`, with `train` and `test`, or with `hub` "
            "and its `subset`."
        )
    files = [(file, split) for split, entry in given.items() for file in _local(entry, path)]
    return Origin(name, files, settings, str(files[0][0]), path)


def _local(entry: str, definition: Path) -> list[Path]:
    path = definition.parent / Path(entry).expanduser()
    files = [path] if path.is_file() else sorted(path.parent.glob(path.name) if path.name else ())
    if not files or not all(map(Path.is_file, files)):
        raise ShotcallerError(
            f"{definition}: there is no file {path}. Paths start from the YAML file's folder."
        )
    return files


def _entries(path: Path, settings: FileSettings) -> dict[str, tuple[int, Any]]:
    """Each key's line and value. Values stay text: to YAML, `no` is false and `007` is 7."""
    text = decode(read_bytes(path, settings), str(path))
    try:
        root = compose(text)
        if not isinstance(root, yaml.MappingNode):
            raise ShotcallerError(f"{path} is not a task: it needs lines such as `path: rows.csv`.")
        for node in (root, *(value for _, value in root.value)):
            _refuse_repeats(node, path)
        entries = {
            str(key.value): (key.start_mark.line + 1, construct(node)) for key, node in root.value
        }
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        hint = _QUOTE_HINT if mark else "Shorten it, and write out its aliases."
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise ShotcallerError(f"{where}: not valid YAML ({problem}). {hint}") from None
    return {key: entry for key, entry in entries.items() if entry[1] not in ("", "~", "null")}


def _refuse_repeats(node: yaml.Node, path: Path) -> None:
    """YAML parsers let the last of two equal keys win."""
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if (name := str(key.value)) in seen:
            line = key.start_mark.line + 1
            raise ShotcallerError(f"{path}, line {line}: `{name}` is there twice. Remove one.")
        seen.add(name)


def _validated(kind: type, entries: dict[str, tuple[int, Any]], path: Path) -> dict[str, Any]:
    given = {field.name: entries[field.name][1] for field in fields(kind) if field.name in entries}
    try:
        checked: object = pydantic.TypeAdapter(kind).validate_python(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise ShotcallerError(f"{path}: {first['ctx']['error']}") from None
        key = str(first["loc"][0])
        hint = f" {_QUOTE_HINT}" if isinstance(given[key], dict) else ""
        raise ShotcallerError(
            f"{path}, line {entries[key][0]}: `{key}`: {first['msg']}.{hint}"
        ) from None
    return {key: getattr(checked, key) for key in given}
