"""The Lightning callbacks that `trainer.callbacks` names.

This imports a user's code, so it is given only the settings of the user's own command, and never a
stored run's. Lightning is imported only if there are callbacks.
"""

import inspect
import logging
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shotcaller.code_hash import imported_modules
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.plugins import describe_fault, working_folder_importable

if TYPE_CHECKING:
    from pytorch_lightning import Callback

log = logging.getLogger(__name__)

DEV_SCORE, TRAINING_LOSS = "dev/mean", "train/loss"


def build_callbacks(specs: Sequence[Mapping[str, Any]]) -> list["Callback"]:
    """A new callback for each spec, which holds a class as `_target_`, and its arguments."""
    return [_build(**spec) for spec in specs]


def check_callbacks(specs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Refuses callbacks that cannot work. Gives a hash of each module that is not Lightning's."""
    callbacks = build_callbacks(specs)
    modules = {type(callback).__module__ for callback in callbacks}
    users = sorted(name for name in modules if not name.startswith("pytorch_lightning."))
    for callback in callbacks:
        _check_monitor(callback, anything_may_be_logged=bool(users))
    return {name: _hash_of_source(name) for name in users}


def _build(_target_: str, **arguments: Any) -> "Callback":
    from pytorch_lightning import Callback  # noqa: PLC0415

    where = f"trainer.callbacks: {_target_}"
    try:
        with working_folder_importable():
            kind = resolve_name(_target_)
    except (Exception, SystemExit) as error:
        raise ShotcallerError(
            f"{where} does not load ({describe_fault(error)}): name a class, such as "
            "pytorch_lightning.callbacks.EarlyStopping, or my_callbacks.Mine in ./my_callbacks.py"
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise ShotcallerError(
            f"{where} is not a callback: name a subclass of pytorch_lightning.Callback"
        )
    if kind.__module__ == "__main__":
        raise ShotcallerError(
            f"{where} cannot be imported by a run's process: move the class into a module"
        )
    try:
        return kind(**arguments)
    except (Exception, SystemExit) as error:
        raise ShotcallerError(
            f"{where} refuses its arguments ({describe_fault(error)}): mend them"
        ) from error


def _check_monitor(callback: "Callback", anything_may_be_logged: bool) -> None:
    from pytorch_lightning.callbacks import EarlyStopping  # noqa: PLC0415

    if not isinstance(callback, EarlyStopping):
        return
    if callback.monitor not in (DEV_SCORE, TRAINING_LOSS) and not anything_may_be_logged:
        raise ShotcallerError(
            f"trainer.callbacks: EarlyStopping monitors {callback.monitor}, which is not logged: "
            f"monitor {DEV_SCORE} with mode: max, or {TRAINING_LOSS}"
        )
    if callback.monitor == DEV_SCORE and callback.mode == "min":
        _warn_of_direction()


@cache  # every point of a sweep is checked
def _warn_of_direction() -> None:
    log.warning("EarlyStopping waits for %s to fall. To see it rise, add mode: max.", DEV_SCORE)


def _hash_of_source(module: str) -> str:
    try:
        source = inspect.getsource(sys.modules[module])
        return digest(source, *imported_modules([module], packages=(), but=[module]))[:12]
    except (OSError, TypeError, KeyError):
        raise ShotcallerError(
            f"trainer.callbacks: the source of {module} cannot be read, so a change would go "
            "unnoticed: define the callback in a .py file"
        ) from None
