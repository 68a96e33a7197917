"""A free-form answer as the words and numbers that it is compared by."""

import unicodedata
from decimal import Decimal
from functools import lru_cache

import regex

Word = str | Decimal

_ARTICLES = ("a", "an", "the")
# Compatibility forms are folded, so that full-width digits are digits. Not these: 2² is not 22.
_FOLDABLE = regex.compile(r"[^\p{dt=Super}\p{dt=Sub}\p{dt=Fraction}]+")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_SPELLINGS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{FRACTION SLASH}": "/",
        "\N{MODIFIER LETTER APOSTROPHE}": "'",
        "\N{ARABIC DECIMAL SEPARATOR}": ".",
        "\N{ARABIC THOUSANDS SEPARATOR}": ",",
    }
)
_DASH = regex.compile(r"\p{Pd}")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{No}}\p{{Nl}}]--{_UNSPACED}]"
_TOKEN = regex.compile(
    rf"""
    (?P<sign> (?<!{_LETTER}|[\d%)\]-]) [-+] \p{{Sc}}? )?
    (?P<number>
        (?: (?<!{_LETTER}|[\d.]) \. )? \d+
        (?: (?:[.,:/*^'_+-]|e[-+]?|[*^/][-+]) \d+ )*  # a date or a fraction stays in one piece
    )
    | {_UNSPACED} \p{{M}}*
    | {_LETTER}+ (?: ['\u2019.&-] {_LETTER}+ )* (?: \+\+ | \#(?!\w) )?  # don't, U.S.A, C++
    | (?<=[\d)]\ ?) [-+*/^] (?=\ ?[\d(])  # the operator of 2 + 3
    | [[\p{{Sm}}\p{{So}}]--[+|~\N{{DEGREE SIGN}}]]  # <, =, an emoji
    """,
    regex.VERBOSE | regex.VERSION1,
)
_VALUE = regex.compile(r"(?:(?:(?!0)\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?")
_JOINERS = str.maketrans("", "", "'\u2019.&-")


@lru_cache(maxsize=1 << 16)
def words(answer: str) -> tuple[Word, ...]:
    """SQuAD's normalisation (no case, punctuation or articles), for any script and for numbers.

    A number keeps its value: 3.5kg is 3.50 kg, and not 35kg. A script that is written without
    spaces gives one word for each character.
    """
    text = _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), answer)
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).casefold())
    text = _DASH.sub("-", text.translate(_SPELLINGS))
    found = [_word(token) for token in _TOKEN.finditer(text)]
    # An article comes before a word: the "a" of "5 A" or "vitamin A" is none.
    kept = [word for word in found[:-1] if word not in _ARTICLES] + found[-1:]
    # Otherwise "*", "?" and no answer at all would match one another.
    return tuple(kept) or (text.strip(),)


def _word(token: regex.Match[str]) -> Word:
    text, number = str(token[0]), str(token["number"] or "")
    if not number:
        return text.translate(_JOINERS) or text
    sign = "-" if (token["sign"] or "").startswith("-") else ""
    if _VALUE.fullmatch(number):
        return Decimal(sign + number.replace(",", ""))
    return sign + number
