"""What a model card says of a language model. A user's wording is shown only as code."""

from collections.abc import Iterator
from pathlib import Path

from shotcaller.learners.base import CardText
from shotcaller.learners.lm.models.tokenizer_rules import has_encoder, sees_images
from shotcaller.learners.lm.prompts import PromptSettings
from shotcaller.learners.lm.prompts.settings import OTHER_TASKS, WORDING_KEYS
from shotcaller.markdown import as_yaml, code, fenced
from shotcaller.wording import listing

_MEANINGS = {
    "instruction": "The instruction comes first.",
    "template": "The template wraps every input.",
    "labels": "The model sees each label's word, and `Predictor` takes and gives the labels.",
}
_LOAD = """\
from transformers import {loader}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = {loader}.from_pretrained("path/to/this/folder", dtype="float32")
"""


def card_text(prompt: PromptSettings, folder: Path, is_trained: bool) -> CardText:
    """What the card says of the language model in that folder."""
    encoder_decoder = has_encoder(folder)
    loader = "AutoModelForSeq2SeqLM" if encoder_decoder else "AutoModelForCausalLM"
    if sees_images(folder):
        loader = "AutoModelForImageTextToText"
    state = "fine-tuned to learn a task from demonstrations" if is_trained else "unchanged"
    front_matter = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["shotcaller", "few-shot", "in-context-learning"],
    }
    usage = [
        "Plain transformers loads the model too:",
        fenced("python", _LOAD.format(loader=loader)),
        *describe_prompt(prompt, encoder_decoder),
    ]
    return CardText(front_matter, f"The weights of {{base}}, {state}.", usage)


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
