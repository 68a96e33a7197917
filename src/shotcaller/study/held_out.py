"""Finding the winner's Test scores, and the untuned model's on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from shotcaller.data import catalogue
from shotcaller.report.page.study import HeldOut, HeldOutScores
from shotcaller.scoring.records import resampled_from
from shotcaller.store import schema
from shotcaller.store.details import DetailedRun, Details
from shotcaller.store.location import command_line
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.wording import counted, listing

_TESTED = f"metrics.`{schema.TEST_MEAN}` >= 0"
_EVALUATED = f"tags.`{schema.KIND}` = 'eval' and {_TESTED}"
_WITHOUT_EPOCHS = f"metrics.`{schema.BEST_EPOCH}` = 0 and {_TESTED}"
_MOST_OPENED = 10
_SAME_PARAMS = ("eval.max_rows", "eval.max_new_tokens", "eval.demo_seeds")
# The baselines depend on the gold answers, so they tell apart tasks that only share a name.
_SAME_FIELDS = ("metric", "rows", "chance", "majority")


@dataclass(frozen=True)
class _Tested:
    """A run, with the summary of each of its Test tasks."""

    run: DetailedRun
    tasks: Mapping[str, Mapping[str, Any]]  # only a "score" each, if the file is lost

    @property
    def size(self) -> tuple[int, int]:
        """Its tasks and its predictions, of which a row has one for each episode."""
        return len(self.tasks), sum(task.get("rows", 0) for task in self.tasks.values())

    @property
    def episodes(self) -> int:
        """Of a task: one for each set of demonstrations. 0 if that is not known."""
        return max(len(task.get("by_demo_seed", ())) for task in self.tasks.values())

    @property
    def has_demonstrations(self) -> bool:
        return any(task.get("mean_k") != 0 for task in self.tasks.values())

    @property
    def rules(self) -> dict[str, str]:
        """The corrections to the rules of scoring and tokenizing that it was scored under."""
        names = (schema.TEST_RULES, f"{schema.INFLUENCE}the tokenizer rule")
        return {key: value for key, value in self.run.tags.items() if key.startswith(names)}

    @property
    def scope(self) -> str:
        parts = [f"suite {self.run.params.get('suite.name')}"]
        if self.episodes:
            parts.append(counted(self.size[1] // self.episodes, "row"))
        if (most := self.run.params.get("eval.max_rows", "null")) != "null":
            parts.append(f"at most {most} rows a task")
        if shots := shots_drawn(self.run):
            parts.append(f"after learning from at most {counted(int(shots[0]), 'row')} a label")
        if self.episodes and self.has_demonstrations:
            parts.append(f"under {counted(self.episodes, 'set')} of demonstrations")
        return ", ".join(parts)

    def scores(self, name: str, tasks: Sequence[str]) -> HeldOutScores:
        def column(field: str) -> dict[str, float]:
            return {t: value for t in tasks if (value := self.tasks[t].get(field)) is not None}

        worst = column("worst") if self.episodes > 1 else {}
        resampled = {task: found for task in tasks if (found := resampled_from(self.tasks[task]))}
        return HeldOutScores(
            name, self.run.id, column("score"), worst, column("majority"), resampled
        )

    def extends(self, other: Self) -> bool:
        """Whether it has all of the other's tasks, with no fewer rows."""
        return all(
            name in self.tasks and self.tasks[name].get("rows", 0) >= task.get("rows", 0)
            for name, task in other.tasks.items()
        )

    def covers(self, other: Self) -> bool:
        """Whether it was scored on all of the other's tasks, rows and demonstrations."""
        if self.rules != other.rules or not other.tasks.keys() <= self.tasks.keys():
            return False
        if not all("rows" in task for tested in (self, other) for task in tested.tasks.values()):
            return _agree(self.run, other.run, *_SAME_PARAMS, "suite.name")
        same = all(_episode(self.tasks[name]) == _episode(t) for name, t in other.tasks.items())
        return same and _agree(self.run, other.run, "eval.max_new_tokens")


def read_held_out(
    details: Details, name: str, run_ids: Sequence[str], test_run_id: str | None
) -> HeldOut:
    """Takes the winner's runs, from the best on Dev to the worst. No Test score has a say.

    `test_run_id` is the run in which the selection had the first of them scored, if it did.
    """
    if not run_ids or (best := details.run(run_ids[0])) is None:
        return HeldOut()
    if not best.is_ours:
        return HeldOut(notes=["Test scores are read only from Shotcaller's own runs."])
    fingerprint = best.tags.get(schema.FINGERPRINT, "")
    same = f" and tags.`{schema.FINGERPRINT}` = '{fingerprint}'" if fingerprint.isalnum() else ""
    tested = {run.id: run for run in details.latest(_TESTED + same) if run.id in run_ids}
    if own := _own_scores(details, best, test_run_id):
        tested[best.id] = own
    for run_id in run_ids:
        if found := _standing_for(details, best, run_id, tested.get(run_id)):
            break
    else:
        command = eval_command(best.id, details.store.settings)
        return HeldOut(notes=[f"To score its best run: {command}"])

    plain = _opened(details, _untuned_runs(details, best)) if best.has_checkpoint else []
    pairs = [(one, next((other for other in plain if other.covers(one)), None)) for one in found]
    winner, untuned = max(pairs, key=lambda pair: (pair[0].size, pair[1] is not None))
    tasks, warnings = list(winner.tasks), []
    if run_id != best.id:
        warnings.append(
            "The run that is best on Dev has no Test scores, so these are from the next that has."
        )
    if missing := winner.run.tags.get(schema.MISSING_TASKS):
        warnings.append(f"The suite was scored without {listing(missing.split(','))}.")
    warnings += winner.run.tags.get(f"{schema.FINDINGS}test", "").splitlines()
    if untuned and untuned.run.prompt != best.prompt:
        warnings.append("On Test the untuned model had another prompt, which is part of the gap.")
    # Without training, every run has the same Test score.
    repeats = [run for run in tested.values() if run.has_checkpoint and _same_test(run, winner.run)]
    return HeldOut(
        winner.scores(name, tasks),
        untuned.scores(untuned.run.tags.get(schema.CANDIDATE, "untuned"), tasks)
        if untuned
        else None,
        _published_settings(winner),
        [run.metrics[schema.TEST_MEAN] for run in repeats],
        winner.scope,
        [_why_no_untuned(best, winner)] if best.can_be_untuned and not untuned else [],
        warnings,
    )


