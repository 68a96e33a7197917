"""`shotcaller compare`: two runs or candidates on the same rows, or the errors of one."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge

from shotcaller.commands.config.repeating import repeating_command
from shotcaller.console import out
from shotcaller.data.records import Split
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.report import side_by_side
from shotcaller.report.names import short_names
from shotcaller.report.terminal import print_entries, print_table
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.settings import TrackingSettings
from shotcaller.study.comparisons import Side, SideFinder, compare_sides, with_bound
from shotcaller.wording import listing, one_line

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    """The keys of conf/compare.yaml."""

    runs: tuple[str, ...] = ("1", "2")
    split: Split = "dev"
    show: Annotated[int, Ge(0)] = 10
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    """Print who is compared, the tables, and last the findings. Returns what result.json holds.

    It reads the stored predictions of what `runs` names, loads no model and logs nothing.
    """
    if len(settings.runs) not in (1, 2):
        raise ShotcallerError(
            f"compare takes one or two runs or candidates, and has {len(settings.runs)}: "
            "write 'runs=[A,B]', or see them all with `shotcaller report`"
        )
    finder = SideFinder(settings.tracking)
    sides = [finder.named(typed) for typed in settings.runs]
    comparison = compare_sides(sides, settings.split)
    if sides[1:] and (record := finder.selection_of(sides)):
        comparison = with_bound(comparison, record)
    commands = _whole_run_commands(sides) if comparison.episode == "slices" else []

    names = short_names(comparison.names)
    labels = ["A", "B"] if len(comparison.names) > 1 else ["it"]
    for label, name, ids in zip(labels, comparison.names, comparison.run_ids, strict=True):
        kind = "slices" if comparison.episode == "slices" else "runs" if ids[1:] else "run"
        runs = f"{kind} {listing([run_id[:8] for run_id in ids], 3)}"
        start = f"{label}: " if labels[1:] else ""
        out.print(one_line(f"{start}{names.of[name]} ({runs})"), soft_wrap=True)
    if names.shared:
        out.print(names.shared, soft_wrap=True)
    for table in side_by_side.summary_tables(comparison, labels, settings.show):
        print_table(table)
    print_entries(side_by_side.rows_table(comparison, labels, settings.show))
    out.print()
    for finding in side_by_side.findings(comparison, labels):
        out.print(finding, style="bold", soft_wrap=True)
    for command in commands:
        out.print(f"  {command}", soft_wrap=True)
    out.print(side_by_side.method(comparison), soft_wrap=True)
    for caveat in comparison.caveats:
        log.warning("%s", caveat)
    return comparison.to_json()


def _whole_run_commands(sides: Sequence[Side]) -> list[str]:
    """A `train` command for each side that has only slices, on the seeds of the other's run."""
    trained = [run for side in sides for run in side.runs if run.kind == "train"]
    params = (trained or sides[0].runs)[-1].params
    seeds = [f"{key}={params[key]}" for key in OUR_DRAW if key in params]
    overrides = [*seeds, "eval.score_test=false"]
    commands = []
    for side in sides:
        if all(run.kind == schema.SLICES for run in side.runs):
            with suppress(GoneError):
                commands.append(repeating_command(side.store, side.runs[-1], overrides))
    return commands
