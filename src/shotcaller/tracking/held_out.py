"""Finding the winner's Test scores, and the untuned model's on the same rows."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shotcaller.reporting.report.study import HeldOut, HeldOutScores
from shotcaller.tasks import catalogue
from shotcaller.tracking import schema
from shotcaller.tracking.details import DetailedRun, Details
from shotcaller.tracking.settings import TrackingSettings

_TESTED = f"metrics.`{schema.TEST_MEAN}` >= 0"
_EVALUATED = f"tags.`{schema.KIND}` = 'eval' and {_TESTED}"
_MOST_OPENED = 10
_SAME_PARAMS = ("eval.max_rows", "eval.max_new_tokens")
# The baselines depend on the gold answers, so they tell apart tasks that only share a name.
_SAME_FIELDS = ("metric", "rows", "chance", "majority")


@dataclass(frozen=True)
class _Tested:
    run: DetailedRun
    tasks: Mapping[str, Mapping[str, Any]]  # only a "score" each, if the file is lost

    def column(self, field: str, tasks: Sequence[str]) -> dict[str, float]:
        return {task: self.tasks[task][field] for task in tasks if field in self.tasks[task]}

    def scores(self, name: str, tasks: Sequence[str]) -> HeldOutScores:
        columns = (self.column(field, tasks) for field in ("score", "worst", "majority"))
        return HeldOutScores(name, self.run.id, *columns)

    def covers(self, other: "_Tested") -> bool:
        """Whether it was scored on all of the other's tasks, rows and demonstrations."""
        if not other.tasks.keys() <= self.tasks.keys():
            return False
        if all("rows" in own for tested in (self, other) for own in tested.tasks.values()):
            keys = _SAME_PARAMS[1:]
            if any(_episode(self.tasks[name]) != _episode(t) for name, t in other.tasks.items()):
                return False
        else:
            keys = (*_SAME_PARAMS, "eval.demo_seeds", "suite.name")
        return all(self.run.params.get(key) == other.run.params.get(key) for key in keys)


def read_held_out(details: Details, name: str, run_ids: Sequence[str]) -> HeldOut:
    """Takes the winner's runs, from the best on Dev to the worst. No Test score has a say."""
    best = next(iter(details.runs(run_ids[:1]).values()), None)
    if best is None or not best.is_ours:
        return HeldOut(notes=["Test scores are read only from Shotcaller's own runs."] * bool(best))
    fingerprint = best.tags.get(schema.FINGERPRINT, "")
    same = f" and tags.`{schema.FINGERPRINT}` = '{fingerprint}'" * fingerprint.isalnum()
    tested = {run.id: run for run in details.latest(_TESTED + same) if run.id in run_ids}
    tested |= {best.id: best} if schema.TEST_MEAN in best.metrics else {}
    evaluations = details.latest(_EVALUATED)
    untuned = evaluations + details.latest(f"metrics.`{schema.BEST_EPOCH}` = 0 and {_TESTED}")
    untuned = [run for run in untuned if run.start == best.start]
    untuned.sort(key=lambda run: run.prompt != best.prompt)

    # Another prompt makes another candidate, whose score is not the winner's.
    alike = [run for run in evaluations if run.prompt == best.prompt]
    for run_id in run_ids:
        sources = [tested[run_id]] if run_id in tested else []
        sources += [run for run in alike if run.params.get("model.run") == run_id]
        if not best.is_trained:
            sources += [run for run in untuned if run.prompt == best.prompt]
        if found := _opened(details, sources):
            break
    else:
        experiment = details.store.experiment
        where = [f"tracking.experiment={experiment}"] * (experiment != TrackingSettings.experiment)
        command = shlex.join(["shotcaller", "eval", f"model.run={best.id}", *where])
        return HeldOut(notes=[f"To score its best run: {command}"])

    rivals = _opened(details, untuned) if best.is_trained else []
    pairs = [(own, next((r for r in rivals if r.covers(own)), None)) for own in found]
    winner, rival = max(pairs, key=lambda pair: (_size(pair[0]), pair[1] is not None))
    tasks, notes = list(winner.tasks), []
    if run_id != best.id:
        notes.append(
            "The run that is best on Dev has no Test scores, so this is the next that has."
        )
    if not best.is_trained:
        notes.append("It was scored without training, so no untuned model stands beside it.")
    elif rival is None:
        notes.append(
            "The untuned model has no Test scores on the same tasks, rows and demonstrations. "
            "To add them, run shotcaller eval on the plain model in this experiment, with the same "
            "suite and eval settings."
        )
    elif rival.run.prompt != best.prompt:
        notes.append("The untuned model had another prompt, which is part of the difference.")
    return HeldOut(
        winner.scores(name, tasks),
        rival and rival.scores(rival.run.tags.get(schema.CANDIDATE, "untuned"), tasks),
        _settings(winner),
        [run.metrics[schema.TEST_MEAN] for run in tested.values() if _same_test(run, winner.run)],
        notes,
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


def _size(tested: _Tested) -> tuple[int, int]:
    return len(tested.tasks), sum(task.get("rows", 0) for task in tested.tasks.values())


def _same_test(run: DetailedRun, other: DetailedRun) -> bool:
    keys = (*_SAME_PARAMS, "eval.demo_seeds")
    same = all(run.params.get(key) == other.params.get(key) for key in keys)
    return same and run.tasks("test").keys() == other.tasks("test").keys()


def _settings(tested: _Tested) -> dict[str, list[str]]:
    """The published settings that the run logged a mean for, with their tasks."""
    groups = {
        name: [task for task in tested.tasks if task in setting.test]
        for name, setting in catalogue.SETTINGS.items()
        if f"test/setting/{name}" in tested.run.metrics
    }
    return {name: tasks for name, tasks in groups.items() if tasks}
