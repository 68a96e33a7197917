"""`shotcaller compare`: two runs or candidates on the same rows, or the errors of one."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from annotated_types import Ge

from shotcaller.commands.next_runs import whole_run_commands
from shotcaller.data.records import Split
from shotcaller.errors import ShotcallerError
from shotcaller.scoring.side_by_side import Comparison
from shotcaller.store.client import without_tracebacks
from shotcaller.store.settings import TrackingSettings
from shotcaller.study.comparisons import compare_sides
from shotcaller.study.sides import Sides


@dataclass(frozen=True)
class Settings:
    """The keys of conf/compare.yaml."""

    runs: tuple[str, ...] = ("1", "2")
    split: Split = "dev"
    show: Annotated[int, Ge(0)] = 10
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@without_tracebacks()
def compare(settings: Settings) -> Comparison:
    """Reads the stored predictions of what `runs` names. It loads no model and logs nothing."""
    if len(settings.runs) not in (1, 2):
        raise ShotcallerError(
            f"compare takes one or two runs or candidates, and has {len(settings.runs)}: "
            "write 'runs=[A,B]', or see them all with `shotcaller report`"
        )
    finder = Sides(settings.tracking)
    sides = [finder.named(typed) for typed in settings.runs]
    comparison = compare_sides(sides, settings.split)
    if comparison.episode == "slices":
        return replace(comparison, next_commands=whole_run_commands(sides))
    return comparison
