"""The files through which the command and a worker speak of one job.

Hydra's plugins return all of a batch's results or none, and cannot stop a job. These files can.
"""

import io
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shotcaller.redaction import without_credentials

STATE_FOLDER = ".jobs"


@dataclass(frozen=True)
class Ticket:
    folder: Path
    number: int

    @property
    def log(self) -> Path:
        return self.folder / f"{self.number}.log"

    def issue(self, job: Callable[[], Any], uris: Collection[str], secrets: list[str]) -> None:
        """Texts that hold one of `uris` with credentials go to `secrets`, and not to the file."""
        addresses = [without_credentials(uri) for uri in uris]

        class Withholding(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if not isinstance(value, str) or "://" not in value:
                    return None
                bare = without_credentials(value)
                if bare == value or not any(address in bare for address in addresses):
                    return None
                if value not in secrets:
                    secrets.append(value)
                return secrets.index(value)

        pickled = io.BytesIO()
        Withholding(pickled).dump(job)
        self._write("job", pickled.getvalue())

    def job(self, secrets: list[str]) -> Any:
        class Restoring(pickle.Unpickler):
            def persistent_load(self, index: int) -> str:
                return secrets[index]

        return Restoring(io.BytesIO(self._path("job").read_bytes())).load()

    def withdraw(self) -> None:
        self._path("job").unlink(missing_ok=True)

    @property
    def is_withdrawn(self) -> bool:
        return not self._path("job").exists()

    def count_start(self) -> None:
        self._write("starts", b"." * (self.starts + 1))

    @property
    def starts(self) -> int:
        path = self._path("starts")
        return len(path.read_bytes()) if path.exists() else 0

    def answer(self, result: object) -> None:
        self._write("result", pickle.dumps(result))

    @property
    def is_answered(self) -> bool:
        return self._path("result").exists()

    def result(self) -> Any:
        return pickle.loads(self._path("result").read_bytes())

    def _path(self, kind: str) -> Path:
        return self.folder / STATE_FOLDER / f"{self.number}.{kind}"

    def _write(self, kind: str, content: bytes) -> None:
        partial = self._path(f"{kind}.partial")
        partial.write_bytes(content)
        partial.replace(self._path(kind))