def run_with_test_scores(details: Details, run: DetailedRun, test_run_id: str | None) -> str | None:
    """The run whose Test scores a report would show for this one: itself, or an `eval` of it."""
    own = _own_scores(details, run, test_run_id)
    if found := _standing_for(details, run, run.id, own):
        return max(found, key=lambda tested: tested.size).run.id
    return own.id if own else None


def eval_command(run_id: str, tracking: TrackingSettings) -> str:
    """Scores a run on its Test tasks, where the report and the model card will find that."""
    return command_line("eval", [f"model.run={run_id}"], tracking)


def shots_drawn(run: LoggedRun) -> tuple[str, str | None] | None:
    """Its suite.shots, with the split_seed that drew those rows. None if it has no such cap.

    Two runs' Test scores are on equal terms only if this is the same.
    """
    shots = run.params.get("suite.shots", "null")
    return None if shots == "null" else (shots, run.params.get("split_seed"))


def _own_scores(details: Details, run: DetailedRun, test_run_id: str | None) -> DetailedRun | None:
    """The run that a selection names for this one's Test scores, or else this one if tested."""
    holder = details.run(test_run_id) if test_run_id else run
    return holder if holder and holder.measurement else None


def _standing_for(
    details: Details, best: DetailedRun, run_id: str, own: DetailedRun | None
) -> list[_Tested]:
    """The Test scores of a run of `best`'s candidate: its `own`, and those that add to them."""
    others = [run for run in details.latest(_EVALUATED) if run.params.get("model.run") == run_id]
    others += _untuned_runs(details, best) if best.is_untuned else []
    # Another prompt makes another candidate, and a task that did the choosing is no Test.
    others = [
        run
        for run in others
        if run.prompt == best.prompt
        and not run.tasks("test").keys() & best.tasks("dev").keys()
        and shots_drawn(run) == shots_drawn(details.run(run_id) or best)
    ]
    direct = _opened(details, [own] if own else [])
    found = direct + [one for one in _opened(details, others) if all(map(one.extends, direct))]
    # Scores that were measured again after a correction replace the older ones.
    latest = max(found, key=lambda tested: (tested.size, tested.run.started), default=None)
    return [tested for tested in found if latest and tested.rules == latest.rules]


def _untuned_runs(details: Details, best: DetailedRun) -> list[DetailedRun]:
    """The tested runs of its learner's start weights as they were, those with its prompt first."""
    runs = [
        run
        for run in details.latest(_EVALUATED) + details.latest(_WITHOUT_EPOCHS)
        if run.is_untuned and run.learner == best.learner
        if run.start == best.start or run.start_hashes & best.start_hashes
    ]
    return sorted(runs, key=lambda run: run.prompt != best.prompt)


def _why_no_untuned(best: DetailedRun, winner: _Tested) -> str:
    if best.is_untuned:
        return "It was scored without training, so no untuned model stands beside it."
    same = "tasks, rows and demonstrations" if winner.has_demonstrations else "tasks and rows"
    shots = shots_drawn(winner.run)
    seed = f", and split_seed={shots[1]}" if shots else ""
    return (
        f"The untuned model has no Test scores on the same {same}. To add them, run shotcaller "
        f"eval on the plain model in this experiment, with the same suite and eval settings{seed}."
    )


def _opened(details: Details, runs: Sequence[DetailedRun]) -> list[_Tested]:
    opened = []
    for run in list({run.id: run for run in runs}.values())[:_MOST_OPENED]:
        from_metrics = {task: {"score": score} for task, score in run.tasks("test").items()}
        if tasks := details.task_scores(run.id, "test") or from_metrics:
            opened.append(_Tested(run, tasks))
    return opened


def _episode(task: Mapping[str, Any]) -> tuple[Any, ...]:
    return *map(task.get, _SAME_FIELDS), sorted(task.get("by_demo_seed", ()))


def _agree(run: DetailedRun, other: DetailedRun, *params: str) -> bool:
    """Whether both have these params alike, and had the same rows to learn from."""
    same = all(run.params.get(key) == other.params.get(key) for key in params)
    return same and shots_drawn(run) == shots_drawn(other)


def _same_test(run: DetailedRun, other: DetailedRun) -> bool:
    return (
        _agree(run, other, *_SAME_PARAMS)
        and run.tags.get(schema.TEST_RULES) == other.tags.get(schema.TEST_RULES)
        and run.is_refit == other.is_refit
        and run.tasks("test").keys() == other.tasks("test").keys()
    )


def _published_settings(tested: _Tested) -> dict[str, list[str]]:
    """Those that the run logged a mean for, with their tasks."""
    groups = {
        name: [task for task in tested.tasks if task in setting.test]
        for name, setting in catalogue.SETTINGS.items()
        if f"test/setting/{name}" in tested.run.metrics
    }
    return {name: tasks for name, tasks in groups.items() if tasks}
