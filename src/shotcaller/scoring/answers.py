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
"""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest

import regex

from shotcaller.data.records import EvalTask, Example

_BETWEEN_EXAMPLES = 3  # line breaks
_SPACE = re.compile(r"\s+")
Word = str | Decimal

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
        return text
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0])


@lru_cache(maxsize=1 << 16)
def words(answer: str) -> tuple[Word, ...]:
    """SQuAD's normalisation (no case, punctuation or articles), for any script and for numbers.

    A number keeps its value: 3.5kg is 3.50 kg, and not 35kg. A script that is written without
    spaces gives one word for each character.
    """
    text = _THOUSANDS_SPACE.sub(",", answer)
    text = _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text)
    text = _FEET.sub(" ft ", _INCHES.sub(" in ", _MEGA.sub("mega", text)))
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).casefold())
    text = _SIGNED_CURRENCY.sub(r"\2\1", _DASH.sub("-", text.translate(_SPELLINGS)))
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text)
    tokens = list(_TOKEN.finditer(_SPACED_OPERATOR.sub(r"\1", text)))
    kept = [
        _word(token)
        for token, following in zip_longest(tokens, tokens[1:])
        if not _is_article(token, following)
    ]
    # Otherwise "*", "?" and no answer at all would match one another.
    return tuple(kept) or (text.strip(),)


def _is_article(token: regex.Match[str], following: regex.Match[str] | None) -> bool:
    """An article comes before a word: the "a" of "vitamin A" or "A+" is none."""
    if token[0] == "a" and _AFTER_THE_LETTER_A.match(token.string, token.end()):
        return False
    return token[0] in _ARTICLES and following is not None and following[0][0].isalnum()


def _word(token: regex.Match[str]) -> Word:
    text, number = str(token[0]), str(token["number"] or "")
    if not number:
        return text if token["grade"] else text.translate(_JOINERS) or text
    sign = "-" if token["sign"] == "-" else ""
    if _VALUE.fullmatch(number):
        return Decimal(sign + number.replace(",", ""))
    return sign + number
