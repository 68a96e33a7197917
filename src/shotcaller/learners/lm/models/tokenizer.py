"""A Hugging Face tokenizer, as the prompt builder needs it."""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import locate_tokenizer
from shotcaller.learners.lm.models.chat_template import ChatTemplate
from shotcaller.learners.lm.models.tokenizer_rules import has_encoder
from shotcaller.learners.lm.prompts import Tokens
from shotcaller.learners.neural.tokenizing import read_tokenizer

# What a piece is tokenised after: the first of these that does not merge with its start.
_BEFORE_SPACE = ("a", "0", "§")
_BEFORE_WORD = ("\n", "\t", "§")


class HubTokenizer:
    """Implements `prompts.Tokenizer`, and leaves the tokenizer that it wraps as it is.

    Many tokenizers mark the start of each text that they are given, such as Llama 2's with a
    space. For those, a piece is tokenised behind a short anchor whose tokens are then dropped.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, for_encoder: bool = False) -> None:
        self._tokenizer = tokenizer
        bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        wants_bos = bos is not None and tokenizer.encode("a")[0] == bos
        self.start: Tokens = (bos,) if wants_bos else ()
        self.end: int = next((token for token in (eos, bos) if token is not None), 0)
        self._special = {
            number: token.content
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special
        }
        self.encoder_end: Tokens | None = None
        if for_encoder:
            self.encoder_end = tuple(tokenizer.encode("")[len(self.start) :])

        self._anchors = {text: self._encode(text) for text in _BEFORE_SPACE + _BEFORE_WORD}
        joined = self._encode("a") + self._encode("b") + self._encode("\nc")
        self._marks_starts = self._decode(joined) != "ab\nc"
        self.opening = " " if self._decode(self.encode(" a")) == "a" else ""

    @cached_property
    def chat(self) -> ChatTemplate | None:
        if self.encoder_end is not None or not self._tokenizer.chat_template:
            return None
        return ChatTemplate(self._tokenizer, self._encode_without)

    def encode(self, text: str) -> Tokens:
        return self._encode_without(text, self._special)

    def _encode_without(self, text: str, reserved: Mapping[int, str]) -> Tokens:
        """Splits any `reserved` token that the vocabulary would still make of its spelling."""
        tokens = self._encode_within(text)
        found = [reserved[token] for token in reserved.keys() & tokens]
        if spelled := [re.escape(word[0]) + f"(?={re.escape(word[1:])})" for word in found]:
            cuts = [match.end() for match in re.finditer("|".join(spelled), text)]
            parts = pairwise([0, *cuts, len(text)])
            return tuple(token for i, j in parts for token in self._encode_within(text[i:j]))
        return tokens

    def _encode_within(self, text: str) -> Tokens:
        if self._marks_starts:
            for anchor in _BEFORE_SPACE if text[:1].isspace() else _BEFORE_WORD:
                tokens, size = self._encode(anchor + text), len(self._anchors[anchor])
                if tokens[:size] == self._anchors[anchor]:
                    return tokens[size:]
        return self._encode(text)

    def decode(self, tokens: Tokens) -> str:
        # At the start of a text, a decoder may drop a space.
        anchor = self._anchors["a"] if self._marks_starts else ()
        return self._decode(anchor + tokens)[len(self._decode(anchor)) :]

    def _encode(self, text: str) -> Tokens:
        # A row that spells "<s>" or "<|endoftext|>" is still text.
        return tuple(
            self._tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True, verbose=False
            )
        )

    def _decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)


def load_tokenizer(name: str, revision: str | None = None) -> HubTokenizer:
    """The tokenizer of a Hub model or of a model folder."""
    folder = locate_tokenizer(name, revision)
    try:
        tokenizer = read_tokenizer(folder)
        # Given only config.json, transformers builds a tokenizer that knows no words.
        if not tokenizer.encode("a", add_special_tokens=False):
            raise ValueError("its vocabulary is empty")
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ShotcallerError(
            f"the tokenizer of {name} does not load ({str(error).splitlines()[0]}): "
            "save it into the model's folder with save_pretrained()"
        ) from error
    return HubTokenizer(tokenizer, has_encoder(folder))
