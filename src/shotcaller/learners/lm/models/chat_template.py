"""A model's chat template, in which users' text never becomes a role marker."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import cycle
from os.path import commonprefix

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.prompts import Tokens

log = logging.getLogger(__name__)

# Scores must not depend on the day. Llama 3's templates fall back to this one.
_TODAY = datetime(2024, 7, 26)
# Stands inside a marker that a row spells, while the template runs. No valid text has it.
_ESCAPE = "\ud800"
_SYSTEM, _QUESTION, _ANSWER = "SystemProbe", "QuestionProbe", "AnswerProbe"
_WORDS = (_ANSWER, "bad")  # by which to see how an answer is tokenised
_CACHED_PIECES = 4096


class ChatTemplate:
    """Implements `prompts.ChatFormat`, with the tokens that `apply_chat_template` gives.

    `encode_text` tokenises text so that it holds none of the given tokens. A conversation is
    tokenised from marker to marker, so the turns that its prompts share are tokenised once.

    A template's cue for an answer is not always what it writes before one. It may stop short of a
    channel's name, or open a thought. So a prompt ends, and an answer is tokenised, as in a
    conversation that ends with the answer.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        encode_text: Callable[[str, Mapping[int, str]], Tokens],
    ) -> None:
        self._tokenizer, self._encode_text = tokenizer, encode_text
        self._source = _with_fixed_date(tokenizer.get_chat_template())
        self._cue = self._render("", [_QUESTION])
        self._exchange = self._render("", [_QUESTION, _ANSWER, _QUESTION])
        if _ANSWER not in self._exchange or _QUESTION not in self._cue:
            raise _unusable("it leaves turns out")

        # Some models do not declare their role markers as special.
        written = f"{self._source}{self._exchange}"
        markers = {
            number: token
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.content.strip() and (token.special or token.content in written)
        }
        self._markers = {number: token.content for number, token in markers.items()}
        self._numbers = {text: number for number, text in self._markers.items()}
        longest_first = sorted(markers.values(), key=lambda token: -len(token.content))
        self._marker = re.compile("|".join(re.escape(t.content) for t in longest_first) or "(?!)")
        self._strips_left = tuple(token.content for token in longest_first if token.lstrip)
        self._noted = False
        self._escape = lru_cache(_CACHED_PIECES)(self._escape_markers)
        self._piece = lru_cache(_CACHED_PIECES)(self._encode_piece)
        self._answer = lru_cache(_CACHED_PIECES)(self._encode_answer)
        self._cue_end, self._prompt_end, self._lead = self._way_to_an_answer()

    @property
    def departs_from_cue(self) -> bool:
        """Whether the cue, followed by an answer that is tokenised apart, gives other tokens."""
        lead = self._exchange.partition(_ANSWER)[0].removeprefix(self._cue)
        apart = [self._encode_text(lead * lead.isspace() + word, self._markers) for word in _WORDS]
        return self._cue_end != self._prompt_end or apart != list(map(self.encode_answer, _WORDS))

    @cached_property
    def stops(self) -> frozenset[int]:
        after_answer = self._exchange.partition(_ANSWER)[2].partition(_QUESTION)[0]
        marker = self._marker.search(after_answer)
        return frozenset([self._numbers[marker[0]]] if marker else [])

    def encode(self, instruction: str, turns: Sequence[str]) -> Tokens:
        if instruction and not self._has_system_role:
            instruction, turns = "", [f"{instruction}\n\n{turns[0]}", *turns[1:]]
        text = self._render(self._escape(instruction), list(map(self._escape, turns)))
        if not text.endswith(self._cue_end):
            raise _unusable("its cue for an answer changes with the conversation")
        return self._tokens(text.removesuffix(self._cue_end) + self._prompt_end)

    def encode_answer(self, text: str) -> Tokens:
        return self._answer(text) if text else ()

    def _way_to_an_answer(self) -> tuple[str, str, str]:
        """The end of the cue, what takes its place in a prompt, and the space before an answer."""
        try:
            answered = self._render("", [_QUESTION, _ANSWER])
        except ShotcallerError:  # it insists that the user speaks last
            answered = self._exchange
        before, found, _ = answered.partition(_ANSWER)
        if not (found and _QUESTION in before):
            raise _unusable("it leaves turns out")
        cue, way = (text.rpartition(_QUESTION)[2] for text in (self._cue, before))
        wholes = [self._tokens(_QUESTION + way + word) for word in _WORDS]
        is_cued = way.startswith(cue) and way.rstrip() == cue.rstrip()
        # White space goes with the answer where the two make one token.
        for kept in (cue if is_cued else way, way.rstrip(" "), way.rstrip()):
            prompt = self._tokens(_QUESTION + kept)
            if all(whole[: len(prompt)] == prompt for whole in wholes):
                same = len(commonprefix([cue, kept]))  # noqa: RUF071 (these are no paths)
                return cue[same:], kept[same:], way[len(kept) :]
        raise _unusable("an answer's first token would begin within the prompt")

    def _encode_answer(self, text: str) -> Tokens:
        opening = self._cue.removesuffix(self._cue_end) + self._prompt_end
        prompt = self._tokens(opening)
        whole = self._tokens(opening + self._lead + self._escape(text))
        if len(whole) > len(prompt) and whole[: len(prompt)] == prompt:
            return whole[len(prompt) :]
        # It begins with what joins the prompt's last token, such as a second line break.
        return self._encode_text(self._lead + text, self._markers)

    def _tokens(self, text: str) -> Tokens:
        starts = [marker.start() for marker in self._marker.finditer(text)]
        tokens: list[int] = []
        for start, end in zip([0, *starts], [*starts, len(text)], strict=True):
            piece = text[start:end]
            tokens += self._piece(
                piece.rstrip() if text.startswith(self._strips_left, end) else piece
            )
        return tuple(tokens)

    def _encode_piece(self, piece: str) -> Tokens:
        """The tokens of a marker, if there is one, and the text up to the next."""
        if _ESCAPE not in piece:
            return tuple(
                self._tokenizer.encode(
                    piece, add_special_tokens=False, split_special_tokens=False, verbose=False
                )
            )
        marker = self._marker.match(piece)
        text = piece[marker.end() if marker else 0 :].replace(_ESCAPE, "")
        opening = (self._numbers[marker[0]],) if marker else ()
        return opening + self._encode_text(text, self._markers)

    def _escape_markers(self, text: str) -> str:
        spelled = self._marker.search(text)
        if spelled and not self._noted:
            self._noted = True
            log.warning(
                "The data or the wording spells %r, a marker of the model's chat format. "
                "It is read as plain text.",
                spelled[0],
            )
        return self._marker.sub(lambda marker: _ESCAPE.join(marker[0]), text)

    @cached_property
    def _has_system_role(self) -> bool:
        try:
            if _SYSTEM in self._render(_SYSTEM, [_QUESTION]):
                return True
        except ShotcallerError:
            pass
        log.info("The chat template has no system role, so the instruction opens the first turn.")
        return False

    def _render(self, system: str, turns: Sequence[str]) -> str:
        messages = [{"role": "system", "content": system}] if system else []
        for role, text in zip(cycle(("user", "assistant")), turns):
            messages.append({"role": role, "content": text})
        try:
            written = self._tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=len(turns) % 2 == 1,
                tokenize=False,
                chat_template=self._source,
                enable_thinking=False,  # an option is scored as the answer, and not as a thought
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise _unusable(str(error).partition("\n")[0]) from error
        return str(written)


def _with_fixed_date(template: str) -> str:
    """Hides transformers' `strftime_now` behind a macro, since no function can be passed in."""
    if "strftime_now" not in template:
        return template
    parts = {f"%{code}": _TODAY.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpSTwxXyYzZ"}
    parts |= {f"%-{code}": str(int(parts[f"%{code}"])) for code in "dHIjm"}
    filters = "".join(f"|replace('{code}', '{text}')" for code, text in parts.items())
    return "{% macro strftime_now(text) %}{{ text" + filters + " }}{% endmacro %}" + template


def _unusable(cause: str) -> ShotcallerError:
    return ShotcallerError(f"the model's chat template fails ({cause}): set prompt.chat=false")
