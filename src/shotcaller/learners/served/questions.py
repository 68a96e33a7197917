"""A row as a conversation, and as ever shorter ones for a context that it overflows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shotcaller.data.episodes import Episode, choose_demonstrations, rows_by_demonstrations
from shotcaller.data.records import Example
from shotcaller.hashing import digest
from shotcaller.learners.lm.prompts.wordings import INPUT, Wording
from shotcaller.learners.settings import LearnerSettings
from shotcaller.scoring.answers import answer_end

Message = dict[str, str]

_CHOOSE = "Answer the last message with exactly one of these, and nothing else:"
_ANSWER = "Reply with the answer alone, and no explanation."
_SPARE_TOKENS = 24  # beside an option: for JSON, or a few words around it
_KEPT_SHARE = 0.75
_SHORTEST_INPUT = 32  # characters
_BYTES_PER_TOKEN, _TOKENS_PER_MESSAGE = 4, 4


@dataclass(frozen=True)
class Question:
    """What a served model is asked for one row.

    Attributes:
        demos: Worded, as they are shown.
        values: Of the template's placeholders.
        options: The words to choose from. Without any, the answer is free-form and ends at `end`.
        room: The tokens that an answer may take, beside any thoughts.
        cut: About how many tokens the values have lost.
    """

    system: str
    demos: tuple[Example, ...]
    wording: Wording
    values: Mapping[str, str]
    options: tuple[str, ...]
    room: int
    end: str = "\n"
    cut: int = 0

    def messages(self, has_system_role: bool = True) -> list[Message]:
        """The instruction, two turns for each demonstration, and the query alone."""
        turns = [("system", self.system)]
        if not has_system_role:
            turns = [("user", self.system), ("assistant", "Understood.")]
        for demo in self.demos:
            turns += [("user", demo.input), ("assistant", demo.output)]
        turns.append(("user", self.wording.fill(self.values)))
        # Half a surrogate pair has no UTF-8.
        return [{"role": r, "content": text.encode(errors="replace").decode()} for r, text in turns]

    @property
    def digest(self) -> str:
        return digest(self.messages(), self.options, self.room)

    def shorter(self) -> "Question | None":
        """With fewer demonstrations or, once none is left, less of the input."""
        if self.demos:
            # The last ones stay, since retrieval puts the nearest there.
            kept = int(len(self.demos) * _KEPT_SHARE)
            return replace(self, demos=choose_demonstrations(self.demos[::-1], kept, "cover")[::-1])
        most = int(max(map(len, self.values.values())) * _KEPT_SHARE)
        if most < _SHORTEST_INPUT:
            return None
        lost = guessed_tokens("".join(text[most:] for text in self.values.values()))
        values = {name: text[:most] for name, text in self.values.items()}
        return replace(self, values=values, cut=self.cut + lost)


def questions_of(episodes: Sequence[Episode], settings: LearnerSettings) -> Iterator[Question]:
    """One for each row of each episode, in their order. No row is its own demonstration."""
    ends: dict[int, str] = {}  # by task, of which there may be one for many episodes
    for episode in episodes:
        task, wording, by_row = episode.task, settings.prompt.wording(episode.task.name), {}
        for part in rows_by_demonstrations(episode):
            demos = tuple(_worded(demo, wording) for demo in part.demos)
            for index in part.rows:
                row = task.rows[index]
                options = tuple(dict.fromkeys(word.strip() for word in wording.words(row.options)))
                if options:
                    rule, end = "\n".join([_CHOOSE, *options]), "\n"
                    room = max(len(word.encode(errors="replace")) for word in options)
                    room += _SPARE_TOKENS
                else:
                    # With a pattern, the model may work towards its answer.
                    rule, room = (
                        "" if task.answer_pattern else _ANSWER,
                        settings.eval.max_new_tokens,
                    )
                    end = ends[id(task)] = task.answer_end or ends.get(id(task)) or answer_end(task)
                system = "\n\n".join(filter(None, (wording.instruction.strip(), rule)))
                values = _values(row, wording)
                by_row[index] = Question(
                    system or "Answer the last message.", demos, wording, values, options, room, end
                )
        yield from (by_row[index] for index in episode.rows)


def guessed_tokens(text: str) -> int:
    """For where no server has counted them."""
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN)


def guessed_prompt_tokens(messages: Sequence[Message]) -> int:
    return sum(guessed_tokens(message["content"]) + _TOKENS_PER_MESSAGE for message in messages)


def _values(row: Example, wording: Wording) -> dict[str, str]:
    given = {INPUT: row.input, **wording.column_values(row)}
    return {name: given[name] for name in wording.placeholders}


def _worded(demo: Example, wording: Wording) -> Example:
    return Example(wording.fill(_values(demo, wording)), wording.words([demo.output])[0].strip())
