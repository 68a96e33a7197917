"""Errors for faults that the user can mend."""


class ShotcallerError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, in one line."""


class DivergedError(ShotcallerError):
    """A model's numbers are no longer finite, as they would be again if it were resumed."""


class GoneError(ShotcallerError):
    """The store answered, and it does not have a run's file."""
