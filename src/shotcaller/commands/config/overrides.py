"""Overrides as people type them or a script passes them, in a form that Hydra composes.

Hydra's grammar turns the text 1.10 into the number 1.1, and cannot spell every Python value. So an
override may carry its value beside its text, and the composer then sets that value itself.
"""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Quote, QuotedString
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.errors import HydraException, OverrideParseException

from shotcaller.commands.config import wordings
from shotcaller.commands.config.keys import is_within
from shotcaller.errors import ShotcallerError
from shotcaller.redaction import public_override
from shotcaller.sweep_size import swept_texts

# Quoted text and ${...} are passed over; else a whole item that Hydra would not read as text.
_NOT_READ_AS_TEXT = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\$\{[^}]*\}
    |(?:^|(?<=[\[{,:]))\s*([-+]?(?:[\d_.]+(?:e[-+]?\d+)?|inf|nan)|true|false)(?=\s*(?:$|[\]},:]))""",
    re.VERBOSE | re.IGNORECASE,
)
_TEXT_MARK = "ReadAsText"  # in front of such an item, it makes a word of it
_NEEDS_NO_QUOTES = re.compile(r"(?!(?:null|true|false|inf|nan)$)[a-z_/][\w./-]*", re.I | re.ASCII)
_PLAIN_NUMBER = re.compile(r"[\w.]+=(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e-?\d+)?)", re.ASCII)
_INTERPOLATION = re.compile(r"\$\{[^{}]+\}")


@dataclass(frozen=True)
class Override:
    """One `key=value`. Where Hydra would misread the value in `text`, `literal` holds it."""

    text: str
    literal: tuple[Any] | None = None
    is_swept: bool = False  # even if it is the key's only value

    @property
    def key(self) -> str:
        return override_key(self.text)


@dataclass(frozen=True, kw_only=True)
class Range(Override):
    """An `interval(...)`, which stands for some values between its ends."""

    low: float
    high: float
    is_log: bool
    is_whole: bool


def override_key(text: str) -> str:
    """The key that an override sets, adds or deletes."""
    return text.partition("=")[0].lstrip("+~")


def typed_choices(text: str, parser: OverridesParser, text_keys: Collection[str]) -> list[Override]:
    """An argument of the command line as one override, or one for each value that it sweeps."""
    if wordings.is_wording(text):
        return list(map(Override, wordings.choices(text)))
    parsed = _parse(text, parser)
    key, _, value = text.partition("=")
    if parsed.is_interval_sweep():
        return [_range(text, parsed)]
    if parsed.input_line == text and is_within(override_key(text), text_keys):
        marked = _NOT_READ_AS_TEXT.sub(lambda m: f"{_TEXT_MARK}{m[1]}" if m[1] else m[0], value)
        if marked != value and not parsed.is_delete() and not re.match(r"\w+\(", value):
            texts = _texts(_parse(f"{key}={marked}", parser))
            return [
                Override(one.replace(_TEXT_MARK, ""), (_unmarked(_parse(one, parser).value()),))
                for one in texts
            ]
    return [Override(one) for one in _texts(parsed)]


def python_override(key: str, value: Any) -> Override:
    """The override that gives a key this Python value. A whole `${other.key}` follows that key."""
    if not isinstance(key, str) or not re.fullmatch(r"\+{0,2}\w[^=]*", key):
        raise ShotcallerError(f'{key!r} is not a key: write one such as "optim.lr"')
    value = _plain(key, value)
    if wordings.is_wording(f"{key}="):
        return Override(wordings.spelled_override(key, value))
    if isinstance(value, str) and _INTERPOLATION.fullmatch(value):
        return Override(f"{key}={value}")
    text = f"{key}={_spelled(value)}"
    is_literal = isinstance(value, list | dict) or text.endswith("'")
    return Override(text, (_escaped(value),) if is_literal else None)


def with_literal_number(override: Override) -> Override:
    """The same override, which carries its value if that is a plain number."""
    number = _PLAIN_NUMBER.fullmatch(override.text)
    return (
        replace(override, literal=(json.loads(number[1]),))
        if number and not override.literal
        else override
    )


def quoted(value: str) -> str:
    """Text as Hydra's grammar quotes it."""
    return QuotedString(value, Quote.single).with_quotes()


def _parse(text: str, parser: OverridesParser) -> HydraOverride:
    key, equals, value = text.partition("=")
    attempts = [text]
    if equals and not re.search(r"^[\[{'\"]|,|^\w+\(.*\)$", value):
        # Hydra's grammar refuses ordinary paths, such as ~/données or "tasks (2).csv".
        attempts.append(f"{key}={quoted(value)}")
    for attempt in attempts:
        try:
            return parser.parse_overrides([attempt])[0]
        except (OverrideParseException, HydraException):
            continue
    raise ShotcallerError(
        f"cannot read {public_override(text)}: write key=value, key=a,b or key=[a,b], "
        "with quotes around a value that has unusual characters, as in \"key=['é']\""
    )


def _range(text: str, parsed: HydraOverride) -> Range:
    span = parsed.value()
    assert isinstance(span, IntervalSweep)
    assert span.start is not None and span.end is not None
    low, high, is_log = span.start, span.end, "log" in span.tags
    if other := span.tags - {"log"}:
        raise ShotcallerError(f"{text} has the unknown tag {min(other)}: the only one is log")
    if not (0 if is_log else -math.inf) < low < high < math.inf:
        ends = "both above 0" if is_log else "both finite"
        raise ShotcallerError(f"{text} is no range: give a lower and then a higher end, {ends}")
    return Range(text, low=low, high=high, is_log=is_log, is_whole=isinstance(low, int))


def _texts(override: HydraOverride) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    key = override.get_key_element()
    if override.is_hydra_override():
        raise ShotcallerError(f"{key} cannot be swept: give one value")
    has_no_step = override.is_range_sweep() and not getattr(override.value(), "step", 1)
    is_a_list = override.is_discrete_sweep() and not has_no_step
    values = swept_texts(override) if is_a_list else []
    if not values:
        typed = public_override(str(override.input_line))
        raise ShotcallerError(f"{typed} sweeps over no list of values: write {key}=a,b,c")
    return [f"{key}={value}" for value in dict.fromkeys(values)]


def _map_text(value: Any, change: Callable[[str], str], keys_too: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            _map_text(key, change) if keys_too else key: _map_text(item, change, keys_too)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_text(item, change, keys_too) for item in value]
    return change(value) if isinstance(value, str) else value


def _unmarked(value: Any) -> Any:
    return _map_text(value, lambda text: text.replace(_TEXT_MARK, ""), keys_too=True)


def _escaped(value: Any) -> Any:
    """A script's text stays text, also where it holds OmegaConf's `${`."""
    return _map_text(value, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def _plain(key: str, value: Any) -> Any:
    """As JSON's types, from paths, tuples, ranges and NumPy's values too."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {_plain(key, name): _plain(key, item) for name, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return [_plain(key, item) for item in value]
    raise ShotcallerError(
        f"{key} cannot be a {type(value).__name__}: give text, a number, a list or a dict"
    )


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_spelled(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, str):
        return value if _NEEDS_NO_QUOTES.fullmatch(value) else quoted(_escaped(value))
    return (
        str(value) if isinstance(value, float) and not math.isfinite(value) else json.dumps(value)
    )
