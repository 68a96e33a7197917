"""What `shotcaller export` prints."""

import logging
from dataclasses import replace
from typing import Any

from shotcaller.commands.export import Settings, export
from shotcaller.console import out
from shotcaller.export.model_card import reservation
from shotcaller.report.scores import points
from shotcaller.study.held_out import eval_command

log = logging.getLogger(__name__)


def run(settings: Settings) -> dict[str, Any]:
    """Export the model and say what it is. Returns what result.json holds."""
    exported = export(settings)
    card = exported.card
    if selection := card.selection:
        if doubt := reservation(selection):
            log.warning("%s %s", doubt, selection.summary)
        else:
            log.info("%s", selection.summary)
    for caveat in (*(selection.caveats if selection else card.caveats), *card.findings):
        log.warning("%s", caveat)
    what = card.name if card.training else f"{card.name} (the weights of {card.base_model})"
    out.print(f"Saved {what}, run {card.run_id}, in {exported.folder}.", soft_wrap=True)
    if card.test:
        out.print(f"Its Test score is {points(card.test['mean'])} points.")
    else:
        out.print(
            "The card has no Test score. For one, export into a new folder after: "
            + eval_command(card.run_id, replace(settings.tracking, experiment=exported.experiment)),
            soft_wrap=True,
        )
    return exported.to_json()
