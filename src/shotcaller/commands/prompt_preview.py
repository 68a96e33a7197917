"""What `shotcaller tasks` shows of the prompts: their lengths in tokens, and one in full."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import TYPE_CHECKING, Any

from shotcaller.data.episodes import drawn_episodes
from shotcaller.data.eval_settings import EvalSettings
from shotcaller.data.records import EvalTask, Example
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings, Query, Tokens
from shotcaller.learners.lm.prompts.characters import Characters

if TYPE_CHECKING:  # The command imports this module.
    from shotcaller.commands.tasks import Settings, Survey

logger = logging.getLogger(__name__)

MEASURED_ROWS = 200


@dataclass(frozen=True)
class Preview:
    """The lengths of the listed tasks' prompts, and one prompt of the task to show."""

    tokens: dict[str, dict[str, Any]]  # by task; empty if the tokenizer cannot be had
    text: str
    demonstrations: int
    row: Example
    words: Sequence[str]  # that stand for the row's options


def preview(settings: "Settings", survey: "Survey") -> Preview:
    """Build prompts as evaluation does, with the model's tokenizer."""
    builder, tokens = _prompt_builder(settings), {}
    if builder:
        tokens = {name: _measure(survey.scored[name], builder) for name in survey.listed}
    builder = builder or PromptBuilder(Characters(), _uncut(settings.prompt))
    task = survey.scored[survey.shown]
    [(row, query, demos)] = _queries(task, builder, 1)
    request = query.requests[row.options.index(row.output) if row.output in row.options else 0]
    text = builder.text(demos[: request.shared] + request.context + request.target)
    words = builder.settings.wording(task.name).words(row.options)
    return Preview(tokens, text, query.k, row, words)


def _prompt_builder(settings: "Settings") -> PromptBuilder | None:
    # transformers takes seconds to import, so the survey does not wait for it.
    from shotcaller.learners.lm.models.tokenizer import load_tokenizer  # noqa: PLC0415

    try:
        tokenizer = load_tokenizer(settings.model.name, settings.model.revision)
    except ShotcallerError as error:
        logger.warning("No token lengths, and the prompt is not cut to size: %s", error)
        return None
    return PromptBuilder(tokenizer, settings.prompt)


def _queries(
    task: EvalTask, builder: PromptBuilder, count: int
) -> list[tuple[Example, Query, Tokens]]:
    """Some rows as evaluation asks them, each with its query and its demonstrations' tokens."""
    prompt, answer_tokens = builder.settings, EvalSettings().max_new_tokens
    [episode] = drawn_episodes([task], prompt.k, count, split_seed=0, balanced=prompt.balanced)
    is_open = task.kind == "free-form"
    builder = builder.for_generation(task.name) if is_open else builder.for_task(task.name)
    demos = builder.demonstrations(episode.demos)
    rows = (task.rows[index] for index in episode.rows)
    return [(row, builder.ask(demos, row, answer_tokens), demos.tokens) for row in rows]


def _measure(task: EvalTask, builder: PromptBuilder) -> dict[str, Any]:
    rows, queries, _ = zip(*_queries(task, builder, MEASURED_ROWS), strict=True)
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
    return replace(prompt, window=sys.maxsize, example_tokens=sys.maxsize, chat=False)
