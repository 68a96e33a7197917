"""What `shotcaller clean` prints."""

from typing import Any

from shotcaller.commands.clean import Cleaning, Settings, clean
from shotcaller.console import out
from shotcaller.errors import ShotcallerError
from shotcaller.report.names import short_names
from shotcaller.report.result_file import write_result
from shotcaller.report.tables import print_table
from shotcaller.store import schema
from shotcaller.store.command_lines import command_line
from shotcaller.wording import counted, disk_size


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
        print_table(rows, numbers=("Size",))
        out.print(f"{names.shared}\n" if names.shared else "", soft_wrap=True)
