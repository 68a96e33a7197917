"""The report of a selection or of a sweep: its evidence, from the store, and its files."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from shotcaller.errors import ShotcallerError
from shotcaller.report.files import write_files
from shotcaller.report.page.page import PAGE, Report, build_report, build_sweep_report
from shotcaller.report.page.study import ByTask, Curve, DevTasks, Evidence, Study, Sweep
from shotcaller.roles import (
    BASELINE,
    CANDIDATE_ROLES,
    WORDING_SETTINGS,
    with_role,
    without_automatic,
)
from shotcaller.runs.orders import cause_of
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.comparing import Comparison
from shotcaller.spelling import flatten, wording_name
from shotcaller.store import schema
from shotcaller.store.details import DetailedRun, Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.study.caveats import logged_findings
from shotcaller.study.comparisons import compare_sides, side_in, with_bound
from shotcaller.study.held_out import read_held_out
from shotcaller.study.outdated import outdated_scores, with_outdated_scores
from shotcaller.study.record import SelectionRecord, leaders_runs
from shotcaller.study.results import (
    label_counts,
    looks_at_test,
    results_of,
    results_of_selection,
    tested_runs,
    with_untested,
)
from shotcaller.study.stored_rows import with_rows
from shotcaller.wording import counted, listing

log = logging.getLogger(__name__)

_MOST_CANDIDATES = 200
_MOST_DRAWS, _MOST_DRAWS_COMPARED = 100, 50
_CURVES_OF, _CURVES_EACH, _MOST_STEPS = 12, 8, 300
_TASKS_OF, _MOST_SCORE_FILES, _MOST_HISTORIES = 60, 100, 600
# These stand in for the params that a run from an earlier release does not have.
_DEFAULTS = flatten(RunSettings().config()) | flatten(BASELINE)

RunIds = Mapping[str, Mapping[int, str]]  # by candidate and draw


def write_report(
    store: Store,
    record: SelectionRecord,
    folder: Path,
    formats: Sequence[str] = ("svg",),
    notes: Sequence[str] = (),
) -> Report:
    """Write the page, the tables and the figures in each of `formats` into `folder`."""
    details = Details(store)
    evidence = _read_evidence(details, record)
    tested = evidence.held_out.winner
    record = with_outdated_scores(details, record, tested.run_id if tested else None)
    study = Study(
        experiment=store.experiment,
        selection_id=record.run_id,
        selector=record.selector,
        metric=record.metric,
        reading=record.measure,
        confidence=record.confidence,
        summary=record.summary,
        verdict=replace(record.verdict, outcomes=tuple(with_rows(store, record))),
        left_out=record.runs_left_out,
        notes=notes,
        caveats=[record.out_of_date, *record.caveats] if record.out_of_date else record.caveats,
        evidence=evidence,
        is_stale=bool(record.out_of_date) or any(c.startswith("Outdated") for c in record.caveats),
    )
    report = build_report(study, formats)
    write_files(folder, report.files)
    return report


def write_sweep_report(
    store: Store,
    sweep_id: str | None,
    runs: Sequence[LoggedRun],
    folder: Path,
    formats: Sequence[str] = ("svg",),
    notes: Sequence[str] = (),
) -> Report:
    """The same for runs without a verdict: those of the sweep `sweep_id`, or of an experiment."""
    details = Details(store)
    results = results_of(details, runs)
    if not results.rows:
        raise ShotcallerError("the sweep has no finished run with scores: run its command again")
    split = results.split.lower()
    # Of the candidates with the most shots, the best has its labels shown.
    best = max(
        results.rows, key=lambda r: (len(r.tasks), r.shots or math.inf, r.on([*r.tasks]).mean)
    )
    one_each = [row.first_run_id for row in results.rows]
    shown = details.runs(one_each).values()
    caveats = outdated_scores(details, one_each, None, split)
    caveats += logged_findings(details, [best.first_run_id], best.first_run_id)
    if missing := {
        t for run in shown for t in run.tags.get(schema.MISSING_TASKS, "").split(",") if t
    }:
        caveats.append(f"The suite was scored without {listing(sorted(missing))}.")
    notes = [*notes, *_lost_files(details)]
    if split == "test":
        looks = counted(len(tested_runs(store)), "look")
        notes.append(
            f"This experiment holds {looks} at Test. The highest of many Test scores is flattered, "
            "so to choose a candidate, use `shotcaller select`, which goes by Dev."
        )
    labels = label_counts(details, best.title, best.first_run_id)
    report = build_sweep_report(
        Sweep(store.experiment, sweep_id, results, labels, notes, caveats), formats
    )
    write_files(folder, report.files)
    return report


def attach_report(store: Store, run: RunLog, record: SelectionRecord) -> str | None:
    """Add the report to the selection's run. Returns where its page is, or None on a failure."""
    try:
        with run.writing(schema.REPORT_FOLDER) as folder:
            write_report(store, record, folder)
    except Exception as error:  # a verdict that took days must not fail for want of a figure
        log.warning("No report is attached (%s): try `shotcaller report`.", cause_of(error))
        return None
    return store.artifacts(run.id).whereabouts(f"{schema.REPORT_FOLDER}/{PAGE}")


