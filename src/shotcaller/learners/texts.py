"""Text as tokenizers and encodings accept it."""

import re

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which JSON can spell and UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)
