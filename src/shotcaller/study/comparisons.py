"""From what a user names to the runs that stand beside each other, and their comparison."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from shotcaller.data.records import Split
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.report.names import has_words, short_names
from shotcaller.report.tables import is_in_points
from shotcaller.report.verdict import describe_bound
from shotcaller.scoring.comparing import Comparison, Means, compare_runs, over_pieces
from shotcaller.scoring.intervals import Estimate
from shotcaller.scoring.shared_rows import StoredTasks
from shotcaller.selection.records import Outcome, Verdict
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.ids import find_run
from shotcaller.store.partial import read_slices
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.held_out import eval_command, run_with_test_scores, shots_drawn
from shotcaller.study.outdated import outdated_scores
from shotcaller.study.record import SelectionRecord, names_in
from shotcaller.study.saved import latest_selection, load_selection, mark_if_stale
from shotcaller.study.stored_rows import read_predictions
from shotcaller.wording import counted, listing

_RANK = re.compile(r"#?([0-9]{1,3})")
_ID = re.compile(r"[0-9a-f]{4,32}")
_SCORED_KINDS = ("train", "eval", schema.SLICES)

RunOfEach = Sequence[LoggedRun]  # on one draw, in the order of the sides


@dataclass(frozen=True)
class Side:
    """One run, or the runs of one candidate, oldest first. Some may be runs that hold slices."""

    name: str
    store: Store
    runs: Sequence[LoggedRun]
    # By run, the slices that a selection used. The run may hold more, which were scored ahead.
    slices_used: Mapping[str, Collection[int]] = field(default_factory=dict)

    @cached_property
    def details(self) -> Details:
        return Details(self.store)

    def of_kind(self, kind: str) -> list[LoggedRun]:
        """Its runs of `train`, of `eval` or of slices."""
        return [run for run in self.runs if run.kind == kind]

    def slices(self, run: LoggedRun) -> dict[int, Outcome]:
        """By number, those that count of the scored slices in one of its runs."""
        scored = {o.draw: o for o in read_slices(self.store, run, self.name) if not o.failure}
        used = self.slices_used.get(run.id, scored)
        return {number: outcome for number, outcome in scored.items() if number in used}


class SideFinder:
    """Finds runs by their ids, and an experiment's candidates by their names or ranks."""

    def __init__(self, tracking: TrackingSettings) -> None:
        self._tracking = tracking

    def named(self, typed: str) -> Side:
        """A selection's id stands for its winner."""
        if rank := _RANK.fullmatch(typed):
            return self._ranked(int(rank[1]))
        if not _ID.fullmatch(typed):
            return self._called(typed)
        store, run = find_run(self._tracking, typed)
        if run.kind == "selection":
            record = load_selection(store, run)
            return _with_later_runs(store, record, record.candidates[0].name)
        if not _is_scored(run):
            raise ShotcallerError(
                f"run {run.id} has no predictions: name a finished run of `shotcaller train` or "
                "`shotcaller eval`, as `shotcaller runs` lists them"
            )
        return Side(run.tags[schema.CANDIDATE], store, [run])

    def selection_of(self, sides: Sequence[Side]) -> SelectionRecord | None:
        """The latest selection, if it still stands and the sides hold all that it used of them."""
        store = sides[0].store
        logged, _ = latest_selection(store)
        with suppress(GoneError):
            if logged and (record := load_selection(store, logged)):
                used = {id for side in sides for id in record.runs_of(side.name).values()}
                used |= {id for side in sides if (id := record.slice_run_ids.get(side.name))}
                is_whole = used <= {run.id for side in sides for run in side.runs}
                if is_whole and not mark_if_stale(store, logged, record).out_of_date:
                    return record
        return None

    @cached_property
    def _store(self) -> Store:
        return Store(self._tracking, create=False)

    @cached_property
    def _selection(self) -> SelectionRecord | None:
        logged, _ = latest_selection(self._store)
        return load_selection(self._store, logged) if logged else None

    def _ranked(self, rank: int) -> Side:
        if (record := self._selection) is None:
            raise ShotcallerError(
                f"experiment {self._store.experiment} has no finished selection to take ranks "
                "from: name runs or candidates, as in 'runs=[RUN_ID,OTHER_RUN_ID]'"
            )
        if not 1 <= rank <= len(record.candidates):
            raise ShotcallerError(
                f"the latest selection has {counted(len(record.candidates), 'candidate')}, and no "
                f"rank {rank}: give a rank from its table, or at least 4 characters of an id"
            )
        return _with_later_runs(self._store, record, record.candidates[rank - 1].name)

    def _called(self, typed: str) -> Side:
        runs = list(filter(_is_scored, self._store.runs()))
        evaluations_first = sorted(runs, key=lambda run: run.kind != "eval")
        by_name = {run.tags[schema.CANDIDATE]: run for run in evaluations_first}
        fitting = [typed] if typed in by_name else [n for n in by_name if has_words(n, typed)]
        if len(fitting) != 1 and (record := self._selection):
            for name, short in names_in(record).of.items():
                if typed == short:
                    return _with_later_runs(self._store, record, name)
        # A name leaves defaults out, so words that are not typed are taken to be absent.
        plainest = [name for name in fitting if all(has_words(other, name) for other in fitting)]
        if len(plainest) != 1:
            choices = short_names(fitting or by_name).of.values()
            raise ShotcallerError(
                f"{typed} fits {'several candidates' if fitting else 'no candidate'} in experiment "
                f"{self._store.experiment}: give a run's id"
                + (f", or tell them apart as {listing(choices, 12)}" if choices else "")
            )
        latest = by_name[plainest[0]]
        return Side(plainest[0], self._store, [r for r in runs if _same_recipe(r, latest)])


