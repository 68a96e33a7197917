"""Telling whether an artifact is still what was written.

Each file's SHA-256 is a tag of its run. Runs from before those tags get the checks that need no
hash: each file must parse, and a checkpoint must have the files that a model is made of.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import yaml
from safetensors import SafetensorError, safe_open

from shotcaller.hashing import file_sha256
from shotcaller.store import schema

_TAG = "sha256."
_PARSERS: Mapping[str, Callable[[Path], object]] = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".jsonl": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
    ".yaml": lambda path: yaml.safe_load(path.read_bytes()),
    ".safetensors": lambda path: safe_open(path, "numpy"),  # compares the size with the header
}
# A checkpoint has a file of each line.
_PARTS_OF_A_MODEL = (
    ("config.json",),
    ("model.safetensors", "model.safetensors.index.json"),
    ("tokenizer_config.json",),
    ("tokenizer.json", "*.model", "vocab.*", "tekken.json"),
)


def hash_tags(name: str, path: Path) -> dict[str, str]:
    """The tags that vouch for the file or folder at `path`, which becomes the artifact `name`."""
    if name in (schema.REPORT_FOLDER, schema.LOG_FILE):  # only people read these
        return {}
    return {_TAG + inner: file_sha256(file) for inner, file in _files(name, path).items()}


def hashes_of(name: str, tags: Mapping[str, str]) -> dict[str, str]:
    """Those of a run's tags that vouch for the artifact `name`."""
    return {key: value for key, value in tags.items() if f"{key}/".startswith(f"{_TAG}{name}/")}


def find_damage(name: str, path: Path, tags: Mapping[str, str]) -> str | None:
    """The first file of an artifact that is missing or has changed, or None if it is whole."""
    files = _files(name, path)
    if hashes := hashes_of(name, tags):
        expected = {key.removeprefix(_TAG): value for key, value in hashes.items()}
        changed = (n for n in expected if n not in files or file_sha256(files[n]) != expected[n])
        return next(changed, None)
    if broken := next((inner for inner, file in files.items() if not _parses(file)), None):
        return broken
    if name == schema.CHECKPOINT_FOLDER and (missing := _missing_from_model(path)):
        return f"{name}/{missing}"
    return None


def _files(name: str, path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {name: path}
    # Hidden files are what file managers and editors leave behind.
    files = sorted(filter(Path.is_file, path.rglob("[!.]*")))
    return {f"{name}/{file.relative_to(path).as_posix()}": file for file in files}


def _parses(file: Path) -> bool:
    try:
        return file.suffix not in _PARSERS or _PARSERS[file.suffix](file) is not None
    except (ValueError, yaml.YAMLError, SafetensorError):
        return False


def _missing_from_model(folder: Path) -> str | None:
    parts: list[tuple[str, ...]] = [*_PARTS_OF_A_MODEL]
    if (index := folder / "model.safetensors.index.json").exists():
        parts += [(shard,) for shard in json.loads(index.read_bytes())["weight_map"].values()]
    return next((part[0] for part in parts if not any(any(folder.glob(n)) for n in part)), None)