def _read_evidence(details: Details, record: SelectionRecord) -> Evidence:
    """What the store holds about a selection's runs, beyond their scores."""
    on_slices = record.slice_run_ids and not record.verdict.runs
    evidence = _of_slices(details, record) if on_slices else _of_runs(details, record)
    if not evidence.ours:
        return evidence
    tested = evidence.held_out.winner.run_id if evidence.held_out.winner else None
    earlier, later = looks_at_test(details, record.run_id, tested)
    if record.run_id:
        results = results_of_selection(details, record, tested)
    else:
        results = results_of(details, tested_runs(details.store, record.selector.filter))
    leaders = leaders_runs(record)
    evidence = replace(
        evidence,
        earlier_looks=earlier,
        later_looks=later,
        findings=logged_findings(details, leaders),
        results=with_untested(results, details.store, record),
        labels=label_counts(details, record.best or "", tested or next(iter(leaders), None)),
    )
    try:
        return replace(evidence, runner_up=_beside_runner_up(details, record))
    except ShotcallerError as error:
        absent = [*evidence.absent, f"The two leaders are not compared row by row: {error}."]
        return replace(evidence, absent=absent)


def _beside_runner_up(details: Details, record: SelectionRecord) -> Comparison | None:
    leaders = [one.name for one in record.candidates if one.mean is not None][:2]
    if len(leaders) < 2 or record.metric.startswith("test/"):
        return None
    sides = [side_in(details.store, record, name) for name in leaders]
    fresh = record.metric == schema.FRESH_DEV
    return with_bound(compare_sides(sides, "dev", fresh, _MOST_DRAWS_COMPARED), record)


def _of_runs(details: Details, record: SelectionRecord) -> Evidence:
    ranked = [standing.name for standing in record.candidates]
    by_name = {name: record.runs_of(name) for name in ranked[:_MOST_CANDIDATES]}
    ids = {name: dict(sorted(by_draw.items())) for name, by_draw in by_name.items() if by_draw}

    # The first run of each candidate tells its settings, and any run on a draw tells its seeds.
    on_draw = {draw: id for by_draw in reversed(ids.values()) for draw, id in by_draw.items()}
    wanted = [on_draw[draw] for draw in sorted(on_draw)[:_MOST_DRAWS]]
    wanted += [next(iter(by_draw.values())) for by_draw in ids.values()]
    found = details.runs(wanted)
    runs = {
        n: {d: found[id] for d, id in by_draw.items() if id in found} for n, by_draw in ids.items()
    }
    firsts = {name: next(iter(by_draw.values())) for name, by_draw in runs.items() if by_draw}
    ours = bool(found) and all(run.is_ours for run in found.values())
    draws = {
        draw: {key: run.params[key] for key in record.pair_by}
        for by_draw in runs.values()
        for draw, run in by_draw.items()
        if all(key in run.params for key in record.pair_by)
    }
    untuned = _untuned_twins(firsts) if ours else {}
    fresh = record.metric == schema.FRESH_DEV
    tasks = _dev_tasks(details, ids, untuned, fresh) if ours and ranked[0] in ids else None
    leading = list(record.runs_of(record.best).values())
    held_out = read_held_out(details, ranked[0], leading, record.test_run_id)

    absent = _lost_files(details)
    if gone := len(set(wanted) - found.keys()):
        absent.append(f"The store has lost {counted(gone, 'run')}, of which only scores are known.")
    if ours and tasks is None:
        absent.append("No scores of single Dev tasks are logged, so there is no heat map.")
    if len(on_draw) > _MOST_DRAWS:
        absent.append(f"Seeds are read for the first {_MOST_DRAWS} draws only.")
    return Evidence(
        ours=ours,
        run_ids=record.run_ids,
        pair_by=record.pair_by,
        draws=draws,
        settings={name: _settings(run, record.selector) for name, run in firsts.items()},
        untuned=untuned,
        curves=_curves(details, ids, record, ours),
        tasks=tasks,
        held_out=held_out,
        absent=absent,
    )