def side_in(store: Store, record: SelectionRecord, name: str) -> Side:
    """A candidate of a selection, with the runs and the slices that the verdict rests on."""
    ids = [run_id for (candidate, _), run_id in record.run_ids.items() if candidate == name]
    numbers = {o.draw for o in record.verdict.outcomes if o.is_slice and o.candidate == name}
    slices = {record.slice_run_ids[name]: numbers} if name in record.slice_run_ids else {}
    ids += list(slices)
    ids += [record.best_run_id] if name == record.best and record.best_run_id else []
    runs = [run for run in Details(store).runs(ids).values() if _is_scored(run)]
    if not runs:
        raise ShotcallerError(
            f"the selection has no finished run of {name} with predictions, which only "
            "`shotcaller train` and `shotcaller eval` store: name other runs or candidates"
        )
    return Side(name, store, sorted(runs, key=lambda run: run.started), slices)


def _with_later_runs(store: Store, record: SelectionRecord, name: str) -> Side:
    """A candidate of a selection, with all of its runs in the experiment."""
    side = side_in(store, record, name)
    runs = [run for run in store.runs() if _is_scored(run) and _same_recipe(run, side.runs[-1])]
    return replace(side, runs=runs or side.runs)


def _is_scored(run: LoggedRun) -> bool:
    named = schema.CANDIDATE in run.tags
    return run.is_ours and run.is_complete and named and run.kind in _SCORED_KINDS


def _same_recipe(run: LoggedRun, latest: LoggedRun) -> bool:
    """A name outlives a change of the data or the weights. Old runs have only a fingerprint."""
    hashes = (schema.RECIPE, schema.FINGERPRINT)
    if any(key in run.tags and run.tags[key] == latest.tags.get(key) for key in hashes):
        return True
    # An `eval` may be on other tasks than the candidate's training runs.
    is_its_eval = run.kind == "eval" and latest.kind != "eval"
    alike = (schema.CANDIDATE, schema.WEIGHTS)
    return is_its_eval and all(run.tags.get(key) == latest.tags.get(key) for key in alike)


