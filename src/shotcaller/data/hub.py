"""Files of a data set on the Hugging Face Hub, pinned to one commit and cached."""

import json
import logging
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils.tqdm import tqdm

from shotcaller.atomic import write_whole
from shotcaller.data.formats.opening import MEGABYTE
from shotcaller.data.store import cache_folder, writing_in
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5.0
_PARALLEL_DOWNLOADS = 8
_REPORT_SECONDS = 10.0
_REFUSED = (401, 403, 404)


@dataclass(frozen=True)
class HubDataset:
    """A data set at one commit. `remedy` ends every error: how to do without the Hub."""

    repo_id: str
    commit: str
    files: tuple[str, ...]
    remedy: str
    online: bool = True

    def __str__(self) -> str:
        return f"{self.repo_id}@{self.commit}"

    def prefetch(self, filenames: Iterable[str]) -> None:
        """Download several files at once. The first failure cancels those still waiting."""
        absent = [name for name in filenames if not self._is_cached(name)]
        if absent and self.online:
            logger.info("Downloading %d file(s) of %s.", len(absent), self.repo_id)
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            list(pool.map(self.fetch, absent))

    def _is_cached(self, filename: str) -> bool:
        found = huggingface_hub.try_to_load_from_cache(
            self.repo_id, filename, revision=self.commit, repo_type="dataset"
        )
        return isinstance(found, str)

    def fetch(self, filename: str) -> Path:
        """The local copy of one file, downloaded unless the cache has it."""
        if filename not in self.files:
            raise ShotcallerError(f"The Hub data set {self} has no {filename}; {self.remedy}.")
        try:
            return Path(
                huggingface_hub.hf_hub_download(
                    self.repo_id,
                    filename,
                    repo_type="dataset",
                    revision=self.commit,
                    etag_timeout=_TIMEOUT_SECONDS,
                    local_files_only=not self.online,
                    tqdm_class=_LoggedProgress,
                )
            )
        # The client lets through the errors of whichever HTTP and storage libraries it uses.
        except Exception as error:
            cause = (
                f"the download failed ({_gist(error)}); try again"
                if self.online
                else "it is not in the cache and the Hub cannot be reached; connect"
            )
            raise ShotcallerError(
                f"Cannot get {filename} of {self.repo_id}: {cause}, or {self.remedy}."
            ) from error


def open_hub_dataset(
    repo_id: str, revision: str = "main", remedy: str = "download its files and give their path"
) -> HubDataset:
    """List a data set's files. Without a connection, use the listing last seen."""
    listing = cache_folder() / "hub" / f"{digest(repo_id, revision)}.json"
    try:
        info = huggingface_hub.HfApi().dataset_info(
            repo_id, revision=revision, timeout=_TIMEOUT_SECONDS
        )
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in _REFUSED or isinstance(error, huggingface_hub.errors.HFValidationError):
            raise ShotcallerError(
                f"The Hub does not offer the data set {repo_id} at revision {revision} "
                f"({_gist(error)}); check both, log in if it is private, or {remedy}."
            ) from error
        try:
            commit, files = json.loads(listing.read_bytes())
        except (OSError, ValueError, TypeError):  # A damaged listing counts as none.
            raise ShotcallerError(
                f"Cannot reach the Hub for {repo_id} ({_gist(error)}); connect, or {remedy}."
            ) from error
        logger.info("The Hub cannot be reached: using %s@%s from the cache.", repo_id, commit[:8])
        return HubDataset(repo_id, commit, tuple(files), remedy, online=False)

    commit, files = str(info.sha), sorted(file.rfilename for file in info.siblings or ())
    # Filed under the commit too, so that a recorded revision can be replayed offline.
    with writing_in(listing.parent):
        for name in {revision, commit}:
            write_whole(listing.with_stem(digest(repo_id, name)), json.dumps([commit, files]))
    return HubDataset(repo_id, commit, tuple(files), remedy)


class _LoggedProgress(tqdm):
    """In place of the client's bar, a line now and then, which a sweep's log shows too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": True})
        self._file = options.get("desc", "").removesuffix(": reconstructing file")
        self._reported = time.monotonic()

    def update(self, n: float = 1) -> None:
        self.n += n
        if time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._reported = time.monotonic()
            total = f" of {self.total / MEGABYTE:,.0f}" if self.total else ""
            logger.info("Downloading %s: %s MB.", self._file, f"{self.n / MEGABYTE:,.0f}{total}")

    # Given these two, the client reports a file in Xet storage once, not as two transfers.
    def update_transfer(self, n: float) -> None:
        self.update(0)

    def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
        pass


def _gist(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code}"
    return str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
