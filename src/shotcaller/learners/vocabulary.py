"""What a model's tokenizer makes of a user's texts, found without loading the model or torch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from shotcaller.errors import ShotcallerError
from shotcaller.learners.texts import without_surrogates

T = TypeVar("T")

_SAMPLE, _CHARACTERS = 300, 2000  # the rows of a task that are checked, and the start of each
# A text is unreadable with this share of unknown characters, and a task with this share of those.
_UNKNOWN_CHARACTERS, _UNREADABLE_ROWS = 1 / 3, 0.2
_UNANSWERABLE_ROWS = 0.05
_COMPARED_ROWS = 2000
_NO_SCRIPT = "\U00013000"  # a hieroglyph, which gives the unknown token if there is one
_REMEDY = "set model.name to one that knows these characters"


class Vocabulary:
    """The tokenizer of the model in `folder`, which messages call `name`.

    One that the `tokenizers` library cannot run is taken to have a token for each byte.
    """

    def __init__(self, folder: Path, name: str, lower_case: bool = False) -> None:
        self._name, self._lower_case, self._tokenizer = name, lower_case, _load(folder)
        self._unknown = self._unknown_token()

    def length(self, text: str) -> int:
        """In tokens, without the special ones."""
        if not self._tokenizer:
            return len(without_surrogates(text).encode())
        return len(self._encode(text))

    def check_inputs(self, task: str, texts: Sequence[str]) -> None:
        """Refuses a task of which it cannot read many inputs, or what tells them apart."""
        found = self._common(texts, self._is_unreadable, _UNREADABLE_ROWS) or self._merged(texts)
        if found:
            raise ShotcallerError(
                f"the tokenizer of {self._name} cannot read the text{_of(task)}, such as "
                f"{found[0][:40]!r}: {_REMEDY}"
            )

    def check_options(self, task: str, options: Sequence[Sequence[str]]) -> None:
        """Refuses a task whose rows often have options that differ only in unknown characters."""
        twins = cache(self._twins)  # most rows have the same
        if found := self._common(options, lambda its: twins(tuple(its)), _UNANSWERABLE_ROWS):
            one, other = self._twins(found[0])
            raise ShotcallerError(
                f"the tokenizer of {self._name} cannot write the options {one[:40]!r} and "
                f"{other[:40]!r}{_of(task)}, which are the same to it: give them other words with "
                f"prompt.labels, or {_REMEDY}"
            )

    def check_answers(self, task: str, answers: Sequence[Sequence[str]]) -> None:
        """Refuses a task with many rows of which it can write none of the right answers."""
        found = self._common(answers, lambda all_: all(map(self._lacks, all_)), _UNANSWERABLE_ROWS)
        if found:
            answer = found[0][0]
            raise ShotcallerError(
                f"the tokenizer of {self._name} cannot write the answers{_of(task)}, since it "
                f"lacks {self._lacks(answer)[:10]!r}, as in {answer[:40]!r}: {_REMEDY}"
            )

    def _common(self, rows: Sequence[T], is_faulty: Callable[[T], object], share: float) -> list[T]:
        """The faulty ones of an even sample of the rows, if they are more than that share of it."""
        size = 0 if self._unknown is None else min(len(rows), _SAMPLE)
        sample = (rows[at * len(rows) // size] for at in range(size))
        faulty = list(filter(is_faulty, sample))
        return faulty if len(faulty) > share * size else []

    def _is_unreadable(self, text: str) -> bool:
        """Emoji and other marks count only in a text that has nothing else."""
        text = text[:_CHARACTERS]
        counts = str.isalnum if any(map(str.isalnum, text)) else lambda mark: not mark.isspace()
        return sum(map(counts, self._lacks(text))) > _UNKNOWN_CHARACTERS * sum(map(counts, text))

    def _merged(self, texts: Sequence[str]) -> list[str]:
        """The texts that differ from another in unknown characters alone, if they are many."""
        texts = () if self._unknown is None else texts[:_COMPARED_ROWS]
        alike = defaultdict[tuple[int, ...], list[str]](list)
        for text in texts:
            if not text.isascii() and len(text) <= _CHARACTERS:
                alike[tuple(self._encode(text).ids)].append(text)
        repeated = (its for its in alike.values() if len(its) > 1)
        merged = [text for its in repeated if len(set(map(self._lacks, its))) > 1 for text in its]
        return merged if len(merged) > _UNREADABLE_ROWS * len(texts) else []

    def _twins(self, options: Sequence[str]) -> tuple[str, ...]:
        """Two of them that have the same unknown tokens, if any do."""
        seen: dict[tuple[int, ...], str] = {}
        for option in filter(self._lacks, options):
            if (first := seen.setdefault(tuple(self._encode(option).ids), option)) != option:
                return first, option
        return ()

    def _lacks(self, text: str) -> str:
        """The parts of the text that become the unknown token."""
        found = self._encode(text)
        spans = zip(found.ids, found.offsets, strict=True)
        return "".join(text[start:end] for token, (start, end) in spans if token == self._unknown)

    def _unknown_token(self) -> int | None:
        tokens = self._encode(_NO_SCRIPT).ids if self._tokenizer else ()
        return next((t for t in tokens if "unk" in self._tokenizer.id_to_token(t).lower()), None)

    def _encode(self, text: str) -> Any:
        text = without_surrogates(text.lower() if self._lower_case else text)
        return self._tokenizer.encode(text, add_special_tokens=False)


_vocabularies: dict[tuple[str, str], Vocabulary] = {}


def vocabulary_of(content: str, folder: Path, name: str, lower_case: bool = False) -> Vocabulary:
    """The same for all the points of a sweep whose files have the hash `content`."""
    if (content, name) not in _vocabularies:
        _vocabularies[content, name] = Vocabulary(folder, name, lower_case)
    return _vocabularies[content, name]


def _load(folder: Path) -> Any:
    with suppress(Exception):  # loading the model says what is wrong with its files
        if (path := folder / "tokenizer.json").is_file():
            from tokenizers import Tokenizer  # noqa: PLC0415

            tokenizer = Tokenizer.from_file(str(path))
        else:
            from shotcaller.learners.neural.tokenizing import read_tokenizer  # noqa: PLC0415

            tokenizer = read_tokenizer(folder).backend_tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a row that spells "<unk>" is still text
        return tokenizer
    return None


def _of(task: str) -> str:
    return f" of {task}" if task else ""
