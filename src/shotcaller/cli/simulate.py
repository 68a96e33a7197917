"""What `shotcaller simulate` prints."""

from typing import Any

from shotcaller.api.simulate import Settings, simulate
from shotcaller.reporting.verdict import print_simulation


def run(settings: Settings) -> dict[str, Any]:
    """Simulate and print the summary. Returns what result.json holds."""
    result = simulate(settings).to_json()
    print_simulation(result, settings.selector)
    return result