def _lost_files(details: Details) -> list[str]:
    return [
        f"The file {name} is missing or damaged in {counted(len(lost), 'run')}. Scores come from "
        "the metrics instead, which hold no baselines and no worst case by task."
        for name, lost in details.lost.items()
        if name.startswith("scores/")
    ]


def _of_slices(details: Details, record: SelectionRecord) -> Evidence:
    """Of a race on slices alone, after which only the winner may have had a whole run."""
    found = details.runs(record.slice_run_ids.values())
    runs = {name: found[id] for name, id in record.slice_run_ids.items() if id in found}
    winners = [record.best_run_id] if record.best_run_id else []
    return Evidence(
        ours=True,
        pair_by=record.pair_by,
        settings={name: _settings(run, record.selector) for name, run in runs.items()},
        untuned={name: name for name in runs},
        held_out=read_held_out(details, record.candidates[0].name, winners, record.test_run_id),
    )


def _settings(run: DetailedRun, selector: LoggedSelectorSettings) -> dict[str, str]:
    if not run.is_ours:
        return {key: run.params[key] for key in selector.group_by if key in run.params}
    # A named file stands for the long texts that it sets.
    name, named = wording_name(run.params)
    params = {key: value for key, value in run.params.items() if key not in named}
    settings = with_role(_DEFAULTS | without_automatic(params), *CANDIDATE_ROLES)
    on_one_line = {key: settings[key].replace("\n", "\\n") for key in WORDING_SETTINGS}
    return settings | on_one_line | {"wording": name or "null", "model.kind": run.learner}


def _untuned_twins(runs: Mapping[str, DetailedRun]) -> dict[str, str]:
    """The candidate that is each one's model and prompt without training. It is its own twin."""
    # An `eval` logs no epoch, and may be of a trained checkpoint.
    untuned = {
        n: run for n, run in runs.items() if run.is_untuned and schema.BEST_EPOCH in run.metrics
    }
    twins = {
        name: other
        for name, run in runs.items()
        for other, twin in reversed(untuned.items())
        if (run.start, run.prompt) == (twin.start, twin.prompt)
    }
    return twins | {name: name for name in untuned}


