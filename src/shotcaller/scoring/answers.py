"""Where a generated answer ends, which part of it is scored, and the words that it consists of.

`words` departs from SQuAD's script wherever that would give a wrong score:

    Rule                                   The same           Different
    Numbers compare by value and sign      1,000 and 1e3      35kg and -35kg
    Marks within a date or fraction count  1 / 2 and 1/2      1:30 and 130
    Other punctuation parts words          U.S. and US        C++ and C
    Symbols of mathematics count                              x<5 and x>5
    Units may differ by case or a mark     5' and 5 ft        5 mW and 5 MW
    The letter A is no article                                vitamin A and vitamin
    Accents count, however they are stored                    résumé and resume

A right answer with notation, which is numbers or formulas, adds the rules below. MetaICL's own
tasks go without them, so that their scores stay as they were published.

    A comma may be a decimal point         3,50 and 3.5       (3,50) and (3,5)
    Zeros count in codes and versions      3.10 and 3.1       Python 3.10 and Python 3.1
    A sign may be left out, not changed    $29.00 and 29      $5 and 5%
    Brackets, primes and bars count        x^{2} and x^2      (2+3)*4 and 2+3*4
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest

import regex

from shotcaller.data.catalogue import KINDS
from shotcaller.data.records import EvalTask, Example

_BETWEEN_EXAMPLES = 3  # line breaks
_SPACE = re.compile(r"\s+")
_METAICL_FILE = re.compile(r"([^/]+)_16_\d+_(?:train|test)\.jsonl$")

_ARTICLES = ("a", "an", "the")
# What follows the letter in "A1", "A, C", "A B" or "A or B", and never the article.
_AFTER_THE_LETTER_A = regex.compile(r"[\d,;/]|\s+(?:and|or|&|[a-z])(?![\w.&-]\w|\w)")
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
_SIGNED_CURRENCY = regex.compile(r"([-+])(\p{Sc})")
_THOUSANDS_SPACE = regex.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_SPACED_OPERATOR = regex.compile(r"(?<=\d) ([-+*/^]) (?=\d)")
# Units that differ only in case or punctuation: MW from mW, and inches from feet.
_MEGA = regex.compile(r"(?<=\d ?)M(?=(?:W|Wh|V|J|Pa)\b)")
_INCHES = regex.compile(r"""(?<=^[^"]*\d)"(?!\w)|(?<=\d)\u2032\u2032""")  # no closing quote
_FEET = regex.compile(r"(?<=^[^']*\d)'(?!\w)|(?<=\d)\u2032")
_OTHER_DIGIT = regex.compile(r"[^\D0-9]")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{No}}\p{{Nl}}]--{_UNSPACED}]"
_VARIABLE = rf"(?<!{_LETTER})[\p{{Latin}}\p{{Greek}}](?!{_LETTER})"
_TOKEN = regex.compile(
    rf"""
    (?P<sign> (?<!{_LETTER}|[\d%)\]-]) [-+] )?
    (?P<number>
        (?: (?<!{_LETTER}|[\d.]) \. )? \d+
        (?: (?:[.,:/*^'_+-]|e[-+]?|[*^/][-+]) \d+ )*  # a date or a fraction stays in one piece
    )
    | {_UNSPACED} \p{{M}}*
    | (?P<grade> [a-z]{{1,2}} [-\#] (?![\w-]) )  # B-, C#
    | {_LETTER}+ (?: ['\u2019.&_-] {_LETTER}+ )*  # don't, U.S.A
    | (?<=[\d)]\ ?) - (?=\ ?[\d(])  # (5) - 3
    | (?<=(?:[\d)}}]|{_VARIABLE})\ ?) [*/^] (?=\ ?(?:[-\d({{]|{_VARIABLE}))  # x/2
    | (?<![\w-]) - (?=[(\\\p{{Sm}}]|{_VARIABLE})  # -x, -\frac
    | !=
    | [[\p{{Sm}}\p{{So}}\p{{Sc}}\N{{PER MILLE SIGN}}]--[$|~\N{{DEGREE SIGN}}]]  # <, +, an emoji
    """,
    regex.VERBOSE | regex.VERSION1,
)
_GROUPED = r"(?!0)(?:\d{1,3}(?:,\d{3})+|\d\d?(?:,\d\d)+,\d{3})"  # 100,000 or India's 1,00,000
_VALUE = regex.compile(rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{{1,3}})?")
_JOINERS = str.maketrans("", "", "'\u2019.&_-")

_NOTATION = regex.compile(
    r"[\p{N}\p{Sm}*/^()\[\]{}\u2032\u2033]|(?<![\w'\u2019.])[b-z](?![\w.])|\b\p{L}['\u2019]+$"
)
_DECIMAL_COMMA = regex.compile(r"(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")
_COMMA_IN_LIST = regex.compile(r"(?<=[(\[{][-\d.,]+),(?!\d{3}\b)(?=[-\d.,]+[)\]}])")
_MINUS = regex.compile(
    rf"(?<={_VARIABLE}) ?- ?(?={_VARIABLE}|\()|(?<=(?<!\p{{L}})[nxyz]) ?- ?(?=\d)"
)
_SECOND_CURRENCY = regex.compile(r"(?<=\d) ?\p{Pd} ?\p{Sc}")  # of a range
_CURRENCY = regex.compile(r"\p{Sc}")
_SIGN_BEFORE = regex.compile(r"(?r)(\p{Sc}) ?")
_SIGN_AFTER = regex.compile(r" ?([\p{Sc}%])(?!\d)")
_OPENS_LIST = regex.compile(r"(?<=([(\[{]) ?)[-\d.]+ ?,")
_CLOSES_LIST = regex.compile(r"(?<=, ?)[-\d.]+ ?([)\]}])")
_WORD_BEFORE = regex.compile(r"(?r)(\p{L}+)[ -]?")
# After one of these, a number is an amount and no version.
_NO_NAMES = regex.compile(
    "a|about|and|approximately|are|around|at|by|costs?|equals|for|from|in|is|of|on|or|than|the|to"
    "|was|were|with|ph|rs|usd|eur|gbp|chf|jpy|cny|inr|cad|aud"
)
_MONTH = regex.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)")
_BRACKET = regex.compile(r"[()\[\]{}]")
_BRACKETS = regex.compile(r"[(\[{]((?:[^()\[\]{}]++|(?R))*+)[)\]}]")
_OPERATOR = r"[\p{Sm}*/^]"
_SUM = regex.compile(rf"[\w)] ?{_OPERATOR} ?[-\w(\\]")
_AFTER_OPERATOR = regex.compile(r"(?r)(?:[*/^\u00d7\u00f7\u2212]|[\d)] ?-)")
_BEFORE_OPERATOR = regex.compile(r"[*/^\u00d7\u00f7\p{No}]")
_ATOM = regex.compile(r" ?(?:[\d.]+|\p{L}) ?")
_PRIMES = regex.compile(
    rf"(?<!['\u2018]){_VARIABLE}(['\u2019\u2032]+)(?= ?(?:[(]|{_OPERATOR}|\.?$))"
)
_BARS = regex.compile(r"(?<![\p{L}|])\|(?! )([^|]+)(?<! )\|(?![\w|])")


@dataclass(frozen=True, eq=False)
class Number:
    """Equal to another of its value, unless their signs or a version's digits differ."""

    value: Decimal | str  # a date, a range or a code stays text
    sign: str  # a currency, %, or the bracket at the end of an interval
    is_version: bool

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Number) or self.value != other.value:
            return False
        if self.sign or other.sign:
            return self.sign == other.sign or not (self.sign and other.sign)
        spellings = {re.sub(r"\.0+$", "", str(number.value)) for number in (self, other)}
        return len(spellings) == 1 or not (self.is_version or other.is_version)


Word = str | Decimal | Number | tuple["Word", ...]


class PublishedText(str):
    """A text from one of MetaICL's own tasks."""

    __slots__ = ()


def answer_end(task: EvalTask) -> str:
    """The line breaks that end a generated answer: one more in a row than any right answer has.

    With an `answer_pattern`, the model may work towards its answer until the example ends.
    """
    if task.answer_pattern:
        return "\n" * _BETWEEN_EXAMPLES
    rows = (row for row in (*task.rows, *task.pool) if not row.options)
    answers = (answer.strip() for row in rows for answer in row.answers if "\n" in answer)
    gaps = (gap.count("\n") for answer in answers for gap in _SPACE.findall(answer))
    return "\n" * min(max(gaps, default=0) + 1, _BETWEEN_EXAMPLES)


def as_scored(text: str, row: Example, pattern: str | None) -> str:
    """What a metric sees of a prediction or a right answer for this row.

    That is the last match of `pattern`, or its first group. Without a match, it is the whole text.
    """
    if not row.options:  # A model need not write accents and line ends as the file stores them.
        text = unicodedata.normalize("NFC", text).replace("\r\n", "\n")
    matches = [match for match in re.finditer(pattern, text) if match[0]] if pattern else []
    if not matches:
        return PublishedText(text) if row.source and is_metaicl_file(row.source.file) else text
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0])


def is_metaicl_file(path: str) -> bool:
    """Whether it has the rows of one of MetaICL's own free-form tasks."""
    named = _METAICL_FILE.search(path) if "_16_" in path else None
    return named is not None and KINDS.get(named[1]) == "free-form"


def has_notation(answer: str) -> bool:
    """Whether the rules for numbers and formulas hold for this right answer, `as_scored`."""
    return not isinstance(answer, PublishedText) and _NOTATION.search(answer) is not None


@lru_cache(maxsize=1 << 16)
def words(answer: str, notation: bool) -> tuple[Word, ...]:
    """SQuAD's normalisation (no case, punctuation or articles), for any script and for numbers.

    A number keeps its value: 3.5kg is 3.50 kg, and not 35kg. A script that is written without
    spaces gives one word for each character.
    """
    text = _THOUSANDS_SPACE.sub(",", _SECOND_CURRENCY.sub("-", answer) if notation else answer)
    text = _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text)
    text = _FEET.sub(" ft ", _INCHES.sub(" in ", _MEGA.sub("mega", text)))
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).casefold())
    text = _SIGNED_CURRENCY.sub(r"\2\1", _DASH.sub("-", text.translate(_SPELLINGS)))
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text)
    text, plain = _SPACED_OPERATOR.sub(r"\1", text), text
    if notation:
        text = _COMMA_IN_LIST.sub(", ", _MINUS.sub("\N{MINUS SIGN}", text))
    tokens = [t for t in _TOKEN.finditer(text) if not (notation and _CURRENCY.match(t[0]))]
    kept: list[Word] = [
        _number(token, following, answer) if notation and token["number"] else _word(token)
        for token, following in zip_longest(tokens, tokens[1:])
        if not _is_article(token, following)
    ]
    if notation and kept:
        kept += _structure(text)
    # Otherwise "*", "?" and no answer at all would match one another.
    return tuple(kept) or (plain.strip(),)


