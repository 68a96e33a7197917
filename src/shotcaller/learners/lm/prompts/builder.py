"""From rows to requests: a task's wording, cut to size, in the plain or the chat format."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, Self

from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.prompts.chat import ChatDemonstrations
from shotcaller.learners.lm.prompts.plain import RESERVED_TOKENS, PlainDemonstrations, input_room
from shotcaller.learners.lm.prompts.records import Demonstrations, Query, Tokenizer, Tokens
from shotcaller.learners.lm.prompts.settings import OTHER_TASKS, PromptSettings
from shotcaller.learners.lm.prompts.wordings import INPUT

_BLANK_INPUT = "N/A"

Columns = Mapping[str, str]


class PromptBuilder:
    """Builds prompts, and tokenises each piece only once. `for_task` gives it a task's wording.

    A row is given as its input's `text`, its `outputs` under the task's own labels, and the
    `columns` that `wording.column_values` reads from it.
    """

    def __init__(self, tokenizer: Tokenizer, settings: PromptSettings) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.wording = settings.wording(OTHER_TASKS)
        self.chat = tokenizer.chat if settings.chat else None
        if settings.chat is True and not self.chat:
            raise ShotcallerError(
                "the model has no chat template for prompt.chat=true: set it to auto"
            )
        self._encode = cache(tokenizer.encode)
        self._frame_sizes: dict[tuple[str, str], int] = {}

    def for_task(self, name: str, **changes: Any) -> Self:
        """A builder for the named task, with some `changes` to the settings."""
        builder = copy(self)
        builder.settings = replace(self.settings, **changes) if changes else self.settings
        builder.wording = builder.settings.wording(name)
        return builder

    def for_generation(self, name: str) -> Self:
        """A builder for the task's rows without options, which have no labels and no channel."""
        return self.for_task(name, method="direct", labels=None)

    @property
    def ends_at_space(self) -> bool:
        """Whether a space, being the separator, ends a generated answer."""
        is_running_text = not self.chat and self.tokenizer.encoder_end is None
        return is_running_text and self.settings.separator == "space"

    def demonstrations(self, examples: Sequence[Example]) -> Demonstrations:
        """The shared prefix: the instruction, and then these rows with their answers."""
        pairs = []
        for row in examples:
            words = self.wording.words([row.output])
            text, _ = self._worded(row.input, self.wording.column_values(row), words)
            pairs.append((text, words[0]))
        return self._format(pairs)

    def that_fit(
        self, examples: Sequence[Example], ask: Callable[[Demonstrations], Query]
    ) -> Sequence[Example]:
        """The rows to show. A window drops the last, so retrieved ones lose their first instead."""
        settings = self.settings
        if not settings.retrieves or (settings.overflow == "cut_left" and not self.chat):
            return examples

        def fit_from(first: int) -> bool:
            return ask(self.demonstrations(examples[first:])).k == len(examples) - first

        if not examples or fit_from(0):
            return examples
        return examples[bisect_left(range(len(examples)), True, lo=1, key=fit_from) :]

    def ask(self, demos: Demonstrations, row: Example, answer_tokens: int) -> Query:
        """The requests that score a row's options or, if it has none, generate its answer."""
        columns = self.wording.column_values(row)
        if row.options:
            return self.query(demos, row.input, row.options, columns)
        return self.open_query(demos, row.input, answer_tokens, columns)

    def query(
        self,
        demos: Demonstrations,
        text: str,
        outputs: Sequence[str],
        columns: Columns | None = None,
        max_k: int | None = None,
    ) -> Query:
        """The requests that score each of `outputs` as the answer to `text`."""
        words = self.wording.words(outputs)
        text, cut = self._worded(text, columns, words)
        query = demos.query(text, words, max_k)
        if not all(request.target for request in query.requests):
            needs = "an input" if self.settings.method == "channel" else "an answer"
            raise ShotcallerError(
                f"there is nothing to score: prompt.method={self.settings.method} needs {needs} "
                "that is not empty"
            )
        return replace(query, cut_input=cut) if cut else query

    def blank_query(self, demos: Demonstrations, outputs: Sequence[str], k: int) -> Query:
        """PMI's correction: the same outputs after `k` demonstrations, without a row's text."""
        columns = dict.fromkeys(self.wording.columns, _BLANK_INPUT)
        return self.query(demos, _BLANK_INPUT, outputs, columns, max_k=k)

    def open_query(
        self, demos: Demonstrations, text: str, answer_tokens: int, columns: Columns | None = None
    ) -> Query:
        """The request after which up to `answer_tokens` tokens of an answer are generated."""
        spare = answer_tokens if self.tokenizer.encoder_end is None else 0
        text, cut = self._worded(text, columns, [""], spare)
        query = demos.open_query(text, answer_tokens)
        return replace(query, cut_input=cut) if cut else query

    def text(self, prompt: Tokens) -> str:
        """A whole prompt, as a person would read it."""
        start, decode = self.tokenizer.start, self.tokenizer.decode
        if self.chat:
            return decode(prompt)
        return decode(start) + decode(prompt[len(start) :]).removeprefix(self.tokenizer.opening)

    @property
    def _is_bare(self) -> bool:
        """Whether nothing follows an input, so that its tokens can be cut as MetaICL cuts them."""
        return self.wording.is_bare and not self.chat

    def _format(self, pairs: Sequence[tuple[str, str]]) -> Demonstrations:
        settings, instruction = self.settings, self.wording.instruction
        if self.chat:
            return ChatDemonstrations(self.chat, settings, instruction, pairs)
        return PlainDemonstrations(
            self.tokenizer, self._encode, settings, instruction, pairs, self._is_bare
        )

    def _worded(
        self, text: str, columns: Columns | None, words: Sequence[str], spare: int = 0
    ) -> tuple[str, int]:
        """The filled template, and how many tokens its values lost. Its own words all stay."""
        if self._is_bare:
            return text, 0
        given = {INPUT: text, **(columns or {})}
        values = {name: given[name] for name in self.wording.placeholders}
        free = self.settings.window - spare - self._frame_size() - RESERVED_TOKENS
        if free < 1:
            raise ShotcallerError(
                f"the instruction and the template leave an input no room in prompt.window="
                f"{self.settings.window}: shorten them, or raise prompt.window"
            )
        example = self.settings.example_limit
        limit = min(example - RESERVED_TOKENS, free) if example else free
        room = input_room(limit, [self._encode("\n" + word) for word in words])
        # No token is shorter than a byte, so a short row need not be tokenised here.
        if sum(len(value.encode()) for value in values.values()) <= room:
            return self.wording.fill(values), 0
        tokens = {name: self._encode(value) for name, value in values.items()}
        most = _longest_allowed(sorted(map(len, tokens.values())), room)
        cut = {name: whole for name, whole in tokens.items() if len(whole) > most}
        for name, whole in cut.items():
            # A cut may fall within a character.
            values[name] = self.tokenizer.decode(whole[:most]).rstrip("\ufffd")
        return self.wording.fill(values), sum(len(whole) - most for whole in cut.values())

    def _frame_size(self) -> int:
        """The tokens of a prompt without demonstrations, whose row has no text."""
        empty = self.wording.fill(dict.fromkeys(self.wording.placeholders, ""))
        key = (self.wording.instruction, empty)
        if key not in self._frame_sizes:
            if self.chat:
                frame = self.chat.encode(self.wording.instruction, [empty])
            else:
                frame = self._format([]).tokens + self._encode("\n\n\n" + empty)
            self._frame_sizes[key] = len(frame)
        return self._frame_sizes[key]


def _longest_allowed(sizes: Sequence[int], room: int) -> int:
    """The most tokens that any value may keep, so that values of these rising sizes fit `room`."""
    for done, size in enumerate(sizes):
        share = room // (len(sizes) - done)
        if size > share:
            return share
        room -= size
    return sizes[-1]
