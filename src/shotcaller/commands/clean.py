"""`shotcaller clean`: freeing the weights of losers, and what dead runs left."""

from collections.abc import Mapping, Sequence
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


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    """List the experiment's spare weights and, with `confirm`, delete them. No score is lost.

    Returns what result.json holds.
    """
    store = Store(settings.tracking, create=False)
    if settings.confirm:
        store.location.require_writable()
    stored = take_inventory(store, listen=settings.confirm)
    kept, spare = sort_out(store, stored, settings.keep_leaders)
    refused: list[Holding] = []
    freed = 0
    if settings.confirm:
        spare, busy, refused, freed = _free_all(store, spare)
        kept += busy

    keep, go = ("kept", "freed") if settings.confirm else ("keep", "free")
    _print_holdings({keep: kept, go: spare, "refused": refused})
    runs, size = counted(len(spare), "run"), sum(holding.bytes for holding in spare)
    if not spare:
        out.print("Nothing was freed." if refused else "There is nothing to free.")
    elif settings.confirm:
        out.print(f"Freed {disk_size(freed)} from {runs}. Every score is kept.")
    else:
        words = [f"keep_leaders={settings.keep_leaders}", "confirm=true"]
        out.print(f"Nothing is deleted yet. To free {disk_size(size)} from {runs}:")
        out.print(f"  {command_line('clean', words, settings.tracking)}", soft_wrap=True)
    result = {
        "confirmed": settings.confirm,
        "bytes_freed": freed,
        "bytes_to_free": 0 if settings.confirm else size,
        "spare": list(map(_json, spare)),
        "kept": list(map(_json, kept)),
        "refused": list(map(_json, refused)),
    }
    if refused:
        write_result(settings.out, result)
        raise ShotcallerError(
            f"the store refused to delete from {counted(len(refused), 'run')}: "
            "run the same command as a user who may delete its artifacts"
        )
    return result


def _free_all(
    store: Store, spare: Sequence[Holding]
) -> tuple[list[Holding], list[Holding], list[Holding], int]:
    """Those that went, those in use, those that the store refused, and the bytes freed."""
    gone, busy, refused, total = [], [], [], 0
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
            busy.append(replace(holding, why="under way"))
        elif freed < holding.bytes:
            refused.append(replace(holding, why="its files are still there"))
        else:
            gone.append(holding)
    return gone, busy, refused, total


def _json(holding: Holding) -> dict[str, Any]:
    run = holding.run
    candidate = run.tags.get(schema.CANDIDATE)
    return {"run_id": run.id, "candidate": candidate, "bytes": holding.bytes, "why": holding.why}


def _print_holdings(by_action: Mapping[str, Sequence[Holding]]) -> None:
    found = [
        (action, holding, holding.run.tags.get(schema.CANDIDATE, "-"))
        for action, holdings in by_action.items()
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
