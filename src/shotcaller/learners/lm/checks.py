"""A run's wording against its tasks: what is refused, and what enters which identity."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shotcaller.data.records import EvalTask, Example
from shotcaller.data.suites import Suite, load_suite
from shotcaller.data.training_data import TrainingData
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.models.tokenizer_rules import chat_template
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings, Tokenizer
from shotcaller.learners.lm.prompts.checking import (
    check_names,
    check_rows,
    columns_digest,
    rows_by_task,
)
from shotcaller.learners.lm.prompts.settings import OTHER_TASKS, WORDING_KEYS, names_for
from shotcaller.learners.settings import LearnerSettings


def check_wording(
    settings: LearnerSettings,
    suite: Suite,
    data: TrainingData | None,
    inherited: PromptSettings | None,
) -> None:
    """Refuses a wording that does not suit the run's tasks.

    What the model brought along (`inherited`) may name tasks and labels that are not here.
    """
    prompt = settings.prompt
    given: dict[str, Any] = {key: getattr(prompt, key) for key in WORDING_KEYS}
    if not any(given.values()):
        return None
    rows = rows_by_task(suite.all_dev + suite.test)
    training = _training_rows(prompt, data)
    check_rows(prompt, rows)
    check_rows(prompt, training)
    new: dict[str, Any] = {
        key: None if value == getattr(inherited, key, None) else value
        for key, value in given.items()
    }
    prompt = replace(prompt, **new)
    with suppress(ShotcallerError):
        return check_names(prompt, training | rows)

    # The name may belong to the split that is not scored, or to a task that is only trained on.
    with suppress(ShotcallerError):
        whole = suite if len(suite.splits) > 1 else load_suite(settings.suite)
        rows = rows_by_task(whole.all_dev + whole.test)
    sample = data.sample(settings.split_seed).tasks if data else ()
    return check_names(prompt, {task.name: task.rows for task in sample} | training | rows)


def column_influences(
    prompt: PromptSettings, suite: Suite, data: TrainingData | None
) -> dict[str, str]:
    """Hashes of what the template reads beside the input, in the rows that decide a checkpoint."""
    found = {
        "the Dev columns that the template reads": columns_digest(
            prompt, rows_by_task(suite.all_dev)
        ),
        "the training columns that the template reads": columns_digest(
            prompt, _training_rows(prompt, data)
        ),
    }
    return {name: value for name, value in found.items() if value}


def without_test_wordings(
    prompt: PromptSettings, suite: Suite, data: TrainingData | None
) -> PromptSettings:
    """The prompt as far as it decides a checkpoint: less what only Test tasks are worded by."""
    if not prompt.named_tasks:
        return prompt
    others = [task.name for task in suite.all_dev]
    others += [task for source in (data.sources if data else ()) for task in source.names]
    only_test = {task.name for task in suite.test}.difference(*map(names_for, others))
    return replace(prompt, **{key: _without(prompt, key, only_test) for key in WORDING_KEYS})


def _without(prompt: PromptSettings, key: str, tasks: Collection[str]) -> Any:
    kept = {task: value for task, value in prompt.by_task(key).items() if task not in tasks}
    return kept if kept.keys() - {OTHER_TASKS} else kept.get(OTHER_TASKS)


def _training_rows(prompt: PromptSettings, data: TrainingData | None) -> dict[str, list[Example]]:
    """Of the tasks that are named or whose columns are read. A source may be too large to read."""
    named, reads_all = set(prompt.named_tasks), bool(prompt.wording(OTHER_TASKS).columns)
    rows: dict[str, list[Example]] = {}
    for source in data.sources if data and (named or reads_all) else ():
        for name in (n for n in source.names if reads_all or named.intersection(names_for(n))):
            rows[name] = list(source.read(name).rows)
            if reads_all and rows[name] and rows[name][0].columns is None:
                check_rows(prompt, {name: rows[name]})  # which fails, before more is read
    return rows


def rehearse(settings: LearnerSettings, suite: Suite, folder: Path) -> None:
    """Finds a chat template that fails, and a wording that does not fit the window.

    That takes the tokenizer, and seconds to import transformers. So a plain prompt whose wording
    is clearly short enough is not built.
    """
    uses_chat = settings.prompt.chat and chat_template(folder)
    doubtful = [
        t for t in suite.all_dev + suite.test if uses_chat or _may_fill_the_window(settings, t)
    ]
    if not doubtful:
        return
    from shotcaller.learners.lm.models.tokenizer import load_tokenizer  # noqa: PLC0415

    tokenizer = load_tokenizer(str(folder))
    for task in doubtful:
        try:
            _build(tokenizer, settings, task)
        except ShotcallerError as error:
            raise ShotcallerError(
                f"{settings.model.name} cannot be prompted for {task.name}: {error}"
            ) from error


def _may_fill_the_window(settings: LearnerSettings, task: EvalTask) -> bool:
    """No token is shorter than a byte."""
    wording = settings.prompt.wording_values(task.name)
    size = sum(len((wording[key] or "").encode()) for key in ("instruction", "template"))
    return size > 0 and size + settings.eval.max_new_tokens >= settings.prompt.window


def _build(tokenizer: Tokenizer, settings: LearnerSettings, task: EvalTask) -> None:
    """The prompt of the task's first row, without demonstrations, which can always be dropped."""
    row, builder = task.rows[0], PromptBuilder(tokenizer, settings.prompt_in_use)
    builder = (builder.for_task if row.options else builder.for_generation)(task.name)
    builder.ask(builder.demonstrations([]), row, settings.eval.max_new_tokens)
