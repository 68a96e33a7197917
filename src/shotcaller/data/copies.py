"""Which rows are near copies of each other, and which must therefore stay on one side of a split.

Nothing here is fuzzy: texts that differ in a word, a number or an operator are different texts.
"""

import hashlib
import html
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain

from shotcaller.data.records import EvalTask, Example, comparable, question
from shotcaller.wording import counted

logger = logging.getLogger(__name__)

_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufeff]")
# What a message gains or loses as it is passed on: links, handles, and the mark of a reply.
_TRIMMINGS = re.compile(
    r"""(?<!["'=/])(?:https?://|www\.|\b(?:t\.co|bit\.ly|pic\.twitter\.com)/)[!-~]+"""
    r"|(?:\bvia |\brt |(?<!\w))@\w+\b(?![\n(]|\.\w)|^\s*(?:(?:re|fwd?):\s*|rt\b)+|<br ?/?>"
)
_MAY_BE_TRIMMED = re.compile(r"[/@:<]|www|rt\b")  # a quick look that spares most texts the slow one
_EMOTICON = r"[:;]['-]?(?:[()]+|[DPdp]\b)"
# These may be all that tells two labels apart, so they count unless the answers agree.
_MOODS = re.compile(
    rf"{_EMOTICON}|<3\b|[\u2600-\u27bf\u2b00-\u2bff\ufe0f\U0001f000-\U0001faff]"
    r"|(?<!\S)#[^\W\d]\w*(?=(?:\s+#\w+){0,8}\s*$)"
)
_LEAST_LETTERS = 12  # in bytes. With fewer, a link or an emoji is itself the message.
_NO_LETTERS = re.compile(r"[\W\d_]+")
_WORD = re.compile(r"[^\W\d_][^\W\d_]|[^\W\d_][\u0300-\u036f\u0900-\u0eff]")
# Signs of code, a formula or an address, in which every mark counts but the end of a sentence.
_FORMAL = re.compile(
    r"[=+*^<>{}\[\]\\|`_\u00d7\u00f7]|\w\(|\w\w\.[a-z]\w|--?(?<!\S-)[a-z]|!(?<!\w!)\w"
    r"|^\S+(?: \S+)?;$|(?<![\w'])(?:\d+|[a-z])\s*[-\u2212/]\s*(?:[\d(]|[a-z]\b)"
)
_MAY_BE_FORMAL = re.compile(r"""[^\w\s.,?'"]|_|\.[a-z]""")  # likewise
_SENTENCE_ENDS = re.compile(
    r'(?:(?<=[^\W\d][^\W\d])[.!?]+|(?<=[\w)])[.?]+)(?=["\u201d]?(?:\s|$))|^["\u201c]|["\u201d]$'
)
# An address or a tag does not make a sentence formal: among plain words, a pause is only a pause.
_PAUSES = re.compile(
    r"(?:(?<=[\w)\]])[,:;?]|(?<=[^\W\d])!)+(?=\s+[^\W\d])|(?<=\S\S) [-\u2013\u2014](?= [^\W\d]{2})"
)
_LEAST_WORDS, _PLAIN_SHARE = 5, 0.7
_PUNCTUATION = re.compile(
    rf"({_EMOTICON}|\d[.,:;-]\s*(?=\d)|[.-](?=\d))|#(?=[^\W\d])"  # the group is kept
    r"""|[-.,!?;:"'()~\u00a1\u00ab\u00bb\u00bf\u060c\u061b\u061f\u06d4\u0964\u0965"""
    r"\u2010-\u201f\u3001\u3002\u300c-\u300f]"
)
# More variants than this, and than this share of a task, under several answers, are a template.
_MANY_VARIANTS, _TEMPLATE_SHARE = 8, 0.1


@lru_cache(maxsize=1 << 14)  # a run asks several times for each row of a few-shot task
def gist(text: str) -> bytes:
    """`comparable` text, less the punctuation, links and handles that do not change its sense."""
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", html.unescape(text)).casefold())
    plain = (_without(_TRIMMINGS, plain) if _MAY_BE_TRIMMED.search(plain) else plain).strip()
    if not _WORD.search(plain):
        return comparable(text)
    if _MAY_BE_FORMAL.search(plain) and _FORMAL.search(plain):
        words = _SENTENCE_ENDS.sub("", _PAUSES.sub("", plain)).split()
        is_prose = sum(map(str.isalpha, words)) >= max(_LEAST_WORDS, _PLAIN_SHARE * len(words))
        return comparable(" ".join(words) if is_prose else _SENTENCE_ENDS.sub("", plain))
    return comparable(_PUNCTUATION.sub(lambda found: found[1] or "", plain))


