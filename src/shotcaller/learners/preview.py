"""What `shotcaller tasks` shows of the prompts: their lengths in tokens, and one in full."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median_low
from typing import Any

from rich.table import Column, Table

from shotcaller.console import out
from shotcaller.data.episodes import Choice, drawn_episodes
from shotcaller.data.records import EvalTask, Example
from shotcaller.data.settings import EvalSettings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import settled
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings, Query, Tokens
from shotcaller.learners.lm.prompts.checking import check_names, check_rows, rows_by_task
from shotcaller.learners.lm.prompts.records import Characters
from shotcaller.learners.retrieval import Retriever
from shotcaller.learners.settings import LearnerSettings, ModelSettings, single_spaced
from shotcaller.wording import counted, listing

logger = logging.getLogger(__name__)

_MEASURED_ROWS = 200


def check_wording(prompt: PromptSettings, tasks: Sequence[EvalTask]) -> None:
    """Refuses a wording that does not suit the tasks."""
    rows = rows_by_task(tasks)
    check_names(prompt, rows)
    check_rows(prompt, rows)


def show_prompts(
    model: ModelSettings, prompt: PromptSettings, tasks: Mapping[str, EvalTask], shown: str
) -> dict[str, dict[str, Any]]:
    """Prints each task's lengths, and a prompt of the task `shown`, as evaluation builds it.

    Returns those lengths, by task. There are none without a language model's tokenizer.
    """
    if settled(model).kind != "lm":
        return {}
    prompt = PromptSettings(**single_spaced(vars(prompt))).for_own_data()
    builder, lengths = _prompt_builder(model, prompt), {}
    retriever = None
    if prompt.retrieves:
        retriever = Retriever(LearnerSettings(model, prompt=prompt), None, lambda: True)
    if builder:
        lengths = {name: _measure(task, builder, retriever) for name, task in tasks.items()}
        out.print(f"\nTokens (min/median/max of up to {_MEASURED_ROWS} rows), by {model.name}:")
        out.print(_table(lengths))
    builder = builder or PromptBuilder(Characters(), _uncut(prompt))
    _print_prompt(tasks[shown], shown, builder, retriever)
    return lengths


def _table(lengths: Mapping[str, Mapping[str, Any]]) -> Table:
    table = Table(Column("Task", overflow="fold"), box=None, pad_edge=False)
    for title in ("Input", "Output", "Prompt", "Demos", "Inputs cut"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, tokens in lengths.items():
        parts = ("input", "output", "prompt", "demonstrations")
        spreads = ("{min}/{median}/{max}".format(**tokens[part]) for part in parts)
        table.add_row(name, *spreads, f"{tokens['inputs_cut'] / tokens['rows']:.0%}")
    return table


def _print_prompt(
    task: EvalTask, name: str, builder: PromptBuilder, retriever: Retriever | None
) -> None:
    [(row, query, demos)] = _queries(task, builder, retriever, 1)
    request = query.requests[row.options.index(row.output) if row.output in row.options else 0]
    out.print(f"\nA prompt of {name}, with {counted(query.k, 'demonstration')}:\n", style="bold")
    out.print(
        builder.text(demos[: request.shared] + request.context + request.target), soft_wrap=True
    )
    if row.options:
        words = builder.settings.wording(task.name).words(row.options)
        options = [
            repr(option) if word == option else f"{option!r} as {word!r}"
            for option, word in zip(row.options, words, strict=True)
        ]
        out.print(f"\nOptions: {listing(options, 12)}", style="bold")
    out.print(f"Answer: {' or '.join(map(repr, row.answers))}", style="bold")


def _prompt_builder(model: ModelSettings, prompt: PromptSettings) -> PromptBuilder | None:
    # transformers takes seconds to import, so the survey does not wait for it.
    from shotcaller.learners.lm.models.tokenizer import load_tokenizer  # noqa: PLC0415

    try:
        tokenizer = load_tokenizer(model.name, model.revision)
    except ShotcallerError as error:
        logger.warning("No token lengths, and the prompt is not cut to size: %s", error)
        return None
    return PromptBuilder(tokenizer, prompt)


def _queries(
    task: EvalTask, builder: PromptBuilder, retriever: Retriever | None, count: int
) -> list[tuple[Example, Query, Tokens]]:
    """Some rows as evaluation asks them, each with its query and its demonstrations' tokens."""
    prompt, answer_tokens = builder.settings, EvalSettings().max_new_tokens
    choice: Choice = "pool" if retriever else prompt.balance
    [episode] = drawn_episodes([task], prompt.k, count, split_seed=0, balanced=choice)
    is_open = task.kind == "free-form"
    builder = builder.for_generation(task.name) if is_open else builder.for_task(task.name)
    found = []
    for part in retriever.row_by_row(episode) if retriever else [episode]:
        rows = [part.task.rows[index] for index in part.rows]
        ask = partial(builder.ask, row=rows[0], answer_tokens=answer_tokens)
        demos = builder.demonstrations(builder.that_fit(part.demos, ask))
        found += [(row, ask(demos, row=row), demos.tokens) for row in rows]
    return found


def _measure(task: EvalTask, builder: PromptBuilder, retriever: Retriever | None) -> dict[str, Any]:
    rows, queries, _ = zip(*_queries(task, builder, retriever, _MEASURED_ROWS), strict=True)
    encode = builder.tokenizer.encode
    prompts = [max(r.shared + len(r.context) + len(r.target) for r in q.requests) for q in queries]
    return {
        "rows": len(rows),
        "input": _spread([len(encode(row.input)) for row in rows]),
        "output": _spread([len(encode(row.output)) for row in rows]),
        "prompt": _spread(prompts),
        "demonstrations": _spread([query.k for query in queries]),
        "inputs_cut": sum(query.cut_input > 0 for query in queries),
    }


def _spread(values: Sequence[int]) -> dict[str, int]:
    return {"min": min(values), "median": median_low(values), "max": max(values)}


def _uncut(prompt: PromptSettings) -> PromptSettings:
    return replace(prompt, window=sys.maxsize, example_tokens=None, chat=False)
