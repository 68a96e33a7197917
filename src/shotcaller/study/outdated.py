"""Saying which logged scores were measured under a rule that has since been corrected.

A command with tasks and a model measures those again. One that only reads the store has neither,
and goes by what the runs themselves hold.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.learners.hub import cached_folder
from shotcaller.learners.kinds import model_rules, tokenizer_rules_apply
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.rules import VERSIONS, missed_corrections
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS
from shotcaller.store.details import DetailedRun, Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store
from shotcaller.study.held_out import run_with_test_scores
from shotcaller.study.record import SelectionRecord
from shotcaller.study.stored_rows import read_predictions
from shotcaller.wording import listing

_OPENING = "Outdated scores: "
_RULES = {"dev": schema.DEV_RULES, "test": schema.TEST_RULES}
_MOST_CANDIDATES = 200
_JOINING_RULE = f"{schema.INFLUENCE}the tokenizer rule joining"


def with_outdated_scores(
    details: Details, record: SelectionRecord, tested: str | None
) -> SelectionRecord:
    """The record, with caveats on its runs' scores and on the Test scores of the run `tested`.

    They replace those that it was saved with, since the remedy may have been followed.
    """
    # The runs of one candidate are never pooled across rules, so one stands for all.
    one_each = {name: run_id for (name, _), run_id in record.run_ids.items()}
    ranked = [one_each[one.name] for one in record.candidates if one.name in one_each]
    split = "test" if record.metric.startswith("test/") else "dev"
    found = outdated_scores(details, ranked[:_MOST_CANDIDATES], tested, split)
    others = [caveat for caveat in record.caveats if not caveat.startswith(_OPENING)]
    return replace(record, caveats=[*found, *others])


def outdated_scores(
    details: Details, compared: Iterable[str], tested: str | None, split: str = "dev"
) -> list[str]:
    """Caveats on the `split` scores of the runs `compared`, and the Test scores of `tested`."""
    runs = [one for one in details.runs(compared).values() if one.is_ours]
    holders = [run] if (run := details.run(tested)) and run.is_ours else []
    scored = {"dev": [], "test": holders}
    scored[split] = [*scored[split], *runs]
    caveats = [
        f"{_OPENING}the {name.title()} scores were measured before a correction to the scoring of "
        f"{listing(rules)}. Run the `train`, `select` or `eval` command that made them again, "
        "which trains nothing, and then `select`."
        for name, some in scored.items()
        if (rules := _missed_rules(details, some, name))
    ]
    if models := sorted(set(_misjoined_models(details, [*runs, *holders]))):
        caveats.append(
            f"{_OPENING}Shotcaller 0.1.0 put a stray space before each piece of the prompts of "
            f"{listing(models)}, in training and in scoring. Run the command that made those runs "
            "again in a new tracking.experiment, which trains them anew."
        )
    misread = {r.params["model.name"] for r in (*runs, *holders) if _was_misread(details, r)}
    if misread:
        caveats.append(
            f"{_OPENING}An earlier Shotcaller computed wrong losses for "
            f"{listing(sorted(misread))}. Run the command that made those runs again, which does "
            "them anew."
        )
    return caveats


def outdated_in(details: Details, runs: Iterable[LoggedRun], split: str) -> set[str]:
    """The ids of those of these runs, or holders of slices, whose `split` scores are outdated."""
    ours = [run for run in runs if run.is_ours and (run.is_complete or run.kind == schema.SLICES)]
    tasks = schema.DEV_SUITE if split == "dev" else schema.FINGERPRINT
    alike = defaultdict(list)
    for run in ours:
        first_release = run.tags.get(schema.VERSION) == "0.1.0"
        model = (run.tags.get(schema.WEIGHTS), _JOINING_RULE in run.tags) if first_release else None
        alike[run.tags.get(tasks), run.tags.get(_RULES[split], ""), model].append(run)
    found = {run.id for run in ours if _was_misread(details, run)}
    for (_, rules, _), group in alike.items():
        # Slices keep no summary of their tasks, so only their tag can tell.
        followed = (rule.partition("=") for rule in rules.split())
        is_older = any(int(version) < VERSIONS.get(rule, 1) for rule, _, version in followed)
        whole = [run for run in group if run.kind != schema.SLICES and run.id not in found]
        whole.sort(key=lambda run: (f"{split}/mean" in run.metrics, run.has_checkpoint))
        if is_older or outdated_scores(details, [run.id for run in whole[-3:]], None, split):
            found |= {run.id for run in group}
    return found


def outdated_runs(details: Details, runs: Iterable[DetailedRun]) -> set[str]:
    """The ids of those of these runs that have an outdated score."""
    alike = defaultdict(list)
    for run in runs:
        if run.is_ours and run.is_complete:
            scored_as = map(run.tags.get, (schema.FINGERPRINT, *_RULES.values()))
            alike[(*scored_as, run.measurement, *run.tasks("dev"))].append(run.id)
    details.runs(ids[0] for ids in alike.values())  # in one request
    found = (ids for ids in alike.values() if outdated_scores(details, ids[:1], ids[0]))
    return {run_id for ids in found for run_id in ids}


def holder_of_test(details: Details, run_id: str) -> str:
    """The run, or the `eval` of it in which its outdated Test scores were measured again."""
    run = details.run(run_id)
    if run and run.is_ours and _missed_rules(details, [run], "test"):
        return run_with_test_scores(details, run, None) or run_id
    return run_id


def _was_misread(details: Details, run: LoggedRun) -> bool:
    """Whether its language model's losses were computed in a way that has been corrected."""
    if run.tags.get(schema.LEARNER, "lm") != "lm" or "model.name" not in run.params:
        return False
    name, revision = run.params["model.name"], run.params.get("model.revision", "null")
    folder = Path(name).expanduser()
    rules = model_rules(
        folder
        if folder.is_dir()
        else cached_folder(name, None if revision == "null" else revision),
        run.params.get("prompt.chat", "false") != "false",
        run.params.get("model.precision", "auto"),
    )
    missed = any(run.tags.get(schema.INFLUENCE + rule) != rules[rule] for rule in rules)
    return missed or details.store.took_wrong_path(run)


