"""Which of two sides' runs stand beside each other, and what their predictions show."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from shotcaller.data.records import Split
from shotcaller.errors import ShotcallerError
from shotcaller.scoring.comparing import Comparison, Means, compare_runs, over_pieces
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.rules import missed_corrections
from shotcaller.scoring.shared_rows import StoredTask, StoredTasks
from shotcaller.store import schema
from shotcaller.store.artifacts import gone
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW
from shotcaller.study.held_out import eval_command, run_with_test_scores, shots_drawn
from shotcaller.study.outdated import outdated_scores
from shotcaller.study.sides import Side

_PREDICTION = TypeAdapter(Prediction)

RunOfEach = Sequence[LoggedRun]  # on one draw, in the order of the sides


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
        side.details.history(by_kind[kinds[-1]].id, schema.SLICE_SCORE)
        for side, by_kind in zip(sides, found, strict=True)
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
