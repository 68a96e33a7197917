"""The chat format: a system message, two turns for each demonstration, and the query's turn."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain

from shotcaller.prompts.plain import too_long
from shotcaller.prompts.records import ChatFormat, Query, Request, Tokens
from shotcaller.prompts.settings import PromptSettings

_UNUSUAL = "\ue000"  # a private character, whose tokens differ from those of any real answer


class ChatDemonstrations:
    """An instruction and (input, output) pairs as a conversation.

    A template may write a turn differently once others follow it. So each prompt is the whole
    conversation as the template writes it, and shares what it has in common with the prefix.
    """

    def __init__(
        self,
        chat: ChatFormat,
        settings: PromptSettings,
        instruction: str,
        pairs: Sequence[tuple[str, str]],
    ) -> None:
        self._chat, self._settings, self._instruction = chat, settings, instruction
        self._channel = settings.method == "channel"
        self._turns = list(chain.from_iterable(p[::-1] if self._channel else p for p in pairs))
        self._k = len(pairs)
        one, other = self._prompt(self._k, "a"), self._prompt(self._k, "0")
        self.tokens = one[: _common(one, other)]

    def query(self, text: str, outputs: Sequence[str], max_k: int | None = None) -> Query:
        pairs = [(output, text) if self._channel else (text, output) for output in outputs]
        asked = [(turn, self._chat.encode_answer(answer)) for turn, answer in pairs]
        return self._fit(asked, self._k if max_k is None else max_k, spare=0)

    def open_query(self, text: str, answer_tokens: int) -> Query:
        return self._fit([(text, ())], self._k, answer_tokens)

    def target_positions(self, query: Query) -> list[int]:
        # An answer's tokens are those that change when it is replaced.
        prompt, positions = self._prompt(self._k, "a"), list[int]()
        for at in range(1, 2 * query.k, 2):
            turns = [*self._turns[:at], _UNUSUAL, *self._turns[at + 1 :], "a"]
            other = self._chat.encode(self._instruction, turns)
            end = len(prompt) - _common(prompt[::-1], other[::-1])
            positions += range(_common(prompt, other), min(end, query.requests[0].shared))
        return positions

    def _fit(self, asked: Sequence[tuple[str, Tokens]], k: int, spare: int) -> Query:
        """Drops the last demonstrations until each (user's turn, target) fits. No turn is split."""
        window = self._settings.window - spare
        turns = {turn for turn, _ in asked}
        prompts = {turn: self._prompt(k, turn) for turn in turns}
        turn, target = max(asked, key=lambda pair: len(prompts[pair[0]]) + len(pair[1]))
        room = window - len(target)
        if len(prompts[turn]) > room:
            k = bisect_left(range(k), True, key=lambda n: len(self._prompt(n, turn)) > room) - 1
            if k < 0:
                raise too_long(self._settings, len(target) + spare, bool(self._instruction))
            prompts = {turn: self._prompt(k, turn) for turn in turns}
        shared = min(_common(self.tokens, prompt[:-1]) for prompt in prompts.values())
        requests = (Request(shared, prompts[turn][shared:], target) for turn, target in asked)
        return Query(tuple(requests), k, cut_input=0, cut_left=0)

    def _prompt(self, k: int, turn: str) -> Tokens:
        return self._chat.encode(self._instruction, [*self._turns[: 2 * k], turn])


def _common(one: Tokens, other: Tokens) -> int:
    """The length of the start that both have."""
    size = min(len(one), len(other))
    if one[:size] == other[:size]:
        return size
    return next(at for at in range(size) if one[at] != other[at])
