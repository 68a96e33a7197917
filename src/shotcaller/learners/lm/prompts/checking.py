"""Whether a wording suits the tasks that it is for, which is known before any model loads."""

import logging
from collections.abc import Mapping, Sequence

from shotcaller.data.records import EvalTask, Example
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import digest
from shotcaller.learners.lm.prompts.settings import OTHER_TASKS, PromptSettings, names_for
from shotcaller.learners.lm.prompts.wordings import Wording, label_key
from shotcaller.wording import listing, suggestion

log = logging.getLogger(__name__)

RowsByTask = Mapping[str, Sequence[Example]]


def rows_by_task(tasks: Sequence[EvalTask]) -> dict[str, list[Example]]:
    """Every row that a prompt of each task can show."""
    return {
        task.name: [*task.rows, *task.pool, *(r for rows in task.published.values() for r in rows)]
        for task in tasks
    }


def check_rows(prompt: PromptSettings, tasks: RowsByTask) -> None:
    """Refuses a placeholder that a row cannot fill, and two of a row's options with one word."""
    for name, rows in tasks.items():
        wording = prompt.wording(name)
        try:
            for options in dict.fromkeys(row.options for row in rows):
                wording.words(options)
            if wording.columns:
                _check_columns(name, wording, rows)
        except ShotcallerError as error:
            raise ShotcallerError(f"task {name}: {error}" if name else str(error)) from None


def check_names(prompt: PromptSettings, tasks: RowsByTask) -> None:
    """Refuses a task or a label that `tasks` do not have."""
    known = {name for task in tasks for name in names_for(task)}
    for name in prompt.named_tasks:
        if name not in known:
            raise ShotcallerError(
                f"the prompt has a wording for {name}, which is not a task here; "
                f"{suggestion(name, sorted(tasks))}"
            )
    for entry, words in prompt.by_task("labels").items():
        worded = [rows for name, rows in tasks.items() if prompt.entry_for("labels", name) == entry]
        options = {row.options: None for rows in worded for row in rows}
        labels = {label_key(label): None for labels in options for label in labels}
        unknown = [label for label in words or () if label_key(label) not in labels]
        if unknown and worded:
            where = "" if entry == OTHER_TASKS else f" of {entry}"
            remedy = f"the labels are {listing(labels, 12)}" if labels else "no row has options"
            raise ShotcallerError(
                f"prompt.labels has a word for {unknown[0]!r}, which is not a label{where}: "
                f"{remedy}"
            )


def columns_digest(prompt: PromptSettings, tasks: RowsByTask) -> str | None:
    """A hash of what the templates read of the rows' columns, or None if they read nothing."""
    read = {}
    for name, rows in tasks.items():
        wording = prompt.wording(name)
        if wording.columns:
            read[name] = digest([wording.column_values(row) for row in rows])
    return digest(read) if read else None


def _check_columns(task: str, wording: Wording, rows: Sequence[Example]) -> None:
    values = [wording.column_values(row) for row in rows]
    answers = [row.output.strip() for row in rows]
    if len(set(answers)) < 2:
        return
    for column in wording.columns:
        shown = [row[column].strip() for row in values]
        if shown == answers:
            raise ShotcallerError(
                f"prompt.template shows {{{column}}}, which is the answer itself: take it out"
            )
        pairs = set(zip(shown, answers, strict=True))
        if len(pairs) == len(set(shown)) == len(set(answers)) < len(rows) / 2:
            log.warning(
                "prompt.template shows {%s}, which has one value for each answer of %s. "
                "It may give the answers away.",
                *(column, task),
            )
