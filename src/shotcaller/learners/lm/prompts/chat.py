"""The chat format: a system message, two turns for each demonstration, and the query's turn."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from shotcaller.learners.lm.prompts.plain import too_long
from shotcaller.learners.lm.prompts.records import ChatFormat, Query, TokenRequest, Tokens
from shotcaller.learners.lm.prompts.settings import PromptSettings

_UNUSUAL = "\ue000"  # a private character, whose tokens differ from those of any real answer
_PROBES = ("a", "0")


class _Probe(NamedTuple):
    """What a template writes for some demonstrations, found with two made-up queries.

    Running it costs time for every turn. So a row gets a short conversation, of the last
    demonstration alone, whose `short_start` is then exchanged for the whole one's `start`.
    """

    whole: Tokens  # the conversation with the first of `_PROBES`
    prefix: Tokens  # the part of it that no query changes
    start: Tokens
    short_start: Tokens | None  # None if the exchange does not give the whole conversation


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
        self._probes: dict[int, _Probe] = {}
        self.tokens = self._probe(self._k).prefix

    def query(self, text: str, outputs: Sequence[str], max_k: int | None = None) -> Query:
        pairs = [(output, text) if self._channel else (text, output) for output in outputs]
        asked = [(turn, self._chat.encode_answer(answer)) for turn, answer in pairs]
        return self._fit(asked, self._k if max_k is None else max_k, spare=0)

    def open_query(self, text: str, answer_tokens: int) -> Query:
        return self._fit([(text, ())], self._k, answer_tokens)

    def target_positions(self, query: Query) -> list[int]:
        # An answer's tokens are those that change when it is replaced.
        prompt, positions = self._probe(self._k).whole, list[int]()
        for at in range(1, 2 * query.k, 2):
            turns = [*self._turns[:at], _UNUSUAL, *self._turns[at + 1 :], _PROBES[0]]
            other = self._chat.encode(self._instruction, turns)
            end = len(prompt) - _common(prompt[::-1], other[::-1])
            positions += range(_common(prompt, other), min(end, query.requests[0].shared))
        return positions

    def _fit(self, asked: Sequence[tuple[str, Tokens]], k: int, spare: int) -> Query:
        """Drops the last demonstrations until each (user's turn, target) fits. No turn is split."""
        window = self._settings.window - spare
        while True:
            prompts = {turn: self._prompt(k, turn) for turn in dict(asked)}
            excess = max(len(prompts[turn]) + len(target) for turn, target in asked) - window
            if excess <= 0:
                break
            k = bisect_right(range(k), self._size(k) - excess, key=self._size) - 1
            if k < 0:
                longest = max(len(target) for _, target in asked)
                raise too_long(self._settings, longest + spare, bool(self._instruction))
        shared = min(_common(self.tokens, prompt[:-1]) for prompt in prompts.values())
        requests = (TokenRequest(shared, prompts[turn][shared:], target) for turn, target in asked)
        return Query(tuple(requests), k, cut_input=0, cut_left=0)

    def _size(self, k: int) -> int:
        return len(self._probe(k).whole)

    def _prompt(self, k: int, turn: str) -> Tokens:
        """The conversation of `k` demonstrations and then the user's `turn`."""
        probe, short = self._probe(k), self._written(max(k - 1, 0), k, turn)
        if probe.short_start is not None and short[: len(probe.short_start)] == probe.short_start:
            return probe.start + short[len(probe.short_start) :]
        return self._written(0, k, turn)

    def _probe(self, k: int) -> _Probe:
        if k not in self._probes:
            one, other = (self._written(0, k, turn) for turn in _PROBES)
            short, other_short = (self._written(max(k - 1, 0), k, turn) for turn in _PROBES)
            same_end = _common(one[::-1], short[::-1])
            start, short_start = one[: len(one) - same_end], short[: len(short) - same_end]
            joins = start + other_short[len(short_start) :] == other
            prefix = one[: _common(one, other)]
            self._probes[k] = _Probe(one, prefix, start, short_start if joins else None)
        return self._probes[k]

    def _written(self, first: int, end: int, turn: str) -> Tokens:
        return self._chat.encode(self._instruction, [*self._turns[2 * first : 2 * end], turn])


def _common(one: Tokens, other: Tokens) -> int:
    """The length of the start that both have."""
    size = min(len(one), len(other))
    if one[:size] == other[:size]:
        return size
    return next(at for at in range(size) if one[at] != other[at])
