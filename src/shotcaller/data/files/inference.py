"""A task's options, kind and metric, where its file does not state them."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from shotcaller.data.files.rows import ParsedRow, answer_key, label_key
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.records import Kind
from shotcaller.errors import ShotcallerError

logger = logging.getLogger(__name__)

_FEW_LABELS = 10
_MOST_LABELS = 200


def infer_options(rows: Sequence[ParsedRow], settings: FileSettings) -> tuple[str, ...]:
    """The options that every row shares, or none if the rows bring their own or are free-form."""
    needs_options = settings.kind in ("classification", "multi-choice")
    if any(row.example.options for row in rows):
        return ()
    if any(row.states_options for row in rows) and not needs_options:
        return ()
    if words := dict.fromkeys(word for row in rows for word in row.label_words):
        return tuple(words)
    counts = Counter(answer for row in rows for answer in row.example.answers)
    # Of spellings that compare equal, such as "yes" and "yes ", the commonest is the option.
    labels: dict[str, str] = {}
    for answer, _ in counts.most_common():
        labels.setdefault(label_key(answer), answer)
    if not needs_options:
        if not _look_like_labels(len(labels), rows):
            return ()
        _check_spellings(labels.values(), counts, rows)
    if len(labels) < 2:
        raise ShotcallerError(
            f"{rows[0].where}: every answer is {rows[0].example.output!r}. List the `options`."
        )
    return tuple(sorted(labels.values(), key=answer_key))


def _look_like_labels(count: int, rows: Sequence[ParsedRow]) -> bool:
    if any(row.example.other_answers for row in rows):
        return False
    rows_per_label = 2 if count <= _FEW_LABELS else 5
    return 2 <= count <= _MOST_LABELS and len(rows) >= rows_per_label * count


def _check_spellings(
    labels: Iterable[str], counts: Counter[str], rows: Sequence[ParsedRow]
) -> None:
    """Refuse two spellings of one label, which would be two classes and pull macro-F1 down."""
    where = {row.example.output: row.where for row in reversed(rows)}
    seen: dict[str, str] = {}
    for label in labels:
        folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if (twin := seen.setdefault(folded, label)) != label:
            raise ShotcallerError(
                f"{where[label]}: the label {label!r} is spelled {twin!r} elsewhere. Use one "
                "spelling, or keep both with suite.files.kind=classification (for training data, "
                "train_data.files.kind; with a path after `shotcaller tasks`, plain kind)."
            )
    if lone := [label for label in seen.values() if counts[label] == 1]:
        logger.warning(
            "%s: the label %r is on this row only, and counts as a class. Is it mistyped?",
            where[lone[0]],
            lone[0],
        )


def infer_kind(rows: Sequence[ParsedRow], shared: tuple[str, ...], settings: FileSettings) -> Kind:
    """The kind that is set, or else the one that the options show."""
    if shared:
        return settings.kind or "classification"
    with_options = [row for row in rows if row.example.options]
    if not with_options:
        return "free-form"
    if len(with_options) < len(rows):
        bare = next(row for row in rows if not row.example.options)
        raise ShotcallerError(
            f"{bare.where}: the row has no options, but {with_options[0].where} has. "
            "Give options to every row of a task, or to none."
        )
    return settings.kind or _kind_by_options(rows)


def _kind_by_options(rows: Sequence[ParsedRow]) -> Kind:
    option_sets = [frozenset(map(answer_key, row.example.options)) for row in rows]
    [(usual, count)] = Counter(option_sets).most_common(1)
    if count == len(rows):
        return "classification"
    if count >= 0.8 * len(rows):
        logger.warning(
            "%s: the options differ from those that most rows share, which makes the task "
            "multi-choice and not classification. Mend the row, or set `kind`.",
            next(
                row.where
                for row, options in zip(rows, option_sets, strict=True)
                if options != usual
            ),
        )
    return "multi-choice"
