"""Which of two sides' runs stand beside each other, and what their predictions show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from shotcaller.data.records import Split
from shotcaller.errors import ShotcallerError
from shotcaller.scoring.comparing import Comparison, SideBySide, compare_runs, over_pieces
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.rules import missed_corrections
from shotcaller.scoring.shared_rows import StoredTask, StoredTasks
from shotcaller.store import schema
from shotcaller.store.artifacts import gone
from shotcaller.store.command_lines import command_line
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW
from shotcaller.study.held_out import run_with_test_scores
from shotcaller.study.outdated import outdated_scores
from shotcaller.study.sides import Side

_PREDICTION = TypeAdapter(Prediction)

Draw = Sequence[LoggedRun]  # a run of each side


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
        return Comparison(names, [[_slice_runs(side)[-1].id] for side in sides], "slices", slices)

    caveats = []
    if most_draws and len(draws) > most_draws:
        caveats.append(f"This is on the first {most_draws} of the {len(draws)} draws they share.")
        draws = draws[:most_draws]
    runs = [run for draw in draws for run in draw]
    fresh = fresh and split == "dev" and all(run.kind == "train" for run in runs)
    episode = "dev_fresh" if fresh else split
    if episode == "dev" and any(run.has_checkpoint for run in runs):
        caveats.append("These rows also chose a checkpoint, which flatters training.")
    stored = []
    for draw in draws:
        read = [_read(side, run, episode) for side, run in zip(sides, draw, strict=True)]
        _require_same_rules(draw, read, split)
        stored.append([one.tasks for one in read])
    result = compare_runs(stored, [draw[0].params.get("split_seed", "") for draw in draws])
    for side, run in zip(sides, draws[0], strict=True):
        caveats += outdated_scores(Details(side.store), [run.id], None, split)
    result = replace(result, caveats=list(dict.fromkeys([*caveats, *result.caveats])))
    ids = [[run.id for run in of_side] for of_side in zip(*draws, strict=True)]
    return Comparison(names, ids, episode, result, slices)


def _dev_draws(sides: Sequence[Side]) -> list[Draw]:
    """Runs with the same seeds; failing that, on the same split; failing that, one of each."""
    of_sides = [_dev_runs(side) for side in sides]
    for keys in (OUR_DRAW, ("split_seed",), ()):
        # Of the runs on one draw, the latest counts.
        found = [{_seeds(run, keys): run for run in runs} for runs in of_sides]
        if shared := [draw for draw in found[0] if draw in found[-1]]:
            return [[by_draw[draw] for by_draw in found] for draw in shared]
    return []


def _seeds(run: LoggedRun, keys: Sequence[str]) -> tuple[str | None, ...]:
    return tuple(map(run.params.get, keys))


def _dev_runs(side: Side) -> list[LoggedRun]:
    """Its training runs or else its evaluations, as far as they follow the latest one's rules."""
    trained = [run for run in side.runs if run.kind == "train"]
    runs = trained or [run for run in side.runs if schema.DEV_MEAN in run.metrics]
    if not runs and not _slice_runs(side):
        raise ShotcallerError(
            f"{side.name} was scored on Test alone: add split=test, or score it on Dev with "
            "`shotcaller eval eval.split=dev`"
        )
    rules = [run.tags.get(schema.DEV_RULES) for run in runs]
    return [run for run, followed in zip(runs, rules, strict=True) if followed == rules[-1]]


def _tested(side: Side) -> LoggedRun:
    """The run with a side's Test scores. As in the report, Dev scores alone choose it."""
    details = Details(side.store)
    trained = [run for run in side.runs if run.kind == "train"]
    trained.sort(key=lambda run: -run.metrics.get(schema.FRESH_DEV, 0))
    for run in details.runs(run.id for run in trained).values():
        if holder := run_with_test_scores(details, run, None):
            return side.store.run(holder)
    if evaluated := [run for run in side.runs if run.measurement]:
        return evaluated[-1]
    remedy = "score it with `shotcaller eval`"
    if trained:
        command = command_line("eval", [f"model.run={trained[0].id}"], side.store.settings)
        remedy = f"run `{command}`"
    raise ShotcallerError(f"{side.name} has no Test scores: leave out split=test, or {remedy}")


def _slice_runs(side: Side) -> list[LoggedRun]:
    return [run for run in side.runs if run.kind == schema.SLICES]


def _on_slices(sides: Sequence[Side]) -> SideBySide | None:
    """On the slices of the latest kind that all the sides have."""
    found = [{run.tags[schema.SLICING]: run for run in _slice_runs(side)} for side in sides]
    if not (kinds := [kind for kind in found[0] if kind in found[-1]]):
        return None
    scores = [
        Details(side.store).history(by_kind[kinds[-1]].id, schema.SLICE_SCORE)
        for side, by_kind in zip(sides, found, strict=True)
    ]
    shared = {n: [its[n] for its in scores] for n in scores[0] if n in scores[-1]}
    return SideBySide(over_pieces(shared, {}, "slices"), len(shared)) if shared else None


@dataclass(frozen=True)
class _Read:
    tasks: StoredTasks
    summaries: dict[str, dict[str, object]]


def _read(side: Side, run: LoggedRun, episode: str) -> _Read:
    name, summaries = (
        f"predictions/{episode}.jsonl",
        Details(side.store).task_scores(run.id, episode),
    )
    if summaries is None:
        raise gone(run.id, f"scores/{episode}.json", "is missing or damaged")
    episodes: dict[str, dict[int, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
    with side.store.artifact(run.id, name) as path:
        lines = path.read_bytes().splitlines()
    try:
        for one in map(_PREDICTION.validate_json, lines):
            episodes[one.task][one.demo_seed].append(one)
    except ValueError as error:
        raise gone(run.id, name, "is damaged") from error
    tasks = {}
    for task, summary in summaries.items():
        if sum(map(len, episodes[task].values())) != summary["rows"]:
            raise gone(run.id, name, "is damaged")
        pattern = summary.get("answer_pattern")
        tasks[task] = StoredTask(summary["metric"], pattern, summary["score"], episodes[task])
    return _Read(tasks, summaries)


def _require_same_rules(runs: Draw, read: Sequence[_Read], split: Split) -> None:
    """A run's tag has the corrections of all its tasks, so other tasks may explain a difference."""
    tag = schema.TEST_RULES if split == "test" else schema.DEV_RULES
    first, last = runs[0].tags.get(tag, ""), runs[-1].tags.get(tag, "")
    if first != last and any(_scored_differently(read[0], first, read[-1], last)):
        raise ShotcallerError(
            f"runs {runs[0].id[:8]} and {runs[-1].id[:8]} were scored by different versions of the "
            f"rules ({first or 'the first'} and {last or 'the first'}): run the command that made "
            "the older one again, which scores it anew and trains nothing"
        )


def _scored_differently(one: _Read, followed: str, other: _Read, others: str) -> Iterator[bool]:
    yield one.tasks.keys() == other.tasks.keys() and all(
        task.metric == other.tasks[name].metric for name, task in one.tasks.items()
    )
    for name in one.tasks.keys() & other.tasks.keys():
        if one.tasks[name].metric == other.tasks[name].metric:
            missed = missed_corrections(one.summaries[name], followed)
            yield missed != missed_corrections(other.summaries[name], others)