def compare_sides(
    sides: Sequence[Side], split: Split, fresh: bool = True, most_draws: int | None = None
) -> Comparison:
    """One side, or two on the rows that they share.

    On Dev, training runs are read on their `fresh` episode, unless one side has only an `eval`.
    """
    names, slices = [side.name for side in sides], _on_slices(sides) if split == "dev" else None
    draws = [list(map(_tested, sides))] if split == "test" else _dev_draws(sides)
    if not draws:
        if slices is None:
            raise ShotcallerError(
                "these have neither whole runs nor slices in common, and slices keep no "
                "predictions: give each a whole run, with `shotcaller train` and its settings"
            )
        ids = [[side.of_kind(schema.SLICES)[-1].id] for side in sides]
        return Comparison(slices, names=names, run_ids=ids, episode="slices")

    caveats = []
    if most_draws and len(draws) > most_draws:
        caveats.append(f"This is on the first {most_draws} of the {len(draws)} draws they share.")
        draws = draws[:most_draws]
    runs = [run for draw in draws for run in draw]
    fresh = fresh and split == "dev" and all(run.kind == "train" for run in runs)
    episode = "dev_fresh" if fresh else split
    if episode == "dev" and any(run.metrics.get(schema.BEST_EPOCH, 0) > 0 for run in runs):
        caveats.append("These rows also chose a checkpoint, which flatters training.")
    if split == "test" and len(set(map(shots_drawn, runs))) > 1:
        caveats.append(
            "The two differ in suite.shots or in the split_seed that draws those rows, so they "
            "had different rows to learn from, which is part of the difference."
        )
    stored = [_read_draw(sides, draw, episode) for draw in draws]
    found = compare_runs(stored, [draw[0].params.get("split_seed", "") for draw in draws])
    for side, run in zip(sides, draws[0], strict=True):
        caveats += outdated_scores(side.details, [run.id], None, split)
    return replace(
        found,
        caveats=list(dict.fromkeys([*caveats, *found.caveats])),
        names=names,
        run_ids=[[run.id for run in of_side] for of_side in zip(*draws, strict=True)],
        episode=episode,
        on_slices=slices,
    )


def with_bound(comparison: Comparison, record: SelectionRecord) -> Comparison:
    """Adds what the verdict says of its leader and a rival. A race's interval replaces others."""
    verdict, names = record.verdict, list(comparison.names)
    rivals = [s for s in verdict.candidates[1:] if {s.name, verdict.best} == set(names)]
    if not rivals or verdict.gap_bound is None or comparison.episode == "test":
        return comparison
    bound = describe_bound(verdict, record.selector, is_in_points(record.metric), name_leader=True)
    comparison = replace(comparison, bound=names_in(record).shorten(bound))
    gap, selector = rivals[0].gap, record.selector
    is_same_scale = record.metric == schema.FRESH_DEV and not selector.logit
    if not (gap and is_same_scale and selector.policy.claims_by == "bounds"):
        return comparison
    estimate = Estimate(gap.value, gap.low, gap.high)
    estimate = -estimate if names[0] == verdict.best else estimate
    overall, slices, tasks = comparison.overall, comparison.on_slices, comparison.tasks
    if all(0 <= score <= 1 for score in overall.scores):
        estimate = estimate.clipped(-1.0)
    if verdict.failure_score is not None and not slices:
        overall = _with_failures(overall, names, verdict)
    if slices:  # two that have slices met on those alone
        slices, estimate = replace(slices, estimate=estimate), Estimate(overall.estimate.value)
    overall = replace(overall, estimate=estimate)
    if len(tasks) == 1:
        tasks = [replace(tasks[0], means=overall)]
    return replace(
        comparison, overall=overall, on_slices=slices, tasks=tasks, has_races_interval=True
    )


def _with_failures(means: Means, names: Sequence[str], verdict: Verdict) -> Means:
    """The race's difference counts failed runs, which have no predictions, so the means must."""
    scores: dict[int, dict[str, float]] = defaultdict(dict)
    for one in verdict.outcomes:
        is_of_kind = one.is_slice if means.over == "slices" else one.is_run
        if is_of_kind and (score := one.counted(verdict.failure_score)) is not None:
            scores[one.draw][one.candidate] = score
    shared = [its for its in scores.values() if its.keys() >= set(names)]
    counted_in = tuple(fmean(its[name] for its in shared) for name in names)
    return replace(means, scores=counted_in, pieces=len(shared))


