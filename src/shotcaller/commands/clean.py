"""`shotcaller clean`: freeing the weights of losers, and what dead runs left."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge

from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.report.files import write_result
from shotcaller.report.names import short_names
from shotcaller.report.terminal import print_rows
from shotcaller.runs.orders import cause_of
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS, without_tracebacks
from shotcaller.store.inventory import take_inventory
from shotcaller.store.location import command_line
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.cleaning import Holding, free, sort_out
from shotcaller.wording import counted, disk_size


@dataclass(frozen=True)
class Settings:
    """The keys of conf/clean.yaml."""

    keep_leaders: Annotated[int, Ge(1)] = 1
    confirm: bool = False
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@dataclass(frozen=True)
class Cleaning:
    """What was found, and what became of it.

    Attributes:
        kept: The weights that stay.
        spare: Those that went or, unless it was `confirmed`, that would go.
        refused: Those that the store would not delete, each with its answer as the reason.
        bytes_freed: By how much the runs' files shrank.
    """

    confirmed: bool
    kept: Sequence[Holding]
    spare: Sequence[Holding]
    refused: Sequence[Holding] = ()
    bytes_freed: int = 0

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        return {
            "confirmed": self.confirmed,
            "bytes_freed": self.bytes_freed,
            "bytes_to_free": 0 if self.confirmed else sum(one.bytes for one in self.spare),
            **{key: list(map(_json, getattr(self, key))) for key in ("spare", "kept", "refused")},
        }


@without_tracebacks()
def clean(settings: Settings) -> Cleaning:
    """Find the experiment's spare weights and, with `confirm`, delete them. No score is lost."""
    store = Store(settings.tracking, create=False)
    if settings.confirm:
        store.location.require_writable()
    stored = take_inventory(store, listen=settings.confirm)
    kept, spare = sort_out(store, stored, settings.keep_leaders)
    if not settings.confirm:
        return Cleaning(False, kept, spare)
    gone, refused, total = [], [], 0
    for holding in spare:
        try:
            freed = free(store, holding)
        except TimeoutError:  # the store is away, for the other runs too
            raise
        except (ShotcallerError, *STORE_ERRORS) as error:
            refused.append(replace(holding, why=cause_of(error).partition("\n")[0]))
            continue
        total += freed or 0
        if freed is None:
            kept.append(replace(holding, why="under way"))
        elif freed < holding.bytes:
            refused.append(replace(holding, why="its files are still there"))
        else:
            gone.append(holding)
    return Cleaning(True, kept, gone, refused, total)


def _json(holding: Holding) -> dict[str, Any]:
    run = holding.run
    candidate = run.tags.get(schema.CANDIDATE)
    return {"run_id": run.id, "candidate": candidate, "bytes": holding.bytes, "why": holding.why}


def run(settings: Settings) -> dict[str, Any]:
    """Print what stays and what goes. Returns what result.json holds."""
    cleaning = clean(settings)
    _print_holdings(cleaning)
    runs, size = counted(len(cleaning.spare), "run"), sum(one.bytes for one in cleaning.spare)
    if not cleaning.spare:
        out.print("Nothing was freed." if cleaning.refused else "There is nothing to free.")
    elif cleaning.confirmed:
        out.print(f"Freed {disk_size(cleaning.bytes_freed)} from {runs}. Every score is kept.")
    else:
        words = [f"keep_leaders={settings.keep_leaders}", "confirm=true"]
        out.print(f"Nothing is deleted yet. To free {disk_size(size)} from {runs}:")
        out.print(f"  {command_line('clean', words, settings.tracking)}", soft_wrap=True)
    if cleaning.refused:
        write_result(settings.out, cleaning.to_json())
        raise ShotcallerError(
            f"the store refused to delete from {counted(len(cleaning.refused), 'run')}: "
            "run the same command as a user who may delete its artifacts"
        )
    return cleaning.to_json()


def _print_holdings(cleaning: Cleaning) -> None:
    words = ("kept", "freed") if cleaning.confirmed else ("keep", "free")
    groups = zip(
        (*words, "refused"), (cleaning.kept, cleaning.spare, cleaning.refused), strict=True
    )
    found = [
        (action, holding, holding.run.tags.get(schema.CANDIDATE, "-"))
        for action, holdings in groups
        for holding in holdings
    ]
    names = short_names(name for *_, name in found)
    rows = [
        {
            "": action,
            "Run": holding.run.id[:8],
            "Candidate": names.of[name],
            "Size": disk_size(holding.bytes),
            "Why": holding.why,
        }
        for action, holding, name in found
    ]
    if rows:
        print_rows(rows, numbers=("Size",))
        out.print(f"{names.shared}\n" if names.shared else "", soft_wrap=True)
