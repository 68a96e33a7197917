"""From what a user names to the runs that stand beside each other, and their comparison."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import TypeAdapter

from shotcaller.data.records import Split
from shotcaller.errors import ShotcallerError
from shotcaller.report.names import has_words, short_names
from shotcaller.scoring.comparing import Comparison, Means, compare_runs, over_pieces
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.rules import missed_corrections
from shotcaller.scoring.shared_rows import StoredTask, StoredTasks
from shotcaller.store import schema
from shotcaller.store.artifacts import gone
from shotcaller.store.details import Details
from shotcaller.store.ids import find_run
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.held_out import eval_command, run_with_test_scores, shots_drawn
from shotcaller.study.outdated import outdated_scores
from shotcaller.study.record import SelectionRecord, names_in
from shotcaller.study.saved import latest_selection, load_selection
from shotcaller.wording import counted, listing

_RANK = re.compile(r"#?([0-9]{1,3})")
_ID = re.compile(r"[0-9a-f]{4,32}")
_SCORED_KINDS = ("train", "eval", schema.SLICES)
_PREDICTION = TypeAdapter(Prediction)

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

    def slice_scores(self, run: LoggedRun) -> dict[int, float]:
        """By number, those that count of the slices in one of its runs."""
        scores = self.details.history(run.id, schema.SLICE_SCORE)
        used = self.slices_used.get(run.id, scores)
        return {number: score for number, score in scores.items() if number in used}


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
    trained = sorted(side.of_kind("train"), key=lambda run: -run.metrics.get(schema.FRESH_DEV, 0))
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
    scores = [
        side.slice_scores(by_kind[kinds[-1]]) for side, by_kind in zip(sides, found, strict=True)
    ]
    shared = {n: [its[n] for its in scores] for n in scores[0] if n in scores[-1]}
    return over_pieces(shared, {}, "slices") if shared else None


def _read_draw(sides: Sequence[Side], runs: RunOfEach, episode: str) -> list[StoredTasks]:
    """Each run's predictions. Refuses runs that were scored by different rules."""
    tag = schema.TEST_RULES if episode == "test" else schema.DEV_RULES
    rules = [run.tags.get(tag, "") for run in runs]
    read = [_read(*of_side, episode) for of_side in zip(sides, runs, rules, strict=True)]
    if rules[0] != rules[-1] and _scored_differently(read[0], read[-1]):
        raise ShotcallerError(
            f"runs {runs[0].id[:8]} and {runs[-1].id[:8]} were scored by different versions of the "
            f"rules ({rules[0] or 'the first'} and {rules[-1] or 'the first'}): run the command "
            "that made the older one again, which scores it anew and trains nothing"
        )
    return read


def _read(side: Side, run: LoggedRun, rules: str, episode: str) -> StoredTasks:
    if (summaries := side.details.task_scores(run.id, episode)) is None:
        raise gone(run.id, f"scores/{episode}.json", "is missing or damaged")
    name = f"predictions/{episode}.jsonl"
    with side.store.artifact(run.id, name) as path:
        lines = path.read_bytes().splitlines()
    episodes: dict[str, dict[int, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
    try:
        for one in map(_PREDICTION.validate_json, lines):
            episodes[one.task][one.demo_seed].append(one)
    except ValueError as error:
        raise gone(run.id, name, "is damaged") from error
    tasks = {}
    for task, summary in summaries.items():
        if sum(map(len, episodes[task].values())) != summary["rows"]:
            raise gone(run.id, name, "is damaged")
        scored = summary["metric"], summary.get("answer_pattern"), summary["score"]
        tasks[task] = StoredTask(*scored, episodes[task], missed_corrections(summary, rules))
    return tasks


def _scored_differently(one: StoredTasks, other: StoredTasks) -> bool:
    """A run's tag has the corrections of all its tasks, so other tasks may explain a difference."""
    alike = [name for name in one if name in other and one[name].metric == other[name].metric]
    return len(alike) == len(one) == len(other) or any(
        one[name].missed_corrections != other[name].missed_corrections for name in alike
    )