def _curves(details: Details, ids: RunIds, record: SelectionRecord, ours: bool) -> list[Curve]:
    metric = schema.DEV_MEAN if ours else record.metric
    best_of = max if record.selector.maximize else min
    places = [
        (name, draw, id)
        for name, by_draw in list(ids.items())[:_CURVES_OF]
        for draw, id in list(by_draw.items())[:_CURVES_EACH]
    ]
    runs, curves = details.runs(id for *_, id in places), []
    for name, draw, id in places:
        run = runs.get(id)
        # A learner without epochs logs at step 0, which in a curve means before training.
        if not run or (ours and not run.is_untuned and not run.chosen_epoch):
            continue
        if history := details.history(id, metric):
            chosen = run.chosen_epoch if ours else max(history)
            if not ours and record.selector.reduce == "best":
                chosen = best_of(history, key=history.__getitem__)
            thinned = list(history)[:: -(1 + len(history) // _MOST_STEPS)]
            steps = sorted({*thinned, chosen} & history.keys())
            curves.append(Curve(name, draw, {step: history[step] for step in steps}, chosen))
    return curves


def _dev_tasks(
    details: Details, ids: RunIds, untuned: Mapping[str, str], fresh: bool
) -> DevTasks | None:
    """On the episode that the ranking uses, unless only the metrics are left, which hold one."""
    leader = next(iter(ids))
    twin = untuned.get(leader)
    names = [name for rank, name in enumerate(ids) if rank < _TASKS_OF or name == twin]
    common = sorted(set.intersection(*(set(ids[name]) for name in names)))
    depth = max(_MOST_SCORE_FILES // len(names), 1)
    chosen = {name: [ids[name][draw] for draw in common or ids[name]][:depth] for name in names}
    found = details.runs(id for run_ids in chosen.values() for id in run_ids)
    if any(id not in found for run_ids in chosen.values() for id in run_ids):
        return None
    runs = {name: [found[id] for id in run_ids] for name, run_ids in chosen.items()}

    episode = "dev_fresh" if fresh else "dev"
    files = {n: [details.task_scores(run.id, episode) or {} for run in runs[n]] for n in names}
    # Without files, and for epoch 0, each task of each run takes a query.
    affordable = _MOST_HISTORIES // max(len(runs[leader][0].tasks("dev")), 1)
    if all(file for its_files in files.values() for file in its_files):
        depth = depth if twin or fresh else max(affordable, 1)
        scores = {name: _mean_of("score", files[name][:depth]) for name in names}
        majority = _mean_of("majority", files[leader][:depth])
        metrics = {task: schema.metric_name("dev/task", task) for task in scores[leader]}
    else:
        kept = [n for rank, n in enumerate(names) if rank < max(affordable, 2) or n == twin]
        depth, fresh, majority = max(affordable // len(kept), 1), False, {}
        scores = {n: _mean(_at_best_epoch(details, run) for run in runs[n][:depth]) for n in kept}
        metrics = {task: f"dev/task/{task}" for task in scores[leader]}
    if not all(scores.values()):
        return None
    shown = runs[leader][:depth]
    # Without an untuned candidate epoch 0 stands in, but that was not scored on the fresh episode.
    tuned = [run for run in shown if run.chosen_epoch and run.can_be_untuned and not fresh]
    before = scores[twin] if twin else _mean(_at(details, run, metrics, 0) for run in tuned)
    flattered = not fresh and any(run.chosen_epoch for run in found.values())
    return DevTasks(scores, before, twin, majority, flattered, len(shown) if common else 0)


def _at_best_epoch(details: Details, run: DetailedRun) -> ByTask:
    if not run.chosen_epoch:
        return run.tasks("dev")
    metrics = {task: f"dev/task/{task}" for task in run.tasks("dev")}
    return _at(details, run, metrics, run.chosen_epoch)


def _at(details: Details, run: DetailedRun, metrics: Mapping[str, str], epoch: int) -> ByTask:
    histories = {task: details.history(run.id, metric) for task, metric in metrics.items()}
    return {task: history[epoch] for task, history in histories.items() if epoch in history}


def _mean_of(field: str, files: Iterable[Mapping[str, Mapping[str, float]]]) -> dict[str, float]:
    return _mean({task: summary[field] for task, summary in file.items()} for file in files)


def _mean(runs: Iterable[Mapping[str, float | None]]) -> dict[str, float]:
    """Each task's, over the runs that have it: a suite may draw its Dev tasks."""
    scores: dict[str, list[float]] = {}
    for run in runs:
        for task, score in run.items():
            if score is not None:  # A user's metric may have no majority baseline.
                scores.setdefault(task, []).append(score)
    return {task: fmean(values) for task, values in scores.items()}
