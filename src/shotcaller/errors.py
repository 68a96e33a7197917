"""The one error type for faults that the user can mend."""


class ShotcallerError(ValueError):
    """Bad input or settings. The message names the cause and the remedy, in one line."""
