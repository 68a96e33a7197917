"""Errors for faults that the user can mend."""


class ShotcallerError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, in one line."""


class DivergedError(ShotcallerError):
    """A model's numbers are no longer finite, as they would be again if it were resumed."""


class GoneError(ShotcallerError):
    """The store answered, and it does not have a run's file."""


def missing_extra(setting: str, extra: str) -> str:
    """The message for an extra that is not installed.

    It names a folder, because the package of our name on PyPI is not ours.
    """
    return f"{setting} needs the {extra} extra: run pip install '.[{extra}]' in Shotcaller's folder"
