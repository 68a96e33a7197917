"""What a model card says about the prompt. A user's wording is shown only as code."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.lm.prompts.settings import OTHER_TASKS, WORDING_KEYS
from shotcaller.report.markdown import code, fenced
from shotcaller.wording import listing

_MEANINGS = {
    "instruction": "The instruction comes first.",
    "template": "The template wraps every input.",
    "labels": "The model sees each label's word, and `Predictor` takes and gives the labels.",
}


class _Dumper(yaml.SafeDumper):
    """Writes a line break as `\\n`. YAML's usual way, an empty line, reads as two of them."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)


def as_yaml(values: Mapping[str, Any]) -> str:
    """Settings as a card shows them."""
    return yaml.dump(dict(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def describe_prompt(prompt: PromptSettings, encoder_decoder: bool = False) -> Iterator[str]:
    """Markdown blocks on the prompt's format, and on its wording if it has one."""
    first, second = ("output", "input") if prompt.method == "channel" else ("input", "output")
    between, within = ("\n\n\n", "\n") if prompt.separator == "newline" else (" ", " ")
    example = f"{{{first}}}{within}{{{second}}}"
    plain = (
        f"each written as {code(repr(example))} and joined by {code(repr(between))}. Inputs and "
        "outputs are tokenised apart, each with the separator before it."
    )
    chat = (
        f"in the model's chat template, with each {first} as the user's turn and each {second} as "
        "the assistant's."
    )
    formats = {False: plain, True: chat, "auto": f"{chat} If it has no template, they come {plain}"}
    correction = ", less its loss for the input `N/A`" if prompt.method == "pmi" else ""
    yield (
        f"In at most {prompt.window} tokens, a prompt is up to {prompt.k} demonstrations and then "
        f"the query, {plain if encoder_decoder else formats[prompt.chat]} The answer is the option "
        f"with the lowest mean loss on the query's {second}{correction}. `shotcaller.json` holds "
        "this format."
    )
    if encoder_decoder:
        yield (
            f"The encoder reads the prompt up to the query's {first}. The decoder's target is the "
            f"{second} alone, with no separator and no end token."
        )
    if wording := {key: getattr(prompt, key) for key in WORDING_KEYS if getattr(prompt, key)}:
        yield " ".join(["`Predictor` applies this wording.", *map(_MEANINGS.__getitem__, wording)])
        yield fenced("yaml", as_yaml(wording))
    if len(prompt.named_tasks) > 1:
        yield f"Give it a `task=` of {listing(list(map(code, prompt.named_tasks)))}."
    tasks = (OTHER_TASKS, *prompt.named_tasks)
    if columns := {code(name): None for task in tasks for name in prompt.wording(task).columns}:
        yield f"Give each input as a mapping with `input` and {listing(columns)}."