def _dev_draws(sides: Sequence[Side]) -> list[RunOfEach]:
    """Runs with the same seeds; failing that, on the same split; failing that, one of each."""
    of_sides = [_dev_runs(side) for side in sides]
    for keys in (OUR_DRAW, ("split_seed",), ()):
        # Of the runs on one draw, the latest counts.
        found = [{tuple(map(run.params.get, keys)): run for run in runs} for runs in of_sides]
        if shared := [draw for draw in found[0] if draw in found[-1]]:
            return [[by_draw[draw] for by_draw in found] for draw in shared]
    return []


def _dev_runs(side: Side) -> list[LoggedRun]:
    """Its training runs or else its evaluations, as far as they follow the latest one's rules."""
    runs = side.of_kind("train") or [run for run in side.runs if schema.DEV_MEAN in run.metrics]
    if not runs and not side.of_kind(schema.SLICES):
        raise ShotcallerError(
            f"{side.name} was scored on Test alone: add split=test, or score it on Dev with "
            "`shotcaller eval eval.split=dev`"
        )
    rules = [run.tags.get(schema.DEV_RULES) for run in runs]
    return [run for run, followed in zip(runs, rules, strict=True) if followed == rules[-1]]


def _tested(side: Side) -> LoggedRun:
    """The run with a side's Test scores. As in the report, Dev scores alone choose it."""
    trained = sorted(
        side.of_kind("train"), key=lambda r: (-r.metrics.get(schema.FRESH_DEV, 0), not r.is_refit)
    )
    for run in side.details.runs(run.id for run in trained).values():
        if holder := run_with_test_scores(side.details, run, None):
            return side.store.run(holder)
    if evaluated := [run for run in side.runs if run.measurement]:
        return evaluated[-1]
    remedy = "score it with `shotcaller eval`"
    if trained:
        remedy = f"run `{eval_command(trained[0].id, side.store.settings)}`"
    raise ShotcallerError(f"{side.name} has no Test scores: leave out split=test, or {remedy}")


def _on_slices(sides: Sequence[Side]) -> Means | None:
    """On the slices of the latest kind that all the sides have."""
    found = [{r.tags[schema.SLICING]: r for r in side.of_kind(schema.SLICES)} for side in sides]
    if not (kinds := [kind for kind in found[0] if kind in found[-1]]):
        return None
    slices = [side.slices(its[kinds[-1]]) for side, its in zip(sides, found, strict=True)]
    shared = {n: [its[n].score or 0.0 for its in slices] for n in slices[0] if n in slices[-1]}
    rows = [{number: outcome.rows for number, outcome in its.items()} for its in slices]
    return over_pieces(shared, rows, {}, "slices") if shared else None


def _read_draw(sides: Sequence[Side], runs: RunOfEach, episode: str) -> list[StoredTasks]:
    """Each run's predictions. Refuses runs that were scored by different rules."""
    tag = schema.TEST_RULES if episode == "test" else schema.DEV_RULES
    rules = [run.tags.get(tag, "") for run in runs]
    read = [read_predictions(s.details, run, episode) for s, run in zip(sides, runs, strict=True)]
    if rules[0] != rules[-1] and _scored_differently(read[0], read[-1]):
        raise ShotcallerError(
            f"runs {runs[0].id[:8]} and {runs[-1].id[:8]} were scored by different versions of the "
            f"rules ({rules[0] or 'the first'} and {rules[-1] or 'the first'}): run the command "
            "that made the older one again, which scores it anew and trains nothing"
        )
    return read


def _scored_differently(one: StoredTasks, other: StoredTasks) -> bool:
    """A run's tag has the corrections of all its tasks, so other tasks may explain a difference."""
    alike = [name for name in one if name in other and one[name].metric == other[name].metric]
    return len(alike) == len(one) == len(other) or any(
        one[name].missed_corrections != other[name].missed_corrections for name in alike
    )
