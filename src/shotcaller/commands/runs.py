"""`shotcaller runs`: what an experiment holds. It writes nothing to the store."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge

from shotcaller.console import out
from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.terminal import points, print_rows
from shotcaller.selection.records import CLAIMS
from shotcaller.store import schema
from shotcaller.store.inventory import State, StoredRun, look_at
from shotcaller.store.records import grouping_ids
from shotcaller.store.settings import TrackingSettings
from shotcaller.wording import counted, disk_size, duration

Entry = dict[str, Any]  # a run or a selection, as result.json lists it


@dataclass(frozen=True)
class Settings:
    """The keys of conf/runs.yaml."""

    show_test: bool = False
    last: Annotated[int, Ge(1)] | None = 30
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


def run(settings: Settings) -> dict[str, Any]:
    """List the experiment as it is now, even while other commands write to it.

    Returns what result.json holds: all runs, holders of slices and selections, oldest first.
    """
    stored = look_at(settings.tracking)
    grouping = grouping_ids([one.run for one in stored])
    single = [_run_entry(one, settings.show_test) for one in stored if one.run.id not in grouping]
    runs = [entry for entry in single if entry["kind"] != schema.SLICES]
    slices = [entry for entry in single if entry["kind"] == schema.SLICES]
    selections = [_selection_entry(one, single) for one in stored if one.run.kind == "selection"]
    size = sum(sum((one.sizes or {}).values()) for one in stored)

    latest = slice(-settings.last if settings.last else None, None)
    _print_entries(runs[latest], slices, selections[latest])
    out.print(f"{_total(runs, slices)}, in {disk_size(size)}.")
    if settings.last and max(len(runs), len(selections)) > settings.last:
        out.print("Only the latest are shown: last=null shows all.")
    return {"runs": runs, "slices": slices, "selections": selections, "bytes": size}


def _entry(stored: StoredRun) -> Entry:
    """What is listed of any run. One whose process died has no `seconds`."""
    run = stored.run
    ended = run.ended / 1000 if run.status != "RUNNING" else None
    ended = time.time() if stored.state is State.RUNNING else ended
    return {
        "run_id": run.id,
        "kind": run.kind if run.is_ours else None,
        "state": stored.state,
        "started": datetime.fromtimestamp(run.started / 1000, UTC).isoformat(timespec="seconds"),
        "seconds": round(ended - run.started / 1000, 1) if ended else None,
        "bytes": None if stored.sizes is None else sum(stored.sizes.values()),
        "failure": run.tags.get(schema.FAILURE),
    }


def _run_entry(stored: StoredRun, show_test: bool) -> Entry:
    """Of a single run, or of the holder of a candidate's slices."""
    run = stored.run
    seed, split_seed = (run.params.get(key, "") for key in ("seed", "split_seed"))
    is_trained = run.is_ours and run.kind == "train"
    weights = "freed" if run.weights_removed else "kept"
    return {
        **_entry(stored),
        "parent_id": run.tags.get(schema.PARENT),
        "candidate": run.tags.get(schema.CANDIDATE),
        "seed": int(seed) if seed.isdecimal() else None,
        "split_seed": int(split_seed) if split_seed.isdecimal() else None,
        "shots": int(shots) if (shots := run.tags.get(schema.SHOTS)) else None,
        "refit": run.is_refit,
        "epochs_done": run.epochs_done if is_trained and not run.is_complete else None,
        # The score that a selection compares.
        "dev_score": run.score(schema.FRESH_DEV if is_trained else schema.DEV_MEAN),
        "weights": weights if run.is_complete and run.has_checkpoint else None,
        **({"test_mean": run.score(schema.TEST_MEAN)} if show_test else {}),
    }