def _is_article(token: regex.Match[str], following: regex.Match[str] | None) -> bool:
    """An article comes before a word: the "a" of "vitamin A" or "A+" is none."""
    if token[0] == "a" and _AFTER_THE_LETTER_A.match(token.string, token.end()):
        return False
    return token[0] in _ARTICLES and following is not None and following[0][0].isalnum()


def _word(token: regex.Match[str]) -> str | Decimal:
    text, number = str(token[0]), str(token["number"] or "")
    if not number:
        return text if token["grade"] else text.translate(_JOINERS) or text
    sign = "-" if token["sign"] == "-" else ""
    if _VALUE.fullmatch(number):
        return Decimal(sign + number.replace(",", ""))
    return sign + number


def _number(token: regex.Match[str], following: regex.Match[str] | None, answer: str) -> Word:
    text, digits, (start, end) = token.string, str(token["number"]), token.span()
    value = _word(token)
    is_day = len(digits) == 2 and _MONTH.search(text)
    if digits.isdecimal() and digits != "0" and digits.startswith("0") and not is_day:
        value = str(token[0])  # a code
    elif isinstance(value, str) and _DECIMAL_COMMA.fullmatch(digits):
        value = Decimal(value.replace(".", "").replace(",", "."))
    sign = (
        _SIGN_BEFORE.match(text, endpos=start)
        or _SIGN_AFTER.match(text, end)
        or _OPENS_LIST.match(text, start)
        or _CLOSES_LIST.match(text, start)
    )
    # A version follows a name, and has no unit.
    name = _WORD_BEFORE.match(text, endpos=start) if "." in digits else None
    is_version = name is not None and not _NO_NAMES.fullmatch(name[1])
    if is_version and following and not _NO_NAMES.fullmatch(following[0]):
        has_capital = regex.search(rf"\p{{Lu}}\p{{L}}*[ -]?{regex.escape(digits)}", answer)
        is_version = len(following[0]) > 2 and has_capital is not None
    return Number(value, sign[1] if sign else "", is_version)


def _structure(text: str) -> Iterator[Word]:
    """A further word for each prime, pair of bars and pair of brackets that shapes a formula."""
    for primed in _PRIMES.finditer(text):
        yield primed[0][0] + "'" * len(primed[1])
    for bars in _BARS.finditer(text):
        yield ("|", *words(bars[1], True))
    for pair in _BRACKETS.finditer(text, overlapped=True):
        before, after = text[: pair.start()].strip(), text[pair.end() :].strip(" .\n")
        is_operand = _AFTER_OPERATOR.match(before) or _BEFORE_OPERATOR.match(after)
        groups = (is_operand or _SUM.search(pair[1])) and not _ATOM.fullmatch(pair[1])
        if groups and (before or after):
            yield ("(", *words(_BRACKET.sub(" ", pair[1]), True))
