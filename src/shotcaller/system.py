"""Refusing a system on which runs cannot work. Nothing heavy is imported here."""

import sys

from shotcaller.errors import ShotcallerError


def refuse_windows() -> None:
    """Runs need POSIX signals, and a new store renames a file that is open."""
    if sys.platform == "win32":
        raise ShotcallerError(
            "Shotcaller does not run on Windows itself: run `wsl --install`, and install "
            "Shotcaller in that Linux system, which can use your GPU"
        )