def gists(rows: Sequence[Example]) -> list[bytes]:
    """The gist of each input of a task, or its `comparable` text where the gist is a template's."""
    return _unless_templates(rows, [gist(row.input) for row in rows])


def _without(pattern: re.Pattern[str], text: str) -> str:
    rest, found = pattern.subn(" ", text)
    enough = found and len(_NO_LETTERS.sub("", rest).encode(errors="replace")) >= _LEAST_LETTERS
    return rest if enough else text


def _unless_templates(rows: Sequence[Example], keys: Sequence[bytes]) -> list[bytes]:
    """In "Is this link safe? https://...", asked of every row, the link is the input."""
    most = max(_MANY_VARIANTS, _TEMPLATE_SHARE * len(rows))
    templates = set()
    for common in (key for key, count in Counter(keys).items() if count > most):
        its = [row for row, key in zip(rows, keys, strict=True) if key == common]
        if len({comparable(row.input) for row in its}) > most and len({r.output for r in its}) > 1:
            templates.add(common)
    pairs = zip(rows, keys, strict=True)
    return [comparable(row.input) if key in templates else key for row, key in pairs]


@dataclass(frozen=True)
class Joined:
    """A task's rows by split, in sets that stay together, and how many were left out and why.

    Each row of a set that is more than exact repeats has the set's name as its `unit`.
    """

    splits: Mapping[str, Mapping[str, Sequence[Example]]]  # a set's key is its rows' least
    left_out: Counter[str]  # by "repeat", "near" (copy or group) or "bridge" (between groups)


@dataclass(frozen=True)
class _Row:
    example: Example
    key: str  # equal for exact repeats
    texts: tuple[bytes, ...]  # one of which is equal for near copies


def join(splits: Mapping[str, Sequence[tuple[str, Example]]], whole: Sequence[str] = ()) -> Joined:
    """Joins exact repeats, near copies and the rows of a group.

    Args:
        splits: Each row with a key that its exact repeats share. A row that belongs with a row of
            an earlier split is left out.
        whole: The splits that lose no row to their own rows.
    """
    examples = [row for _, row in chain(*splits.values())]
    texts = iter(_texts(examples))
    joined, left_out, keys, earlier = {}, Counter[str](), set[str](), set[bytes | str]()
    for split, pairs in splits.items():
        rows = []
        for key, example in pairs:
            row = _Row(example, key, (key.encode(), *next(texts)))
            if key in keys:
                left_out["repeat"] += 1
            elif example.group in earlier or not earlier.isdisjoint(row.texts):
                left_out["near"] += 1
            else:
                rows.append(row)
        keys.update(row.key for row in rows)
        earlier.update(tie for row in rows for tie in (*row.texts, row.example.group) if tie)
        joined[split] = _sets(rows, split in whole)
        left_out["bridge"] += len(rows) - sum(map(len, joined[split].values()))
    return Joined(joined, +left_out)


def with_units(rows: Sequence[Example]) -> list[Example]:
    """The rows in their order, each with its `unit` if it has near copies or a group."""
    keyed = [(hashlib.sha256(ascii(question(row)).encode()).hexdigest(), row) for row in rows]
    sets = join({"": keyed}, whole=[""]).splits[""].values()
    units = {(question(row), row.group): row.unit for row in chain(*sets) if row.unit}
    return [replace(r, unit=units.get((question(r), r.group))) if units else r for r in rows]


def without_twins(task: EvalTask) -> EvalTask:
    """The task with units on its rows, and with no near copy of one among its demonstrations."""
    texts, count = _texts([*task.rows, *task.pool]), len(task.rows)
    scored = set(chain(*texts[:count]))
    pool = [
        row for row, its in zip(task.pool, texts[count:], strict=True) if scored.isdisjoint(its)
    ]
    if twins := len(task.pool) - len(pool):
        logger.warning(
            "%s: left out %s with a near copy among the scored rows.",
            task.name,
            counted(twins, "demonstration"),
        )
    return replace(task, rows=with_units(task.rows), pool=pool)


