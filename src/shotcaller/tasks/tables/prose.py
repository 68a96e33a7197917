"""How much of a text is prose: not numbers, names, punctuation, symbols or unknown words."""

import gzip
import importlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.tables.settings import TableSettings

ProseShare = Callable[[str], float]

# A word with its apostrophes, a number with its separators, a run of one mark.
_TOKEN = re.compile(r"\d[\w.,:/]*\w|\w+(?:['’]\w+)*|(\S)\1*")
_NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
    fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy
    eighty ninety hundred thousand million billion trillion"""
_NOT_PROSE = frozenset({"NUM", "PROPN", "PUNCT", "SPACE", "SYM", "X"})
_SPACY_CHARACTERS = 100_000  # spaCy refuses a very long text, and this much decides the share.


def prose_test(settings: TableSettings) -> ProseShare:
    if settings.tagger == "spacy":
        return partial(_spacy_share, _spacy_pipeline(settings.spacy_model))
    return builtin_share


def builtin_share(text: str) -> float:
    """The share of tokens that are common English words, in any case."""
    words = _common_words()
    tokens = [match[0] for match in _TOKEN.finditer(text.lower().replace("’", "'"))]
    prose = sum(token in words or _is_contraction(token, words) for token in tokens)
    return prose / len(tokens) if tokens else 0.0


def _is_contraction(token: str, words: frozenset[str]) -> bool:
    return "'" in token and (token.endswith("n't") or token.partition("'")[0] in words)


@cache
def _common_words() -> frozenset[str]:
    listed = gzip.decompress(Path(__file__).with_name("english.txt.gz").read_bytes())
    words = {word for word in listed.decode().split() if len(word) > 1 or word in "ai"}
    return frozenset(words.difference(_NUMBER_WORDS.split()))


def _spacy_share(pipeline: Any, text: str) -> float:
    # In lower case, as in the paper: the tagger takes most capitalised cells for names.
    tokens = pipeline(text[:_SPACY_CHARACTERS].lower())
    return sum(token.pos_ not in _NOT_PROSE for token in tokens) / max(len(tokens), 1)


@cache
def _spacy_pipeline(model: str) -> Any:
    try:
        spacy = importlib.import_module("spacy")
    except ImportError:
        raise ShotcallerError(
            "tagger=spacy needs spaCy: run `pip install 'shotcaller[spacy]'`, then "
            f"`python -m spacy download {model}`."
        ) from None
    try:
        return spacy.load(model, exclude=["lemmatizer", "ner", "parser"])
    except OSError:
        raise ShotcallerError(
            f"spaCy has no model {model!r}: run `python -m spacy download {model}`, or change "
            "spacy_model."
        ) from None
