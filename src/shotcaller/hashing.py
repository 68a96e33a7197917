"""Hashes and random draws that are the same in every process and on every machine."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON-like values. The order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_sha256(path: Path) -> str:
    """The hash of a file's bytes. An unchanged file is read once in a process."""
    stat = path.stat()
    return _sha256(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=1024)
def _sha256(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seeded_rng(seed: int, *names: str | int) -> np.random.Generator:
    """A stream of its own for each seed and names, so that one draw never disturbs another."""
    return np.random.default_rng(int(digest(int(seed), *names), 16))


def seeded_order(names: Iterable[str], seed: int, purpose: str) -> list[str]:
    """Shuffle names so that the order of any two does not depend on the others."""
    salt = digest(int(seed), purpose)
    return sorted(names, key=lambda name: hashlib.sha256((salt + name).encode()).digest())
