"""Finding a model's files and hashing them, without loading the model."""

import hashlib
import logging
import re
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download, try_to_load_from_cache

from shotcaller.errors import ShotcallerError

log = logging.getLogger(__name__)

_SMALL_FILES = ["*.json", "*.model", "*.tiktoken", "merges.txt", "vocab.txt"]
# Weights in safetensors only: the older formats are pickles, which can run code.
_MODEL_FILES = [*_SMALL_FILES, "*.safetensors"]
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
_SHA256 = re.compile(r"[0-9a-f]{64}")


def locate_model(name: str, revision: str | None = None) -> Path:
    """The folder that holds the model, downloading it first if `name` is a Hub id."""
    folder = _fetch(name, revision, *_MODEL_FILES)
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


def locate_tokenizer(name: str, revision: str | None = None) -> Path:
    """The folder that holds the model's small files, without downloading its weights."""
    return _fetch(name, revision, *_SMALL_FILES)


def _fetch(name: str, revision: str | None, *patterns: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder.resolve()
    return _download(name, revision, *patterns)


@cache
def _download(name: str, revision: str | None, *patterns: str) -> Path:
    try:
        if not try_to_load_from_cache(name, "config.json", revision=revision):
            log.info("Downloading %s from the Hub.", name)
        snapshot = snapshot_download(
            name, revision=revision, allow_patterns=list(patterns), ignore_patterns=_OTHER_FILES
        )
    except Exception as error:  # the client raises its own, its transport's and OS errors
        raise ShotcallerError(
            f"model.name={name} is not a folder, and the Hub did not supply it "
            f"({type(error).__name__}): check the name, the connection and `hf auth login`"
        ) from error
    return Path(snapshot).resolve()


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
            stat = path.stat()
            stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            digest.update(f"{path.name} {_sha256(path, stamp)}\n".encode())
    return digest.hexdigest()


def _matches(path: Path, patterns: list[str]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)


@cache
def _sha256(path: Path, stamp: tuple[int, ...]) -> str:
    """The `stamp` has a file that was overwritten read again."""
    # The Hub's cache names a large file by its SHA-256, which saves reading gigabytes.
    stored = path.resolve()
    if stored.parent.name == "blobs" and _SHA256.fullmatch(stored.name):
        return stored.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
