"""Candidates called by what tells them apart. Their stored names stay whole."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from shotcaller.roles import Role, role_of

# A value that opens with a quote or a brace, such as a template, is one word up to the next key.
_WORD = re.compile(r'[\w.]+=["{].*?(?= [\w.]+=|$)|\S+')
_SHORT_ENOUGH = 32
_FINE_TUNED = "fine-tuned"

Words = Sequence[str]


@dataclass(frozen=True)
class ShortNames:
    """What to call some candidates where they stand together."""

    of: Mapping[str, str]  # by whole name; no two are the same
    shared: str = ""  # what the short names leave out, as sentences

    def shorten(self, text: str) -> str:
        """The text, with the short name in the place of each whole one."""
        return self._whole.sub(lambda match: self.of[match[0]], text) if self.shared else text

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        # One name may begin another.
        return re.compile("|".join(map(re.escape, sorted(self.of, key=len, reverse=True))))


def short_names(names: Iterable[str]) -> ShortNames:
    """Leaves out the settings that all of some long names share. A name may come more than once."""
    whole = list(dict.fromkeys(names))
    as_they_are = ShortNames({name: name for name in whole})
    if len(whole) < 2 or max(map(len, whole)) <= _SHORT_ENOUGH or "=" not in "".join(whole):
        return as_they_are
    words = [_WORD.findall(name) for name in whole]
    shared, training = _common(words), _shared_training(words)
    if any(set(name) <= set(shared) for name in words):
        shared = shared[1:]  # the model is all that is left to call that one by
    labels = [_label(name, shared, training) for name in words]
    if not all(labels) or len(set(labels)) < len(labels):
        return as_they_are
    left_out = {"All candidates": shared, "Fine-tuned means": training}
    sentences = (f"{title}: {' '.join(some)}." for title, some in left_out.items() if some)
    return ShortNames(dict(zip(whole, labels, strict=True)), " ".join(sentences))


def has_words(name: str, part: str) -> bool:
    """Whether a whole name has every word of `part`, which may be a short name."""
    words = _WORD.findall(name)
    implied = [_FINE_TUNED] if _has_learning_rate(words) else []
    return {*words, *implied}.issuperset(_WORD.findall(part))


def _has_learning_rate(name: Words) -> bool:
    """Such a name's training may be shortened to one word."""
    return any(word.startswith("optim.lr=") for word in name)


def _common(names: Sequence[Words]) -> list[str]:
    return [word for word in names[0] if all(word in name for name in names)]


def _shared_training(names: Sequence[Words]) -> list[str]:
    """The data and the settings of every trained candidate, where others are untuned."""
    untuned = [name for name in names if "untuned" in name]
    # A name that has the word already would have it twice, and in two senses.
    trained = [name for name in names if _has_learning_rate(name) and _FINE_TUNED not in name]
    if not untuned or not trained or len(untuned) + len(trained) != len(names):
        return []
    others = {word for name in untuned for word in name}
    after_model = _common([name[1:] for name in trained])
    return [word for word in after_model if word not in others and _is_of_training(word)]


def _is_of_training(word: str) -> bool:
    """The training data and its keys are written without `train_data.`, and so have no role."""
    key = word.partition("=")[0]
    return key != "wording" and role_of(key) in (Role.TRAINING, Role.TRAINING_DATA, None)


def _label(name: Words, shared: Words, training: Words) -> str:
    words = (_FINE_TUNED if word in training[:1] else word for word in name)
    return " ".join(word for word in words if word not in shared and word not in training)