def _missed_rules(details: Details, runs: Iterable[DetailedRun], split: str) -> list[str]:
    same_tasks = schema.DEV_SUITE if split == "dev" else schema.FINGERPRINT
    alike = {
        (run.tags.get(same_tasks), run.tags.get(_RULES[split]), *tasks): run
        for run in runs
        if (tasks := run.tasks(split))
    }
    return sorted({rule for run in alike.values() for rule in _missed_by(details, run, split)})


def _missed_by(details: Details, run: DetailedRun, split: str) -> Iterator[str]:
    stored = cache(partial(read_predictions, details, run, split))

    def predictions(task: str) -> Iterable[Prediction]:
        with suppress(GoneError):
            return stored()[task].rows.values()
        return ()

    followed = run.tags.get(_RULES[split], "")
    for task, summary in (details.task_scores(run.id, split) or {}).items():
        yield from missed_corrections(summary, followed, partial(predictions, task))


def _misjoined_models(details: Details, runs: Iterable[DetailedRun]) -> Iterator[str]:
    """Later releases have the tokenizer's rules in a run's identity."""
    # An editable install keeps its old version number until it is installed again.
    unruled = (run for run in runs if run.learner == "lm" and _JOINING_RULE not in run.tags)
    old = [run for run in unruled if run.tags.get(schema.VERSION) == "0.1.0"]
    # Of the runs with the same start weights, one with a checkpoint has the tokenizer at hand.
    by_start = {run.start: run for run in sorted(old, key=lambda run: run.has_checkpoint)}
    for run in by_start.values():
        with suppress(ShotcallerError, *STORE_ERRORS):  # its model is gone, so nothing is known
            if _has_corrected_tokenizer(details.store, run):
                yield run.params["model.name"]


def _has_corrected_tokenizer(store: Store, run: LoggedRun) -> bool:
    while not run.has_checkpoint and run.params.get("model.run", "null") != "null":
        run = store.run(run.params["model.run"])
    if run.has_checkpoint and not run.weights_removed:
        folder = schema.CHECKPOINT_FOLDER
        return tokenizer_rules_apply(lambda name: store.artifact(run.id, f"{folder}/{name}"))
    model = store.config(run.id)["model"]
    return tokenizer_rules_apply((model["name"], model["revision"]))
