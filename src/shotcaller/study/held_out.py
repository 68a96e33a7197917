"""Finding the winner's Test scores, and the untuned model's on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shotcaller.data import catalogue
from shotcaller.report.page.study import HeldOut, HeldOutScores
from shotcaller.scoring.records import resampled_from
from shotcaller.store import schema
from shotcaller.store.command_lines import command_line
from shotcaller.store.details import DetailedRun, Details
from shotcaller.store.settings import TrackingSettings
from shotcaller.wording import counted, listing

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
        values = {task: self.tasks[task].get(field) for task in tasks}
        return {task: value for task, value in values.items() if value is not None}

    def scores(self, name: str, tasks: Sequence[str]) -> HeldOutScores:
        scores, worst, majority = (self.column(f, tasks) for f in ("score", "worst", "majority"))
        resampled = {task: found for task in tasks if (found := resampled_from(self.tasks[task]))}
        worst = worst if self._draws > 1 else {}
        return HeldOutScores(name, self.run.id, scores, worst, majority, resampled)

    @property
    def _draws(self) -> int:
        """Of demonstrations: it takes two for one to be the worst."""
        return max(len(task.get("by_demo_seed", ())) for task in self.tasks.values())

    @property
    def rules(self) -> dict[str, str]:
        """The corrections to the rules of scoring and tokenizing that it was scored under."""
        names = (schema.TEST_RULES, f"{schema.INFLUENCE}the tokenizer rule")
        return {key: value for key, value in self.run.tags.items() if key.startswith(names)}

    @property
    def scope(self) -> str:
        params = self.run.params
        most = params.get("eval.max_rows", "null")
        # "rows" counts a row once for each set of demonstrations.
        count = _size(self)[1] // self._draws if self._draws else 0
        rows = f", {counted(count, 'row')}" if count else ""
        limit = "" if most == "null" else f", at most {most} rows a task"
        draws = f", under {counted(self._draws, 'set')} of demonstrations" if self._draws else ""
        return f"suite {params.get('suite.name')}{rows}{limit}{draws}"

    def extends(self, other: "_Tested") -> bool:
        """Whether it has all of the other's tasks, with no fewer rows."""
        return all(
            name in self.tasks and self.tasks[name].get("rows", 0) >= task.get("rows", 0)
            for name, task in other.tasks.items()
        )

    def covers(self, other: "_Tested") -> bool:
        """Whether it was scored on all of the other's tasks, rows and demonstrations."""
        if self.rules != other.rules or not other.tasks.keys() <= self.tasks.keys():
            return False
        if all("rows" in task for tested in (self, other) for task in tested.tasks.values()):
            keys: Sequence[str] = _SAME_PARAMS[1:]
            if any(_episode(self.tasks[name]) != _episode(t) for name, t in other.tasks.items()):
                return False
        else:
            keys = (*_SAME_PARAMS, "eval.demo_seeds", "suite.name")
        return all(self.run.params.get(key) == other.run.params.get(key) for key in keys)


class _Finder:
    """The Test scores that may stand for one candidate's runs."""

    def __init__(self, details: Details, best: DetailedRun) -> None:
        self._details, self._best = details, best
        evaluations = details.latest(_EVALUATED)
        untuned = evaluations + details.latest(f"metrics.`{schema.BEST_EPOCH}` = 0 and {_TESTED}")
        self.untuned = [
            run
            for run in untuned
            if run.start == best.start or run.start_hashes & best.start_hashes
        ]
        self.untuned.sort(key=lambda run: run.prompt != best.prompt)
        self._evaluations = evaluations

    def of(self, run_id: str, itself: DetailedRun | None) -> list[_Tested]:
        """The run's own scores, if `itself` is given, and those of runs that add to them."""
        best = self._best
        others = [run for run in self._evaluations if run.params.get("model.run") == run_id]
        others += [] if best.has_checkpoint else self.untuned
        # Another prompt makes another candidate, and a task that did the choosing is no Test.
        others = [
            run
            for run in others
            if run.prompt == best.prompt and not run.tasks("test").keys() & best.tasks("dev").keys()
        ]
        direct = _opened(self._details, [itself] if itself else [])
        found = direct + [t for t in _opened(self._details, others) if all(map(t.extends, direct))]
        # Scores that were measured again after a correction replace the older ones.
        latest = max(found, key=lambda tested: (_size(tested), tested.run.started), default=None)
        return [tested for tested in found if latest and tested.rules == latest.rules]


