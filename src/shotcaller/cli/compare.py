"""What `shotcaller compare` prints."""

import logging
from typing import Any

from shotcaller.commands.compare import Settings, compare
from shotcaller.console import out
from shotcaller.report import side_by_side
from shotcaller.report.names import short_names
from shotcaller.report.page.units import one_line
from shotcaller.report.scores import print_entries, print_table
from shotcaller.wording import listing

log = logging.getLogger(__name__)


def run(settings: Settings) -> dict[str, Any]:
    """Print who is compared, the tables, and last the findings. Returns what result.json holds."""
    comparison = compare(settings)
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
    for command in comparison.next_commands:
        out.print(f"  {command}", soft_wrap=True)
    out.print(side_by_side.method(comparison), soft_wrap=True)
    for caveat in comparison.result.caveats:
        log.warning("%s", caveat)
    return comparison.to_json()
