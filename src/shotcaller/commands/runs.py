"""`shotcaller runs`: what an experiment holds. It writes nothing to the store."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge

from shotcaller.console import out
from shotcaller.report.names import ShortNames, short_names
from shotcaller.report.terminal import points, print_rows
from shotcaller.selection.records import CLAIMS
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.inventory import State, StoredRun, take_inventory
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.wording import counted, disk_size, duration


@dataclass(frozen=True)
class Settings:
    """The keys of conf/runs.yaml."""

    show_test: bool = False
    last: Annotated[int, Ge(1)] | None = 30
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@dataclass(frozen=True)
class Entry:
    """What is listed of any run.

    Attributes:
        kind: None for another program's run.
        started: In ISO 8601.
        seconds: From its start to its end, or to now. None if its process died.
        bytes: Of its own files. None if they cannot be listed.
        failure: Why it failed or was stopped.
    """

    run_id: str
    kind: str | None
    state: State
    started: str
    seconds: float | None
    bytes: int | None
    failure: str | None


@dataclass(frozen=True)
class RunEntry(Entry):
    """A single run, or the holder of a candidate's slices.

    Attributes:
        parent_id: The sweep or selection that launched it.
        dev_score: The score that a selection compares: a trained run's is the fresh one.
        weights: "kept" or "freed", or None if it has no checkpoint of its own.
        test_mean: None unless Test scores were asked for.
    """

    parent_id: str | None
    candidate: str | None
    seed: int | None
    split_seed: int | None
    epochs_done: int | None
    dev_score: float | None
    weights: str | None
    test_mean: float | None


@dataclass(frozen=True)
class SelectionEntry(Entry):
    """A selection. Until it has a verdict, `standing` says in words how far it has come."""

    swept: str | None
    best: str | None
    best_run_id: str | None
    stop_reason: str | None
    standing: str | None
    bytes_of_runs: int  # of those that it launched


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    """List the experiment as it is now, even while other commands write to it.

    Returns what result.json holds: all runs, holders of slices and selections, oldest first.
    """
    stored = take_inventory(Store(settings.tracking, create=False))
    parents = {one.run.tags.get(schema.PARENT) for one in stored}
    single = [
        _run_entry(one, settings.show_test)
        for one in stored
        if one.run.id not in parents and one.run.kind not in ("sweep", "selection")
    ]
    runs = [entry for entry in single if entry.kind != schema.SLICES]
    slices = [entry for entry in single if entry.kind == schema.SLICES]
    selections = [_selection_entry(one, single) for one in stored if one.run.kind == "selection"]
    size = sum(sum((one.sizes or {}).values()) for one in stored)

    latest = slice(-settings.last if settings.last else None, None)
    _print_entries(runs[latest], slices, selections[latest], settings)
    out.print(f"{_total(runs, slices)}, in {disk_size(size)}.")
    if settings.last and max(len(runs), len(selections)) > settings.last:
        out.print("Only the latest are shown: last=null shows all.")
    return {
        "runs": [_json(entry, settings) for entry in runs],
        "slices": [_json(entry, settings) for entry in slices],
        "selections": list(map(asdict, selections)),
        "bytes": size,
    }


def _json(entry: RunEntry, settings: Settings) -> dict[str, Any]:
    return {k: v for k, v in asdict(entry).items() if settings.show_test or k != "test_mean"}


def _common(stored: StoredRun) -> dict[str, Any]:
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


def _run_entry(stored: StoredRun, show_test: bool) -> RunEntry:
    run = stored.run
    seed, split_seed = (run.params.get(key, "") for key in ("seed", "split_seed"))
    is_trained = run.is_ours and run.kind == "train"
    weights = "freed" if run.weights_removed else "kept"
    return RunEntry(
        **_common(stored),
        parent_id=run.tags.get(schema.PARENT),
        candidate=run.tags.get(schema.CANDIDATE),
        seed=int(seed) if seed.isdecimal() else None,
        split_seed=int(split_seed) if split_seed.isdecimal() else None,
        epochs_done=run.epochs_done if is_trained and not run.is_complete else None,
        dev_score=run.score(schema.FRESH_DEV if is_trained else schema.DEV_MEAN),
        weights=weights if run.is_complete and run.has_checkpoint else None,
        test_mean=run.score(schema.TEST_MEAN) if show_test else None,
    )


def _selection_entry(stored: StoredRun, runs: Sequence[RunEntry]) -> SelectionEntry:
    tags = stored.run.tags
    # A selection that is continued still has the tags of the verdict at which it was interrupted.
    verdict = {} if schema.STANDING in tags and stored.state is State.RUNNING else tags
    return SelectionEntry(
        **_common(stored),
        swept=tags.get(schema.SWEPT) or None,
        best=verdict.get(schema.BEST),
        best_run_id=verdict.get(schema.BEST_RUN),
        stop_reason=verdict.get(schema.STOP_REASON),
        standing=tags.get(schema.STANDING),
        bytes_of_runs=sum(run.bytes or 0 for run in runs if run.parent_id == stored.run.id),
    )


def _print_entries(
    runs: Sequence[RunEntry],
    slices: Sequence[RunEntry],
    selections: Sequence[SelectionEntry],
    settings: Settings,
) -> None:
    evaluations = [entry for entry in runs if entry.kind == "eval"]
    others = [entry for entry in runs if entry.kind != "eval"]
    whole = [entry.candidate for entry in (*others, *slices)] + [s.best for s in selections]
    names = short_names(filter(None, whole))
    _print_runs("Eval", evaluations, short_names(e.candidate or "-" for e in evaluations), settings)
    _print_runs("Run", others, names, settings)
    for selection in selections:
        out.print(f"{_describe(selection, names)}\n", soft_wrap=True)


def _print_runs(
    title: str, entries: Sequence[RunEntry], names: ShortNames, settings: Settings
) -> None:
    if entries:
        rows = [{title: e.run_id[:8], **_cells(e, names, settings.show_test)} for e in entries]
        print_rows(rows, numbers=("Seed", "Split", "Dev", "Fresh", "Test", "Size"))
        out.print(f"{names.shared}\n" if names.shared else "", soft_wrap=True)


def _cells(entry: RunEntry, names: ShortNames, show_test: bool) -> dict[str, str]:
    size = "-" if entry.bytes is None else disk_size(entry.bytes)
    return {
        "Candidate": names.of[entry.candidate] if entry.candidate else "-",
        "Seed": "-" if entry.seed is None else str(entry.seed),
        "Split": "-" if entry.split_seed is None else str(entry.split_seed),
        "State": entry.state,
        "Dev" if entry.kind == "eval" else "Fresh": points(entry.dev_score),
        **({"Test": points(entry.test_mean)} if show_test else {}),
        "Size": "freed" if entry.weights == "freed" else size,
    }


def _describe(selection: SelectionEntry, names: ShortNames) -> str:
    began = datetime.fromisoformat(selection.started).astimezone()
    state: str = selection.state
    if selection.seconds is not None:
        state += f" {'for' if state is State.RUNNING else 'after'} {duration(selection.seconds)}"
    size = disk_size((selection.bytes or 0) + selection.bytes_of_runs)
    lines = [f"Selection {selection.run_id[:8]} of {began:%Y-%m-%d %H:%M}: {state}, {size}"]
    if selection.standing:
        lines.append(f"Standing: {selection.standing}")
    elif selection.best and selection.stop_reason:
        title = "Winner" if selection.stop_reason in CLAIMS else "Leader"
        best_run = f", best run {selection.best_run_id[:8]}" if selection.best_run_id else ""
        reason = selection.stop_reason.replace("_", " ")
        lines.append(f"{title}: {names.of[selection.best]} ({reason}){best_run}")
    return "\n  ".join(lines)


def _total(runs: Sequence[RunEntry], slices: Sequence[RunEntry]) -> str:
    states = [entry.state for entry in runs]
    by_state = ", ".join(f"{states.count(state):,} {state}" for state in State if state in states)
    total = counted(len(runs), "run") + (f" ({by_state})" if runs else "")
    return f"{total} and the slices of {counted(len(slices), 'candidate')}" if slices else total
