"""A tokenizer that needs no model."""

from shotcaller.learners.lm.prompts.records import ChatFormat, Tokens


class Characters:
    """One token for each character, so that a prompt can be shown without a model's files."""

    start: Tokens = ()
    end = 0
    opening = ""
    encoder_end: Tokens | None = None
    chat: ChatFormat | None = None

    def encode(self, text: str) -> Tokens:
        return tuple(map(ord, text))

    def decode(self, tokens: Tokens) -> str:
        return "".join(map(chr, tokens))
