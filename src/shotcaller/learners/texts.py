"""Texts and labels, as tokenizers and models take them."""

import re

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which JSON can spell and UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)


def as_words(label: str) -> str:
    """A label as a model best reads it: `card_arrival` is "card arrival"."""
    return label.replace("_", " ").strip() or label
