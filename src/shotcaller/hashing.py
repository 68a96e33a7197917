"""Hashes and random draws that are the same in every process and on every machine."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON-like values. The order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seeded_rng(seed: int, *names: str | int) -> np.random.Generator:
    """A stream of its own for each seed and names, so that one draw never disturbs another."""
    return np.random.default_rng(int(digest(int(seed), *names), 16))


def seeded_order(names: Iterable[str], seed: int, purpose: str) -> list[str]:
    """Shuffle names so that the order of any two does not depend on the others."""
    salt = digest(int(seed), purpose)
    return sorted(names, key=lambda name: hashlib.sha256((salt + name).encode()).digest())
