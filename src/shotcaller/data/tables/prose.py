"""How much of a text is prose: not numbers, names, punctuation or symbols."""

import gzip
import importlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from shotcaller.data.tables.settings import TableSettings
from shotcaller.errors import ShotcallerError, missing_extra

ProseShare = Callable[[str], float]

# A number with its separators, a word or dotted name, or a run of one mark.
_TOKEN = re.compile(r"\d[\w.,:/]*\w|\w+(?:(?:'|\.|::)\w+)*\+*|(\S)\1*")
_IDENTIFIER = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]")
_NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
    fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy
    eighty ninety hundred thousand million billion trillion"""
_NUMBERS = frozenset(_NUMBER_WORDS.split())
_NOT_PROSE = frozenset({"NUM", "PROPN", "PUNCT", "SPACE", "SYM", "X"})
_SPACY_CHARACTERS = 100_000  # spaCy refuses a very long text, and this much decides the share.


def prose_test(settings: TableSettings) -> ProseShare:
    """The function that gives a text's share of prose, by the chosen tagger."""
    if settings.tagger == "spacy":
        return partial(_spacy_share, _spacy_pipeline(settings.spacy_model))
    return builtin_share


def builtin_share(text: str) -> float:
    """The expected share of prose, from a list of common English words and each token's shape."""
    weights = list(chain.from_iterable(map(_weights, text.split())))
    return sum(weights) / max(len(weights), 1)


def is_english(texts: Sequence[str]) -> bool:
    """Whether about half of the words, in a sample of the texts, are common English ones."""
    sample = " ".join(text[:500] for text in texts[:: max(len(texts) // 500, 1)]).lower()
    words = re.findall(r"[^\W\d_]{2,}", sample)
    return sum(len(word) for word in words if word in _common_words()) >= 0.5 * sum(map(len, words))


@lru_cache(maxsize=20_000)
def _weights(word: str) -> tuple[float, ...]:
    word = unicodedata.normalize("NFC", word).replace("’", "'")
    return tuple(_weight(token[0]) for token in _TOKEN.finditer(word))


def _weight(token: str) -> float:
    """About how often the paper's tagger calls such a token prose."""
    lower = token.lower()
    if lower in _NUMBERS or not token[0].isalpha():
        return 0.0
    if lower.partition("'")[0] in _common_words() or lower.endswith("n't"):
        return 1.0
    if _IDENTIFIER.search(token):
        return 0.75
    return 0.5 if token.islower() or token.isupper() else 0.25


@cache
def _common_words() -> frozenset[str]:
    listed = gzip.decompress(Path(__file__).with_name("english.txt.gz").read_bytes())
    return frozenset(word for word in listed.decode().split() if len(word) > 1 or word in "ai")


def _spacy_share(pipeline: Any, text: str) -> float:
    # In lower case, as in the paper: the tagger takes most capitalised cells for names.
    tokens = pipeline(unicodedata.normalize("NFC", text[:_SPACY_CHARACTERS]).lower())
    return sum(token.pos_ not in _NOT_PROSE for token in tokens) / max(len(tokens), 1)


@cache
def _spacy_pipeline(model: str) -> Any:
    try:
        spacy = importlib.import_module("spacy")
    except ImportError:
        raise ShotcallerError(
            f"{missing_extra('tagger=spacy', 'spacy')}, then `python -m spacy download {model}`."
        ) from None
    try:
        return spacy.load(model, exclude=["lemmatizer", "ner", "parser"])
    except OSError:
        raise ShotcallerError(
            f"spaCy has no model {model!r}: run `python -m spacy download {model}`, or change "
            "spacy_model."
        ) from None
