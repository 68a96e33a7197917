"""From what a server sent to an answer, or to the reason why there is none."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self

from shotcaller.learners.served.questions import Question
from shotcaller.scoring.records import Miss

# A chat template may open the thoughts itself, and a limit may cut them off.
_THOUGHTS = re.compile(
    r"^.*(?:</(?:think|thinking|thought)>|\[/THINK\]|<\|channel\|>final<\|message\|>)"
    r"|(?:<(?:think|thinking|thought)>|\[THINK\]|<\|channel\|>analysis).*",
    re.DOTALL,
)
_FENCE = re.compile(r"^```\w*\s+|\s*```$")
_WRAPPING = " \t\r\n*_`\"',;:!()[]\u2018\u2019\u201c\u201d\u3002"
_JOINER = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")
_LEAD_IN = re.compile(r"^(?:[\w *#]{1,30}:|(?:the )?(?:\w+ )?(?:answer|label|option) is)", re.I)
_OPENING = re.compile(r"[.,;:!)]\**\s")
_NEGATION = re.compile(r"\b(?:not?|non|never|neither|nor|cannot|unable|sorry)\b|n['\u2019]t\b")
_SHORTEST_MENTION = 3  # "a", "no" and "1" stand in any sentence


@dataclass(frozen=True)
class Reply:
    """What the model wrote for one row, without its thoughts. The cache holds these.

    Attributes:
        input_tokens, output_tokens: Of all the requests that it took.
        k, cut: The demonstrations that it had, and about how many tokens its input lost.
    """

    text: str
    ending: Literal["whole", "cut_off", "refused"] = "whole"
    input_tokens: int = 0
    output_tokens: int = 0
    had_thoughts: bool = False
    k: int = 0
    cut: int = 0

    @classmethod
    def of(cls, completion: Mapping[str, Any]) -> Self:
        """Its tokens are 0 where the server has counted none."""
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        message, reason = choice.get("message") or {}, choice.get("finish_reason")
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if "text" in part)
        text, thoughts = _THOUGHTS.subn("", str(content))
        hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        thinks = thoughts or hidden or message.get("reasoning_content") or message.get("reasoning")
        read = usage.get("prompt_tokens") or 0
        # Some APIs count the thoughts only in the total.
        written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
        if message.get("refusal") or reason in ("content_filter", "refusal"):
            return cls(message.get("refusal") or text, "refused", read, written, bool(thinks))
        ending: Any = "cut_off" if reason == "length" else "whole"
        return cls(text.strip(), ending, read, written, bool(thinks))

    def answer_to(self, question: Question) -> tuple[str, Miss | None]:
        """One of the options or a free-form answer, or else "" and the cause."""
        if self.ending == "refused":
            return "", "refused"
        first, has_ended, _ = self.text.partition(question.end)
        if self.ending == "cut_off":
            # Only what has ended counts: "card" may have been about to become "card arrival".
            if question.options:
                first = _named(
                    _in_json(self.text) or (first if has_ended else ""), question.options
                )
                return (first, None) if first else ("", "cut_off")
            return (first.strip(), None) if has_ended else ("", "cut_off")
        if not self.text:
            return "", "empty"
        answer = matched(self.text, question.options) if question.options else first.strip()
        return (answer, None) if answer else ("", "unmatched")


def matched(text: str, options: tuple[str, ...]) -> str:
    """The one option that a whole reply gives, or "". Where it leaves a doubt, it gives none."""
    text = _in_json(text) or text
    if option := _named(text, options):
        return option
    lines = [
        _named(line, options) or _named(_LEAD_IN.sub("", line), options)
        for line in text.splitlines()
    ]
    if found := set(filter(None, lines)):
        return found.pop() if len(found) == 1 else ""
    by_spelling, mention = _spellings(options)
    plain = _plain(text)
    mentioned = {by_spelling[found] for found in mention.findall(plain)}
    long = {option for option in mentioned if len(option) >= _SHORTEST_MENTION}
    if opening := _named(_OPENING.split(text, maxsplit=1)[0], options):
        rivals = long | {word for word in re.findall(r"\w+", text) if word in options}
        return opening if rivals <= {opening} else ""
    return long.pop() if len(long) == 1 and not _NEGATION.search(mention.sub("", plain)) else ""


def _in_json(text: str) -> str:
    """The only value of a JSON object, or ""."""
    with suppress(ValueError, AttributeError, RecursionError):
        [value] = json.loads(_FENCE.sub("", text), parse_int=str, parse_float=str).values()
        return value if isinstance(value, str) else json.dumps(value)
    return ""


def _named(text: str, options: tuple[str, ...]) -> str:
    """The option that the text is, but for its case and the marks around it."""
    return text.strip() if text.strip() in options else _spellings(options)[0].get(_plain(text), "")


@lru_cache(maxsize=64)
def _spellings(options: Sequence[str]) -> tuple[dict[str, str], re.Pattern[str]]:
    """Each option by its plain spelling, or "" where two share one, and what finds them in text."""
    by_spelling: dict[str, str] = {}
    for option in options:
        if plain := _plain(option):
            by_spelling[plain] = "" if plain in by_spelling else option
    longest_first = map(re.escape, sorted(by_spelling, key=len, reverse=True))
    either = "|".join(longest_first) or "(?!)"
    return by_spelling, re.compile(rf"(?<![\w.+-])(?:{either})(?![\w+#]|\.\d)")


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _JOINER.sub(" ", folded.rstrip(f"{_WRAPPING}.").lstrip(_WRAPPING))  # .5 is not 5
