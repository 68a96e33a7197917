"""`dry_run=true`: what `train`, `eval` or `select` would do. Nothing is logged or started."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any, TypeVar

from shotcaller.commands.select import field_of
from shotcaller.commands.train import training_plans
from shotcaller.console import out
from shotcaller.report.files import write_result
from shotcaller.report.terminal import print_candidates
from shotcaller.runs.orders import order_for, steps_of
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import Job
from shotcaller.scoring.records import Usage
from shotcaller.selection.records import Outcome, Progress, Request, StopReason, Verdict
from shotcaller.selection.state import Selection
from shotcaller.store.client import without_tracebacks
from shotcaller.study.candidates import SweptCandidates
from shotcaller.study.field import Field
from shotcaller.study.forecast import Forecast, Forecaster, usage_of_slices, usage_of_steps
from shotcaller.wording import counted, disk_size, duration

N = TypeVar("N", int, float)


@dataclass(frozen=True)
class Limit:
    """All the work that a selection's limits allow, if its scores never settle it.

    It is counted in `unit`, "run" or "slice". The estimates take every candidate equally often.
    `cost` is that of its served models, if they have prices.
    """

    count: int
    unit: str
    seconds: float | None
    bytes: int | None
    cost: float | None = None


@dataclass(frozen=True)
class DryRun:
    """What a command would do.

    Attributes:
        would_reuse: Of a selection that has more to do, all the logged work that it may use.
        would_launch: Of a selection, the work that is certain before any new score is known.
        at_most: The bound on a selection's work, unless `would_launch` is all of it.
        tests_winner: Whether Test scores of a winner that is not yet known would follow.
        winners_cost: The most that would follow for it, if it is a served model with prices.
    """

    would_reuse: Sequence[Forecast]
    would_launch: Sequence[Forecast]
    at_most: Limit | None = None
    tests_winner: bool = False
    winners_cost: float | None = None

    @property
    def seconds(self) -> float | None:
        """Of `would_launch`, on one worker. None if any part of it has no estimate."""
        return _total([s for one in self.would_launch for s in (one.seconds, one.test_seconds)])

    @property
    def bytes(self) -> int | None:
        """Of `would_launch`. None if any part of it has no estimate."""
        return _total([one.bytes for one in self.would_launch])

    @property
    def usage(self) -> Usage | None:
        """Of the served models in `would_launch`, if it has any. Its `spent` is the bill."""
        return Usage.total(one.usage for one in self.would_launch)

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        usage = asdict(self.usage) if self.usage else None
        return {**asdict(self), "seconds": self.seconds, "bytes": self.bytes, "usage": usage}


@without_tracebacks()
def foresee(command: str, jobs: Sequence[Job]) -> DryRun:
    """Plans the command's jobs, and so refuses whatever the command itself would."""
    dry_run = _of_selection(jobs) if command == "select" else _of_sweep(command, jobs)
    for folder in {job.settings.out for job in jobs}:
        write_result(folder, dry_run.to_json())
    return dry_run


def show(command: str, jobs: Sequence[Job]) -> None:
    """Print a line for each candidate's work of one kind, and then the totals."""
    dry_run = foresee(command, jobs)
    groups: dict[tuple[str, str, str], list[Forecast]] = {}
    for one in (*dry_run.would_reuse, *dry_run.would_launch):
        groups.setdefault((one.action, one.candidate, one.why), []).append(one)
    rows = [
        {"Would": action, "Candidate": name, **_cells(alike), "Why": why}
        for (action, name, why), alike in groups.items()
    ]
    if dry_run.usage:
        for row, alike in zip(rows, groups.values(), strict=True):
            usage = Usage.total(one.usage for one in alike)
            row |= {"Bill": _money(usage.spent) if usage else "", "Why": row.pop("Why")}
    if rows:
        print_candidates(rows, numbers=("Work", "Time", "Disk", "Bill"))
        out.print()
    for sentence in _summary(dry_run):
        out.print(sentence, soft_wrap=True)


def _of_sweep(command: str, jobs: Sequence[Job]) -> DryRun:
    planner, forecaster = Planner(), cache(Forecaster)
    if command == "train":
        plans = training_plans(planner, jobs)
    else:
        plans = [planner.evaluation(job.settings) for job in jobs]
    forecasts = []
    for plan in plans:
        order = order_for(plan, steps_of(command, plan))
        forecasts.append(forecaster(planner.snapshot(plan.settings)).of(plan, order))
    return _sorted_out(forecasts)


