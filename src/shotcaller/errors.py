"""Errors for faults that the user can mend."""

import errno
import os
from concurrent.futures import BrokenExecutor

# Libraries that write files pass the system's words on, in exceptions of their own.
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")


class ShotcallerError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, in one line."""


class DivergedError(ShotcallerError):
    """A model's numbers are no longer finite, as they would be again if it were resumed."""


class GoneError(ShotcallerError):
    """The store answered, and it does not have a run's file."""


class HaltError(ShotcallerError):
    """No candidate's fault, and all further work would meet it: a wrong key or a spent quota."""


def is_outside_fault(error: BaseException | None, *others: type[BaseException]) -> bool:
    """Whether a full disk, a lost worker or one of `others` caused it, and not the work itself."""
    if error is None:
        return False
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    is_full = is_full or any(words in str(error) for words in _NO_ROOM)
    is_lost = isinstance(error, (BrokenExecutor, HaltError, *others))
    return is_full or is_lost or is_outside_fault(error.__cause__, *others)


def missing_extra(setting: str, extra: str) -> str:
    """The message for an extra that is not installed.

    It names a folder, because the package of our name on PyPI is not ours.
    """
    return f"{setting} needs the {extra} extra: run pip install '.[{extra}]' in Shotcaller's folder"
