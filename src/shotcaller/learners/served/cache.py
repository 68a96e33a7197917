"""What a served model has answered, kept on disk so that nothing is paid for twice.

Each record is a file that is written whole, so processes need no lock and a kill loses nothing
that had arrived. A file is named by a hash of its request, and does not hold the request's text.
"""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

from shotcaller.atomic import require_writable, write_whole
from shotcaller.data.store import cache_folder, writing_in

T = TypeVar("T")


class Cache:
    """The records of one model. `name` must be a hash of all that they depend on."""

    def __init__(self, name: str) -> None:
        self._folder = cache_folder() / "answers" / name

    def require_writable(self) -> None:
        require_writable(self._folder, "set SHOTCALLER_CACHE to a folder for the model's answers")

    def get(self, key: str, kind: type[T]) -> T | None:
        """None if there is no such record, or it is damaged."""
        with suppress(OSError, ValueError, TypeError):
            return kind(**json.loads((self._folder / key[:2] / key).read_bytes()))
        return None

    def put(self, key: str, record: Any) -> None:
        with writing_in(self._folder):
            write_whole(self._folder / key[:2] / key, json.dumps(asdict(record)))
