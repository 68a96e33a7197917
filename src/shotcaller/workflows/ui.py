"""`shotcaller ui`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from shotcaller.reporting.console import out
from shotcaller.tracking import ui
from shotcaller.tracking.location import locate_store
from shotcaller.tracking.settings import TrackingSettings


@dataclass(frozen=True)
class Settings:
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    port: Annotated[int, Interval(ge=1, le=65535)] = 5000
    out: Path | None = None


def run(settings: Settings) -> dict[str, Any]:
    location = locate_store(settings.tracking)
    if location.is_server:
        out.print(f"That store has its own UI: open {location}")
        return {"url": str(location)}
    location.require()
    ui.check_free(settings.port)
    url = f"http://{ui.HOST}:{settings.port}"
    out.print(f"Serving {location} at {url} in a moment. Ctrl-C stops it.", soft_wrap=True)
    ui.serve(location, settings.port)
    return {"url": url}
