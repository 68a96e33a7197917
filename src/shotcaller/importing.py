"""Importing heavy modules quickly."""

import gc
import importlib
import sys
from types import ModuleType

from shotcaller.interrupts import uninterrupted


def import_with_gc_frozen(name: str) -> ModuleType:
    """Modules live as long as their process, so looking for garbage among them only costs time.

    This turns the collector on, and so is only for processes of Shotcaller's own.
    """
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        with uninterrupted():
            return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
