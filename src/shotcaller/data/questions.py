"""When two rows ask the same."""

import unicodedata

from shotcaller.data.records import Example


def question(row: Example) -> str:
    """What a row asks, whatever its case, spacing and order of options.

    A hash of this text draws a file's demonstrations, so a change to it changes users' tasks.
    """
    return " ".join(" ".join([row.input, *sorted(row.options)]).casefold().split())


def comparable(text: str) -> bytes:
    """Text as it survives being copied into another data set: no case, spaces or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(folded.split()).encode("utf-8", "surrogatepass")
