"""The vectors of texts, kept on disk so that runs share them.

Each file is written whole under a new name, and never changes. So processes need no lock, which
NFS may not honour, and a killed one leaves nothing half done.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import SystemRandom
from uuid import uuid4

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from shotcaller.atomic import written_whole
from shotcaller.data.store import cache_folder, writing_in
from shotcaller.hashing import digest

_TEXTS_PER_FILE = 1024
_HASH_BYTES = 16


def cached_vectors(
    key: str | None, texts: Sequence[str], compute: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    """One float32 row for each text. `key` must name everything that the vectors depend on.

    `compute` gets only distinct texts that are not stored, some at a time, and may not be called.
    Without a key, nothing is read or stored.
    """
    if key is None:
        return np.asarray(compute(list(texts)), np.float32)
    folder = cache_folder() / "vectors" / digest(key)
    hashes = [_hash(text) for text in texts]
    text_of = dict(zip(hashes, texts, strict=True))
    vectors: dict[bytes, np.ndarray] = {}
    files_read: set[Path] = set()

    def read_new_files() -> None:
        for path in sorted(set(folder.glob("*.safetensors")) - files_read):
            files_read.add(path)
            vectors.update(_read(path, text_of))

    read_new_files()
    lacking = sorted(text_of.keys() - vectors.keys(), key=lambda each: (len(text_of[each]), each))
    starts = list(range(0, len(lacking), _TEXTS_PER_FILE))
    SystemRandom().shuffle(starts)  # processes that start together then share the work
    for start in starts:
        read_new_files()
        if part := [each for each in lacking[start:][:_TEXTS_PER_FILE] if each not in vectors]:
            rows = np.ascontiguousarray(compute([text_of[each] for each in part]), np.float32)
            vectors.update(zip(part, rows, strict=True))
            files_read.add(_write(folder, part, rows))
    return np.stack([vectors[each] for each in hashes]) if hashes else np.empty((0, 0), np.float32)


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:_HASH_BYTES]


def _read(path: Path, wanted: dict[bytes, str]) -> dict[bytes, np.ndarray]:
    """The wanted vectors that a file has. One that is damaged or gone has none."""
    with suppress(OSError, SafetensorError), safe_open(path, framework="numpy") as file:
        hashes = file.get_tensor("hashes").view(f"V{_HASH_BYTES}").ravel().tolist()
        if rows := {each: row for row, each in enumerate(hashes) if each in wanted}:
            return dict(zip(rows, file.get_tensor("vectors")[list(rows.values())], strict=True))
    return {}


def _write(folder: Path, hashes: list[bytes], vectors: np.ndarray) -> Path:
    path = folder / f"{uuid4().hex}.safetensors"
    arrays = {"hashes": np.frombuffer(b"".join(hashes), np.uint8), "vectors": vectors}
    with writing_in(folder), written_whole(path, durable=True) as draft:
        draft.write_bytes(save(arrays))
    return path