def read_held_out(
    details: Details, name: str, run_ids: Sequence[str], test_run_id: str | None
) -> HeldOut:
    """Takes the winner's runs, from the best on Dev to the worst. No Test score has a say.

    `test_run_id` is the run in which the selection had the first of them scored, if it did.
    """
    best = next(iter(details.runs(run_ids[:1]).values()), None)
    if best is None or not best.is_ours:
        return HeldOut(
            notes=(["Test scores are read only from Shotcaller's own runs."] if best else [])
        )
    fingerprint = best.tags.get(schema.FINGERPRINT, "")
    same = f" and tags.`{schema.FINGERPRINT}` = '{fingerprint}'" if fingerprint.isalnum() else ""
    tested = {run.id: run for run in details.latest(_TESTED + same) if run.id in run_ids}
    if itself := _holding_test(details, best, test_run_id):
        tested[best.id] = itself
    finder = _Finder(details, best)
    for run_id in run_ids:
        if found := finder.of(run_id, tested.get(run_id)):
            break
    else:
        command = eval_command(best.id, details.store.settings)
        return HeldOut(notes=[f"To score its best run: {command}"])

    rivals = _opened(details, finder.untuned) if best.has_checkpoint else []
    pairs = [(one, next((r for r in rivals if r.covers(one)), None)) for one in found]
    winner, rival = max(pairs, key=lambda pair: (_size(pair[0]), pair[1] is not None))
    tasks, notes, warnings = list(winner.tasks), [], []
    if run_id != best.id:
        warnings.append(
            "The run that is best on Dev has no Test scores, so these are from the next that has."
        )
    if missing := winner.run.tags.get(schema.MISSING_TASKS):
        warnings.append(f"The suite was scored without {listing(missing.split(','))}.")
    warnings += winner.run.tags.get(f"{schema.FINDINGS}test", "").splitlines()
    if not best.has_checkpoint:
        notes.append("It was scored without training, so no untuned model stands beside it.")
    elif rival is None:
        notes.append(
            "The untuned model has no Test scores on the same tasks, rows and demonstrations. "
            "To add them, run shotcaller eval on the plain model in this experiment, with the same "
            "suite and eval settings."
        )
    elif rival.run.prompt != best.prompt:
        warnings.append("On Test the untuned model had another prompt, which is part of the gap.")
    # Without training, every run has the same Test score.
    repeats = [run for run in tested.values() if run.has_checkpoint and _same_test(run, winner.run)]
    return HeldOut(
        winner.scores(name, tasks),
        rival.scores(rival.run.tags.get(schema.CANDIDATE, "untuned"), tasks) if rival else None,
        _settings(winner),
        [run.metrics[schema.TEST_MEAN] for run in repeats],
        winner.scope,
        notes,
        warnings,
    )


def run_with_test_scores(details: Details, run: DetailedRun, test_run_id: str | None) -> str | None:
    """The run whose Test scores a report would show for this one: itself, or an `eval` of it."""
    itself = _holding_test(details, run, test_run_id)
    if found := _Finder(details, run).of(run.id, itself):
        return max(found, key=_size).run.id
    return itself.id if itself else None


def _holding_test(
    details: Details, run: DetailedRun, test_run_id: str | None
) -> DetailedRun | None:
    """The run that a selection names for this one's Test scores, or else this one if tested."""
    holder = details.runs([test_run_id]).get(test_run_id) if test_run_id else run
    return holder if holder and holder.measurement else None


def eval_command(run_id: str, tracking: TrackingSettings) -> str:
    """Scores a run on its Test tasks, where the report and the model card will find that."""
    return command_line("eval", [f"model.run={run_id}"], tracking)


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
    same &= run.tags.get(schema.TEST_RULES) == other.tags.get(schema.TEST_RULES)
    return same and run.tasks("test").keys() == other.tasks("test").keys()


def _settings(tested: _Tested) -> dict[str, list[str]]:
    """The published settings that the run logged a mean for, with their tasks."""
    groups = {
        name: [task for task in tested.tasks if task in setting.test]
        for name, setting in catalogue.SETTINGS.items()
        if f"test/setting/{name}" in tested.run.metrics
    }
    return {name: tasks for name, tasks in groups.items() if tasks}