class Copies:
    """Finds among some rows those that are a query's repeats, near copies or group.

    It never reads a query's answer, so texts that differ only in a mood always count as copies.
    """

    def __init__(self, rows: Sequence[Example]) -> None:
        self._by_options = len({frozenset(row.options) for row in rows}) > 1
        self._places = defaultdict[object, list[int]](list)
        strict, loose = (_unless_templates(rows, keys) for keys in _strict_and_loose(rows))
        for place, (row, *texts) in enumerate(zip(rows, strict, loose, strict=True)):
            for tie in self._ties(row, texts):
                self._places[tie].append(place)

    def of(self, query: Example) -> set[int]:
        """Their places."""
        ties = self._ties(query, [*chain(*_strict_and_loose([query]))])
        return {place for tie in ties for place in self._places.get(tie, ())}

    def _ties(self, row: Example, gists: Sequence[bytes]) -> set[object]:
        options = frozenset(map(comparable, row.options)) if self._by_options else None
        sets = (("group", row.group), ("unit", row.unit))
        texts = {(text, options) for text in (*gists, comparable(row.input))}
        return {*texts, *(tie for tie in sets if tie[1])}


def _strict_and_loose(rows: Sequence[Example]) -> tuple[list[bytes], list[bytes]]:
    """Each row's gist, and the same less its moods."""
    strict = [gist(row.input) for row in rows]
    return strict, [
        key if (text := _without(_MOODS, row.input)) is row.input else gist(text)
        for row, key in zip(rows, strict, strict=True)
    ]


def _texts(rows: Sequence[Example]) -> list[tuple[bytes, bytes]]:
    """For each row its gist, and its answer with the gist less its moods. Both have its options."""
    strict, loose = _strict_and_loose(rows)
    options = {its: b" ".join(sorted(map(comparable, its))) for its in {r.options for r in rows}}
    shared = len(set(options.values())) == 1  # and so no use in telling rows apart
    texts = []
    for row, one, two in zip(
        rows, *(_unless_templates(rows, k) for k in (strict, loose)), strict=True
    ):
        rest = b"\n" if shared else b"\n" + options[row.options]
        texts.append((one + rest, two + rest + b"\n" + comparable(row.output)))
    return texts


def _sets(rows: Sequence[_Row], whole: bool) -> dict[str, list[Example]]:
    """Copies join their groups, unless that would chain much of the task into one set.

    Every customer writes "Thanks!". Such a text is then kept in only one of its groups.
    """
    copies = _Sets(len(rows))
    firsts: dict[bytes | str, int] = {}
    for place, row in enumerate(rows):
        for text in row.texts:
            copies.join(place, firsts.setdefault(text, place))
    sets, dropped = copies, set[int]()
    if any(row.example.group for row in rows):
        sets = _Sets(len(rows))
        for place, row in enumerate(rows):
            if row.example.group:
                sets.join(place, firsts.setdefault(row.example.group, place))
        most = min(max(len(rows) // 20, 3 * max(sets.sizes)), len(rows) // 3)

        def order(place: int) -> tuple[str, str]:  # so that the order of the file moves no row
            return rows[place].key, rows[place].example.group or ""

        for first, *others in sorted(
            (sorted(places, key=order) for places in copies.members() if len(places) > 1),
            key=lambda places: order(places[0]),
        ):
            fits = sum(sets.sizes[root] for root in set(map(sets.root, (first, *others)))) <= most
            for place in others:
                if fits or not rows[place].example.group:
                    sets.join(place, first)
                elif sets.root(place) != sets.root(first) and not whole:
                    dropped.add(place)
    found: dict[str, list[Example]] = {}
    for places in sets.members():
        if its := [rows[place] for place in places if place not in dropped]:
            key, group = min((row.key, row.example.group or "") for row in its)
            if group:
                key = hashlib.sha256(ascii((key, group)).encode()).hexdigest()
            is_more = any(row.example.group or row.key != key for row in its)
            found[key] = [replace(r.example, unit=key[:12]) if is_more else r.example for r in its]
    return found


class _Sets:
    """Disjoint sets of the numbers below `count`."""

    def __init__(self, count: int) -> None:
        self._parents, self.sizes = list(range(count)), [1] * count

    def root(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            number = parent
        return number

    def join(self, one: int, other: int) -> None:
        if one != other and (one := self.root(one)) != (other := self.root(other)):
            small, large = sorted((one, other), key=self.sizes.__getitem__)
            self._parents[small] = large
            self.sizes[large] += self.sizes[small]

    def members(self) -> list[list[int]]:
        """Each set in order, and the sets in the order of their first numbers."""
        sets = defaultdict(list)
        for number in range(len(self._parents)):
            sets[self.root(number)].append(number)
        return list(sets.values())
