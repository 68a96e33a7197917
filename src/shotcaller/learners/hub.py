"""A Hub model's files, from the cache whenever they are there."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import huggingface_hub  # which imports its client only when it is used
from huggingface_hub import constants

from shotcaller.atomic import require_writable
from shotcaller.errors import ShotcallerError

log = logging.getLogger(__name__)

_SHA256 = re.compile(r"[0-9a-f]{64}")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SECONDS_TO_ANSWER = 10


def snapshot(
    name: str, revision: str | None, wanted: Sequence[str], unwanted: Sequence[str], needed: str
) -> Path:
    """The cache's folder with the model's `wanted` files. A cached branch stays at its commit.

    Another program may have cached only some of them. Those are completed if the Hub answers, and
    otherwise used as they are, if a file like `needed` is among them.
    """

    def download(revision: str | None, offline: bool = False) -> Path:
        folder = huggingface_hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=list(wanted),
            ignore_patterns=list(unwanted),
            local_files_only=offline,
        )
        return Path(folder).resolve()

    cached = None
    try:
        if cached := cached_folder(name, revision):
            revision = cached.name
        # The client can tell that nothing is missing only where it has kept the commit's listing.
        if cached and (cached.parents[1] / "trees" / f"{revision}.json").exists():
            with suppress(OSError):
                return download(revision, offline=True)
        huggingface_hub.model_info(
            name, revision=revision, timeout=_SECONDS_TO_ANSWER
        )  # a download never gives up
        if not (cached and any(cached.glob(needed))):
            part = "tokenizer" if needed == "config.json" else "weights"
            log.info("Downloading the %s of %s from the Hub.", part, name)
        return download(revision)
    except Exception as error:  # the client raises its own, its transport's and OS errors
        if cached and any(cached.glob(needed)):
            return cached
        raise _not_supplied(name, error) from error


def check_download(name: str, revision: str | None) -> None:
    """Raises unless the Hub knows the model, and the cache can take it."""
    require_writable(Path(constants.HF_HUB_CACHE), "set HF_HOME to another folder")
    try:
        huggingface_hub.model_info(name, revision=revision, timeout=_SECONDS_TO_ANSWER)
    except Exception as error:
        raise _not_supplied(name, error) from error


def _not_supplied(name: str, error: Exception) -> ShotcallerError:
    return ShotcallerError(
        f"model.name={name} is not a folder, and the Hub did not supply it "
        f"({type(error).__name__}): check the name, the connection and `hf auth login`"
    )


def cached_folder(name: str, revision: str | None) -> Path | None:
    """The cache's folder for a model, if there is one. The Hub is not asked."""
    with suppress(ValueError):  # it is no Hub id
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str):
            return Path(config).parent.resolve()
    return None


def commit_of(folder: Path) -> str | None:
    """The commit whose files a folder of the cache holds, or None for any other folder."""
    in_cache = folder.parent.name == "snapshots" and _COMMIT.fullmatch(folder.name)
    return folder.name if in_cache else None


def known_sha256(path: Path) -> str | None:
    """The hash of a large file of the cache, which names it so. That saves reading gigabytes."""
    # One link only: with Xet, that blob is itself a link, to a name that is another kind of hash.
    blob = path.readlink() if path.is_symlink() else path
    return blob.name if blob.parent.name == "blobs" and _SHA256.fullmatch(blob.name) else None
