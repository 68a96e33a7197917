"""Where a generated answer ends, and which part of an answer is scored."""

import re
import unicodedata

from shotcaller.data.records import EvalTask, Example

_BETWEEN_EXAMPLES = 3  # line breaks
_SPACE = re.compile(r"\s+")


def answer_end(task: EvalTask) -> str:
    """The line breaks that end a generated answer: one more in a row than any right answer has.

    With an `answer_pattern`, the model may work towards its answer until the example ends.
    """
    if task.answer_pattern:
        return "\n" * _BETWEEN_EXAMPLES
    rows = (row for row in (*task.rows, *task.pool) if not row.options)
    answers = (answer.strip() for row in rows for answer in row.answers if "\n" in answer)
    gaps = (gap.count("\n") for answer in answers for gap in _SPACE.findall(answer))
    return "\n" * min(max(gaps, default=0) + 1, _BETWEEN_EXAMPLES)


def as_scored(text: str, row: Example, pattern: str | None) -> str:
    """What a metric sees of a prediction or a right answer for this row.

    That is the last match of `pattern`, or its first group. Without a match, it is the whole text.
    """
    if not row.options:  # A model need not write accents and line ends as the file stores them.
        text = unicodedata.normalize("NFC", text).replace("\r\n", "\n")
    matches = [match for match in re.finditer(pattern, text) if match[0]] if pattern else []
    if not matches:
        return text
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0])
