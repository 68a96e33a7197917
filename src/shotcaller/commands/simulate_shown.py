"""What `shotcaller simulate` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from shotcaller.commands.simulate import Settings, simulate
from shotcaller.console import out
from shotcaller.report.names import short_names
from shotcaller.report.verdict import rounded_up
from shotcaller.wording import counted, listing


def run(settings: Settings) -> dict[str, Any]:
    """Simulate and print the summary. Returns what result.json holds."""
    result = simulate(settings).to_json()
    names = short_names(result["candidates"])
    for line in _summary(result, settings):
        out.print(names.shorten(line), soft_wrap=True)
    if names.shared:
        out.print(names.shared, soft_wrap=True)
    return result


def _summary(result: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    names, tolerance = result["candidates"], settings.selector.tolerance
    yield f"Candidates: {listing(names, 12)}."
    if result["method"] == "screen":
        yield (
            f"With one run of each, the screen takes {result['mean_runs'] / len(names):.1%} of the "
            f"epochs, and the best that it keeps trails the best by {result['mean_shortfall']:.3g}."
        )
        return
    source = "forecast from a pilot" if result["pilot"] else "replayed"
    unit = "" if result["by"] == "run" else f" by {result['by']}"
    draws = "" if result["by"] == "row" else f", with {result['draws']} draws"
    yield (
        f"{result['method']} on {len(names)} candidates: "
        f"{counted(result['repeats'], 'selection')} {source}{unit}{draws}."
    )
    if result["by"] == "row":
        error, p90 = (result[key] / len(names) for key in ("mean_runs_error", "p90_runs"))
        yield (
            f"Scored: {result['share_of_table']:.1%} ± {error:.1%} of the table on average, and "
            f"nine in ten at most {p90:.1%}."
        )
    else:
        yield (
            f"Runs: {result['mean_runs']:.1f} ± {result['mean_runs_error']:.1f} on average; half "
            f"need at most {result['median_runs']:g}, and nine in ten at most "
            f"{result['p90_runs']:g}."
        )
    right = f"Within {tolerance:g} of the best" if tolerance else "Correct"
    yield f"{right}: {result['correct_rate']:.1%} ± {result['correct_rate_error']:.1%}."
    reasons = (
        f"{reason.replace('_', ' ')} {count / result['repeats']:.1%}"
        for reason, count in result["stop_reasons"].items()
    )
    yield f"Stopped: {', '.join(reasons)}."
    if result["pilot"]:
        yield "These are totals: `shotcaller select` reuses the runs that are logged."
    if result["by"] == "row":
        yield from _lead(result, settings)


def _lead(result: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    yield (
        f"On all {result['rows']:,} rows, with {settings.weigh} weighing equally, "
        f"{result['leader']} leads {result['runner_up']} by {result['lead']:.4f} ± "
        f"{result['lead_error']:.4f}."
    )
    if not result["lead"]:
        yield "That is a tie."
    elif rivals := result["not_ruled_out"][1:]:
        yield (
            f"That may be the luck of these rows: on others like them, {listing(rivals)} could "
            f"lead it by up to {rounded_up(result['gap_bound'])}."
        )
    else:
        yield "That is more than the luck of these rows explains."
