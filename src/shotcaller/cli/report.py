"""What `shotcaller report` prints."""

import logging
from typing import Any

from shotcaller.commands.report import Settings, report
from shotcaller.console import out
from shotcaller.report.page.units import one_line
from shotcaller.study.record import names_in

log = logging.getLogger(__name__)


def run(settings: Settings) -> dict[str, Any]:
    """Write the report and print its findings. Returns what result.json holds."""
    written = report(settings)
    for line in written.summary:
        out.print(one_line(line), soft_wrap=True)
    for note in written.headlines["notes"]:
        log.info("%s", one_line(note))
    for caveat in map(names_in(written.selection).shorten, written.headlines["caveats"]):
        log.warning("%s", one_line(caveat))
    out.print(f"Wrote {written.page}, with tables/ and figures/ beside it.", soft_wrap=True)
    return written.to_json()
