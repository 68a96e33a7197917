"""A user's own rows against a language model's tokenizer and window, before it is loaded."""

from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import accumulate

from shotcaller.data.episodes import may_lack_a_label
from shotcaller.data.records import EvalTask, Example, labels_of
from shotcaller.learners.lm.prompts.settings import METAICL_EXAMPLE_TOKENS
from shotcaller.learners.settings import LearnerSettings
from shotcaller.learners.vocabulary import Vocabulary
from shotcaller.scoring.answers import as_scored

# No prompt is built here, so these allow for separators, and for a chat template's own words.
_PLAIN_TOKENS, _CHAT_TOKENS, _CHAT_OPENING = 8, 16, 64
_MEASURED_ROWS = 300  # the longest in bytes
_MOST_BYTES = 16_000  # of a row that are tokenised


def check_texts(settings: LearnerSettings, vocabulary: Vocabulary, task: EvalTask) -> None:
    """Refuses a task whose inputs the tokenizer cannot read, or whose answers it cannot write."""
    wording, rows, pattern = settings.prompt.wording(task.name), task.rows, task.answer_pattern
    shown = (*rows, *task.pool)
    read = [" ".join([row.input, *wording.column_values(row).values()]) for row in shown]
    vocabulary.check_inputs(task.name, read)
    vocabulary.check_options(task.name, [wording.words(row.options) for row in rows])
    written = [row for row in rows if not row.options]
    answers = [[as_scored(answer, row, pattern) for answer in row.answers] for row in written]
    vocabulary.check_answers(task.name, answers)


class Sizes:
    """Upper bounds on the tokens of one task's examples."""

    def __init__(self, settings: LearnerSettings, vocabulary: Vocabulary, task: str) -> None:
        self._prompt, self._vocabulary = settings.prompt, vocabulary
        self._wording, self._answer_tokens = (
            self._prompt.wording(task),
            settings.eval.max_new_tokens,
        )
        self._joints = _CHAT_TOKENS if self._prompt.chat else _PLAIN_TOKENS

    def may_be_cut(self, rows: Sequence[Example]) -> bool:
        """Whether MetaICL's limit, or else the window, may be too small for one of the rows."""
        limit = min(METAICL_EXAMPLE_TOKENS, self._room(rows))
        return any(size > limit for size in self._longest(rows, limit))

    def may_drop_a_label(self, task: EvalTask) -> bool:
        """Whether the demonstrations that are sure to fit the window may lack a label."""
        k, room = min(self._prompt.k, len(task.pool)), self._room(task.rows)
        sizes = nlargest(k + 1, self._longest([*task.rows, *task.pool], room // (k + 1)))
        # One of them is the query. The rows that were not measured each fit an equal share.
        sizes += [room // (k + 1)] * (k + 1 - len(sizes))
        fitting = sum(total <= room for total in accumulate(sizes)) - 1
        if fitting >= k or not k:
            return False
        return may_lack_a_label(task.pool, max(fitting, 0)) if labels_of(task.pool) else fitting < 1

    def _room(self, rows: Sequence[Example]) -> int:
        """What the window leaves for examples."""
        opening = self._vocabulary.length(self._wording.instruction)
        opening += _CHAT_OPENING if self._prompt.chat else 0
        spare = 0 if all(row.options for row in rows) else self._answer_tokens
        return self._prompt.window - opening - spare

    def _longest(self, rows: Sequence[Example], floor: int) -> Iterable[int]:
        """The sizes of the longest rows. No token is shorter than a byte, so most need no count."""
        for text in nlargest(_MEASURED_ROWS, map(self._text, rows), key=len):
            if len(text) + self._joints > floor:
                counted = self._vocabulary.length(text[:_MOST_BYTES].decode(errors="ignore"))
                yield counted + len(text[_MOST_BYTES:]) + self._joints

    def _text(self, row: Example) -> bytes:
        wording = self._wording
        filled = wording.fill({"input": row.input, **wording.column_values(row)})
        answer = max(wording.words(row.options) or [row.output], key=len)
        return f"{filled} {answer}".encode(errors="replace")
