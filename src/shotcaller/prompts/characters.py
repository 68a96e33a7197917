"""A tokenizer that needs no model."""

from shotcaller.prompts.records import Tokens


class Characters:
    """One token for each character, so that a prompt can be shown without a model's files."""

    start: Tokens = ()
    end = 0
    opening = ""

    def encode(self, text: str) -> Tokens:
        return tuple(map(ord, text))

    def decode(self, tokens: Tokens) -> str:
        return "".join(map(chr, tokens))
