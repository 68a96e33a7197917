"""The outcome of one of `shotcaller doctor`'s checks."""

from collections.abc import Callable
from dataclasses import dataclass

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import without_credentials


@dataclass(frozen=True)
class Check:
    """`detail` says what was found, or else the fault and its remedy."""

    name: str
    passed: bool
    detail: str


def attempt(name: str, check: Callable[[], str]) -> Check:
    """Runs a function that returns what it found, or raises. No fault stops the other checks."""
    try:
        passed, detail = True, check()
    except ShotcallerError as error:
        passed, detail = False, str(error)
    except Exception as error:
        passed, detail = False, f"{type(error).__name__}: {error}"
    return Check(name, passed, without_credentials(" ".join(detail.split())))


def not_tried(name: str, reason: str) -> Check:
    """A check that another's failure prevents. It counts as failed."""
    return Check(name, False, f"not tried, because {reason}")
