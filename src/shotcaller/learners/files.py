"""Finding a model's files and hashing them, without loading the model."""

import hashlib
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.hashing import file_sha256
from shotcaller.learners.hub import known_sha256, snapshot

_SMALL_FILES = ["*.json", "*.model", "*.tiktoken", "merges.txt", "vocab.txt"]
# Weights in safetensors only: the older formats are pickles, which can run code.
_MODEL_FILES = [*_SMALL_FILES, "*.safetensors"]
# Part of no model's hash: it enters the identity of those runs alone that use it.
_CHAT_TEMPLATE = "chat_template.jinja"
# These go with the weights when a model is exported.
LICENCE_FILES = ["LICEN[SC]E*", "NOTICE*", "USE_POLICY*"]
_OTHER_FILES = ["*/*", "consolidated*", "result.json", "trainer_state.json"]
# What transformers or Shotcaller reads of a model's folder. Any other file there is a stray.
_HASHED_FILES = [
    *(pattern for pattern in _MODEL_FILES if pattern != "*.json"),
    "config.json",
    "generation_config.json",
    "*.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "tekken.json",
    "shotcaller.json",
]
# An untuned model's folder may be the user's own, with files that are not for publishing.
EXPORTED_FILES = (
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "chat_template.jinja",
)


def locate_model(name: str, revision: str | None = None) -> Path:
    """The folder that holds the model, downloading it first if `name` is a Hub id."""
    folder = locate_files(name, revision)
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise ShotcallerError(
            f"model.name={name} lacks config.json or *.safetensors weights: "
            "save the model with save_pretrained() and name that folder"
        )
    # transformers would apply it where peft is installed, and ignore it elsewhere.
    if (folder / "adapter_config.json").exists():
        raise ShotcallerError(
            f"model.name={name} holds a peft adapter: "
            "save the result of merge_and_unload() into a new folder, and name that"
        )
    return folder


def locate_files(name: str, revision: str | None = None) -> Path:
    """The same for a model of any kind, which need not have a config or weights."""
    return _fetch(name, revision, with_weights=True)


def locate_tokenizer(name: str, revision: str | None = None) -> Path:
    """The folder that holds the model's small files, without downloading its weights."""
    return _fetch(name, revision, with_weights=False)


def locate_card(name: str, revision: str | None = None) -> Path:
    """Where the model's README.md is, if it has one."""
    if not (folder := Path(name).expanduser()).is_dir():
        folder = snapshot(name, revision, ["config.json", "README.md"], [], "config.json")
    return folder / "README.md"


def _fetch(name: str, revision: str | None, with_weights: bool) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder.resolve()
    return _download(name, revision, with_weights)


@cache
def _download(name: str, revision: str | None, with_weights: bool) -> Path:
    wanted = [*_SMALL_FILES, _CHAT_TEMPLATE, *LICENCE_FILES]
    wanted += ["*.safetensors", "*.skops"] if with_weights else []
    needed = "*.safetensors" if with_weights else "config.json"
    return snapshot(name, revision, wanted, _OTHER_FILES, needed)


def model_files(folder: Path, patterns: Sequence[str] = EXPORTED_FILES) -> dict[str, Path]:
    """By their relative names, the files that match: unless told, those that transformers reads."""
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def file_hashes(folder: Path, patterns: Sequence[str]) -> dict[str, str]:
    """The hash of each of those files."""
    files = model_files(folder, patterns)
    return {name: known_sha256(path) or file_sha256(path) for name, path in files.items()}


def model_digest(folder: Path) -> str:
    """A hash of the weights, config and tokenizer, wherever the folder lies."""
    return _digest_of_files(folder, _HASHED_FILES)


def first_release_digest(folder: Path) -> str:
    """The hash that the first release gave the folder, in which any JSON file counted."""
    return _digest_of_files(folder, _MODEL_FILES)


def _digest_of_files(folder: Path, patterns: list[str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if _matches(path, patterns) and not _matches(path, _OTHER_FILES):
            digest.update(f"{path.name} {known_sha256(path) or file_sha256(path)}\n".encode())
    return digest.hexdigest()


def _matches(path: Path, patterns: list[str]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)
