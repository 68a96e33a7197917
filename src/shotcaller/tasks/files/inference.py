"""A task's options, kind and metric, where its file does not state them."""

from collections.abc import Sequence

from shotcaller.errors import ShotcallerError
from shotcaller.tasks.files.rows import Row
from shotcaller.tasks.files.settings import FileSettings
from shotcaller.tasks.records import Kind

_FEW_LABELS = 10
_MOST_LABELS = 200


def infer_options(rows: Sequence[Row], settings: FileSettings) -> tuple[str, ...]:
    """The options that every row shares, or none if the rows bring their own or are free-form."""
    needs_options = settings.kind in ("classification", "multi-choice")
    if any(row.example.options for row in rows):
        return ()
    if any(row.states_options for row in rows) and not needs_options:
        return ()
    if settings.labels:
        return tuple(dict.fromkeys(settings.labels.values()))
    labels = {answer.strip(): row for row in reversed(rows) for answer in row.example.answers}
    if not needs_options:
        if not _look_like_labels(len(labels), rows):
            return ()
        _refuse_twins(labels)
    return tuple(sorted(labels))


def _look_like_labels(count: int, rows: Sequence[Row]) -> bool:
    if any(row.example.other_answers for row in rows):
        return False
    rows_per_label = 2 if count <= _FEW_LABELS else 5
    return 2 <= count <= _MOST_LABELS and len(rows) >= rows_per_label * count


def _refuse_twins(labels: dict[str, Row]) -> None:
    seen: dict[str, str] = {}
    for label, row in labels.items():
        twin = seen.setdefault(" ".join(label.casefold().split()), label)
        if twin != label:
            raise ShotcallerError(
                f"{row.where}: the label {label!r} is spelled {twin!r} at {labels[twin].where}. "
                "Use one spelling, or set kind to classification to keep both."
            )


def infer_kind(rows: Sequence[Row], shared: tuple[str, ...], settings: FileSettings) -> Kind:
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
    option_sets = {frozenset(map(str.strip, row.example.options)) for row in rows}
    return settings.kind or ("classification" if len(option_sets) == 1 else "multi-choice")
