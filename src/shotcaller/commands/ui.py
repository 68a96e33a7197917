"""`shotcaller ui`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from shotcaller.console import out
from shotcaller.store import ui
from shotcaller.store.location import locate_store
from shotcaller.store.settings import TrackingSettings


@dataclass(frozen=True)
class Settings:
    """The keys of conf/ui.yaml."""

    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    port: Annotated[int, Interval(ge=1, le=65535)] = 5000
    out: Path | None = None


def run(settings: Settings) -> dict[str, Any]:
    """Serves the UI until Ctrl-C, or points to a server's own. Returns what result.json holds."""
    location = locate_store(settings.tracking)
    location.require()
    if location.is_server:
        url = str(location).rstrip("/")
        out.print(f"That store has its own UI: open {url}", soft_wrap=True)
    else:
        ui.check_free(settings.port)
        url = f"http://{ui.HOST}:{settings.port}"
        out.print(f"Serving {location} at {url} in a moment. Ctrl-C stops it.", soft_wrap=True)
    for experiment, path in ui.view_paths(location).items():
        out.print(f"The runs of {experiment}, by Dev score: {url}{path}", soft_wrap=True)
    if not location.is_server:
        ui.serve(location, settings.port)
    return {"url": url}