def _of_selection(jobs: Sequence[Job]) -> DryRun:
    field = field_of(jobs)
    # Under a time limit, work is handed out one piece at a time.
    selector = replace(field.selector, max_hours=None)
    selection = Selection(field.scores.names, selector, field.outcomes, field.allowed)
    requests: list[Request] = []
    while isinstance(step := selection.ask(field.launches), list) and step:
        requests += step
    so_far = step if isinstance(step, Verdict) else selection.verdict(StopReason.INTERRUPTED)
    reused = list(_reused(field, so_far.outcomes, "logged"))
    if not (isinstance(field, SweptCandidates) and field.launches):
        return DryRun(reused, [])
    forecaster = Forecaster(field.snapshot())
    if isinstance(step, Verdict):
        return DryRun(reused, _for_winner(field, forecaster, step))

    later = [o for o in set(field.outcomes) - set(so_far.outcomes) if not o.failure]
    reused += _reused(field, later, "logged, if the method gets that far")
    dry_run = _sorted_out([*reused, *_launched(field, forecaster, requests)])
    limit = _limit(field, forecaster, selection.progress(), requests)
    tests = field.settings.eval.score_test
    steps = ["train", "test"] if tests else ["train"]
    last = [usage_of_steps(field.plan(name, 0), steps) for name in selection.progress().still_in]
    most = max((one.spent for one in last if one and one.spent is not None), default=None)
    return replace(dry_run, at_most=limit, tests_winner=tests, winners_cost=most)


def _reused(field: Field, outcomes: Sequence[Outcome], why: str) -> Iterator[Forecast]:
    for name, draw in sorted({(o.candidate, o.draw) for o in outcomes if not o.is_slice}):
        run = field.scores.runs.get((name, draw)) or field.first_runs[name]
        seeds = (run.params.get(key, "") for key in ("seed", "split_seed"))
        seed, split_seed = (int(text) if text.isdecimal() else None for text in seeds)
        reason = why if run.is_complete else f"{why} up to epoch {run.epochs_done}"
        yield Forecast(
            "reuse", name, "failed" if run.status == "FAILED" else reason, seed, split_seed, run.id
        )
    for name, count in sorted(Counter(o.candidate for o in outcomes if o.is_slice).items()):
        yield Forecast("reuse", name, why, run_id=field.slice_runs[name].id, slices=count)


def _launched(
    swept: SweptCandidates, forecaster: Forecaster, requests: Sequence[Request]
) -> Iterator[Forecast]:
    for request in sorted((r for r in requests if not r.is_slice), key=lambda r: r.candidate):
        yield forecaster.of(swept.plan(request.candidate, request.draw), swept.order_of(request))
    for name, count in sorted(Counter(r.candidate for r in requests if r.is_slice).items()):
        each = _slice_seconds(swept, forecaster, name)
        numbers = [r.draw for r in requests if r.is_slice and r.candidate == name]
        usage, seconds = usage_of_slices(swept.plan(name, 0), numbers), each and count * each
        yield Forecast("score", name, "not logged", slices=count, seconds=seconds, usage=usage)


def _for_winner(swept: SweptCandidates, forecaster: Forecaster, verdict: Verdict) -> list[Forecast]:
    """The logged work settles the selection, but the winner may lack a run or its Test scores."""
    if verdict.best is None:
        return []
    [draw, *_] = swept.record(verdict).draws_to_test(swept.scores) or [0]
    order = swept.winners_order(verdict.best, draw)
    last = forecaster.of(swept.plan(verdict.best, draw), order)
    return [] if last.action == "reuse" else [replace(last, why=f"the winner: {last.why}")]


def _limit(
    swept: SweptCandidates, forecaster: Forecaster, progress: Progress, asked: Sequence[Request]
) -> Limit | None:
    count, selector = progress.most_left, swept.selector
    if count == sum(r.is_slice == progress.on_slices and not r.until_epoch for r in asked):
        return None
    plans = [swept.plan(name, 0) for name in progress.still_in]
    size: float | None
    if progress.on_slices:
        each, size = _mean([_slice_seconds(swept, forecaster, plan.name) for plan in plans]), 0.0
    else:
        each = _mean([forecaster.training_seconds(p, p.settings.trainer.max_epochs) for p in plans])
        size = _mean([forecaster.bytes(plan) for plan in plans])
    seconds = min(
        math.inf if each is None else count * each, 3600 * (selector.max_hours or math.inf)
    )
    cap = math.inf if selector.max_cost is None else selector.max_cost
    kept = min(count, len(plans)) if selector.keep_leaders else count
    usages = [
        usage_of_slices(plan, [0]) if progress.on_slices else usage_of_steps(plan, ["train"])
        for plan in plans
    ]
    usage = Usage.total(usages)
    return Limit(
        count,
        "slice" if progress.on_slices else "run",
        seconds if math.isfinite(seconds) else None,
        None if size is None else round(kept * size),
        None if usage is None or usage.cost is None else min(count * usage.cost / len(plans), cap),
    )


