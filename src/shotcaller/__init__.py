"""Find the best few-shot learner, and how sure that is, in as few runs as possible."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shotcaller.errors import ShotcallerError

if TYPE_CHECKING:
    from shotcaller.commands.predictor import Predictor
    from shotcaller.commands.scripting import dry_run, evaluate, load_runs, select_recipe, train
    from shotcaller.commands.select_functions import select
    from shotcaller.plugins import register
    from shotcaller.selection.records import Draw, Verdict
    from shotcaller.selection.row_race import select_on_rows

    __version__: str

__all__ = [
    "Draw",
    "Predictor",
    "ShotcallerError",
    "Verdict",
    "__version__",
    "dry_run",
    "evaluate",
    "load_runs",
    "register",
    "select",
    "select_on_rows",
    "select_recipe",
    "train",
]

# Loaded on first use, because `shotcaller --help` should not wait for SciPy or torch.
_HOMES = {
    "select": "commands.select_functions",
    "select_on_rows": "selection.row_race",
    "Draw": "selection.records",
    "Verdict": "selection.records",
    "Predictor": "commands.predictor",
    "train": "commands.scripting",
    "evaluate": "commands.scripting",
    "select_recipe": "commands.scripting",
    "dry_run": "commands.scripting",
    "load_runs": "commands.scripting",
    "register": "plugins",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