def _selection_entry(stored: StoredRun, runs: Sequence[Entry]) -> Entry:
    tags = stored.run.tags
    # A selection that is continued still has the tags of the verdict at which it was interrupted.
    verdict = {} if schema.STANDING in tags and stored.state is State.RUNNING else tags
    launched = [run for run in runs if run["parent_id"] == stored.run.id]
    return {
        **_entry(stored),
        "swept": tags.get(schema.SWEPT) or None,
        "best": verdict.get(schema.BEST),
        "best_run_id": verdict.get(schema.BEST_RUN),
        "stop_reason": verdict.get(schema.STOP_REASON),
        "standing": tags.get(schema.STANDING),
        "bytes_of_runs": sum(run["bytes"] or 0 for run in launched),
    }


def _print_entries(runs: list[Entry], slices: list[Entry], selections: list[Entry]) -> None:
    evaluations = [entry for entry in runs if entry["kind"] == "eval"]
    others = [entry for entry in runs if entry["kind"] != "eval"]
    whole = [entry["candidate"] for entry in others + slices] + [s["best"] for s in selections]
    names = short_names(filter(None, whole))
    _print_runs("Eval", evaluations, short_names(e["candidate"] or "-" for e in evaluations))
    _print_runs("Run", others, names)
    for selection in selections:
        out.print(f"{_describe(selection, names)}\n", soft_wrap=True)


def _print_runs(title: str, entries: Sequence[Entry], names: ShortNames) -> None:
    if entries:
        shots = any(entry["shots"] for entry in entries)
        rows = [{title: entry["run_id"][:8], **_cells(entry, names, shots)} for entry in entries]
        print_rows(rows, numbers=("Shots", "Seed", "Split", "Dev", "Fresh", "Test", "Size"))
        out.print(f"{names.shared}\n" if names.shared else "", soft_wrap=True)


def _cells(entry: Entry, names: ShortNames, with_shots: bool) -> dict[str, str]:
    size = "-" if entry["bytes"] is None else disk_size(entry["bytes"])
    is_complete = entry["state"] is State.COMPLETE
    return {
        "Candidate": names.of[entry["candidate"]] if entry["candidate"] else "-",
        **({"Shots": str(entry["shots"] or "all")} if with_shots else {}),
        "Seed": "-" if entry["seed"] is None else str(entry["seed"]),
        "Split": "-" if entry["split_seed"] is None else str(entry["split_seed"]),
        "State": "refitted" if entry["refit"] and is_complete else entry["state"],
        "Dev" if entry["kind"] == "eval" else "Fresh": points(entry["dev_score"]),
        **({"Test": points(entry["test_mean"])} if "test_mean" in entry else {}),
        "Size": "freed" if entry["weights"] == "freed" else size,
    }


def _describe(selection: Entry, names: ShortNames) -> str:
    began = datetime.fromisoformat(selection["started"]).astimezone()
    state, seconds, reason = selection["state"], selection["seconds"], selection["stop_reason"]
    if seconds is not None:
        state += f" {'for' if state is State.RUNNING else 'after'} {duration(seconds)}"
    size = disk_size((selection["bytes"] or 0) + selection["bytes_of_runs"])
    lines = [f"Selection {selection['run_id'][:8]} of {began:%Y-%m-%d %H:%M}: {state}, {size}"]
    if selection["standing"]:
        lines.append(f"Standing: {selection['standing']}")
    elif selection["best"] and reason:
        title, name = "Winner" if reason in CLAIMS else "Leader", names.of[selection["best"]]
        best_run = f", best run {run_id[:8]}" if (run_id := selection["best_run_id"]) else ""
        lines.append(f"{title}: {name} ({reason.replace('_', ' ')}){best_run}")
    return "\n  ".join(lines)


def _total(runs: Sequence[Entry], slices: Sequence[Entry]) -> str:
    states = [entry["state"] for entry in runs]
    by_state = ", ".join(f"{states.count(state):,} {state}" for state in State if state in states)
    total = counted(len(runs), "run") + (f" ({by_state})" if runs else "")
    return f"{total} and the slices of {counted(len(slices), 'candidate')}" if slices else total