def _slice_seconds(swept: SweptCandidates, forecaster: Forecaster, name: str) -> float | None:
    slices = [o for o in swept.logged_parts if o.is_slice and o.candidate == name]
    if logged := [outcome.seconds for outcome in slices if outcome.seconds]:
        return fmean(logged)
    whole = forecaster.training_seconds(swept.plan(name, 0), epochs=0)
    return whole and whole / swept.allowed.slices_per_run


def _sorted_out(forecasts: Sequence[Forecast]) -> DryRun:
    reused = [one for one in forecasts if one.action == "reuse"]
    return DryRun(reused, [one for one in forecasts if one.action != "reuse"])


def _cells(alike: Sequence[Forecast]) -> dict[str, str]:
    if alike[0].action == "reuse":
        return {"Work": _work(alike), "Time": "", "Disk": ""}
    together = DryRun([], alike)
    if together.seconds is not None:
        time = duration(together.seconds)
    else:
        known = sum((one.seconds or 0) + (one.test_seconds or 0) for one in alike)
        time = f">{duration(known)}" if known >= 1 else "?"
    disk = disk_size(together.bytes) if together.bytes else ""
    return {"Work": _work(alike), "Time": time, "Disk": "?" if together.bytes is None else disk}


def _summary(dry_run: DryRun) -> list[str]:
    launched, limit = dry_run.would_launch, dry_run.at_most
    cost = _cost(dry_run.seconds, dry_run.bytes) if launched else ""
    sentences = [f"It would reuse {_work(dry_run.would_reuse)} and launch {_work(launched)}{cost}."]
    if usage := dry_run.usage:
        sentences.append(_bill(usage))
    if limit:
        most = counted(limit.count, f"new {limit.unit}")
        sentences.append(
            f"The scores decide what follows. The limits allow at most {most} in all"
            f"{_cost(limit.seconds, limit.bytes)}."
        )
        if limit.cost is not None:
            sentences.append(f"The bill would be at most about {_money(limit.cost)}.")
    if dry_run.tests_winner:
        sentences.append("At the end, the winner's best run would be scored on the Test tasks.")
    if dry_run.winners_cost:
        sentences.append(f"If a served model wins, that adds up to {_money(dry_run.winners_cost)}.")
    if dry_run.seconds is None or dry_run.bytes is None:
        sentences.append("A ? or > means that no similar run is logged to estimate from.")
    return [*sentences, "This was a dry run: nothing was started or logged."]


def _bill(usage: Usage) -> str:
    if not usage.requests:
        return "The cache has every answer that this takes of a served model."
    bill = (
        "Give model.input_price and model.output_price to see the bill"
        if usage.spent is None
        else f"The bill would be about {_money(usage.spent)}, and more if a model thinks"
    )
    return (
        f"That takes about {usage.input_tokens:,} input and {usage.output_tokens:,} output tokens "
        f"of served models, with {counted(usage.requests, 'answer')} not in the cache. {bill}."
    )


def _money(amount: float | None) -> str:
    """In the prices' own currency, which is not known."""
    if amount is None:
        return "?"
    return (
        f"{amount:,.2f}"
        if amount >= 0.1 or not amount
        else f"{amount:.{1 - math.floor(math.log10(amount))}f}"
    )


def _cost(seconds: float | None, size: int | None) -> str:
    parts = [f"{duration(seconds)} on one worker"] if seconds else []
    parts += [disk_size(size)] if size else []
    return f": about {' and '.join(parts)}" if parts else ""


def _work(forecasts: Sequence[Forecast]) -> str:
    counts = {
        "run": sum(not one.slices for one in forecasts),
        "slice": sum(one.slices for one in forecasts),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count) or "nothing"


def _total(values: Sequence[N | None]) -> N | None:
    known = [value for value in values if value is not None]
    return sum(known) if len(known) == len(values) else None


def _mean(values: Sequence[float | None]) -> float | None:
    total = _total(values)
    return None if total is None else total / len(values)
