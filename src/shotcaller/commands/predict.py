"""`shotcaller predict`: a file's rows with a model's answers beside them, in constant memory."""

import codecs
import csv
import json
import logging
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Annotated, Any, Literal

from annotated_types import MinLen

from shotcaller.atomic import written_whole
from shotcaller.commands.predictor import Predictor
from shotcaller.console import out, progress
from shotcaller.data.files.reading import read_tasks
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.unlabelled import NewRow, read_unlabelled
from shotcaller.data.formats.opening import Limits, format_of
from shotcaller.data.records import Example, labels_of
from shotcaller.errors import ShotcallerError
from shotcaller.export.new_folder import as_bytes
from shotcaller.learners.kinds import manifest_of
from shotcaller.learners.manifest import Manifest
from shotcaller.learners.settings import ModelSettings
from shotcaller.scoring.calibration import confidence_of
from shotcaller.store.settings import TrackingSettings
from shotcaller.wording import counted, listing, without_formula

log = logging.getLogger(__name__)

_FILE = "predictions.csv"
_ADDED = ("prediction", "confidence")
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Model:
    """An exported folder, and what any model is told beyond its own settings."""

    name: Annotated[str, MinLen(1)] | None = None
    device: str = "auto"
    arguments: dict[str, Any] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    concurrency: int | None = None


@dataclass(frozen=True)
class Settings(Limits):
    """The keys of conf/predict.yaml."""

    path: Path | None = None
    out: Path | None = None
    run: Annotated[str, MinLen(1)] | None = None
    model: Model = field(default_factory=Model)
    demonstrations: Path | None = None
    task: str | None = None
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    input: str | None = None
    options: str | tuple[str, ...] | None = None
    bad_rows: Literal["stop", "skip"] = "stop"
    sheet: str | None = None
    header: bool = True

    @property
    def files(self) -> FileSettings:
        """How `path` is read."""
        keys = {one.name for one in fields(FileSettings)}
        return FileSettings(**{key: value for key, value in vars(self).items() if key in keys})


@dataclass
class _Tally:
    answers: Counter[str] = field(default_factory=Counter)  # only of those that are labels
    cut: int = 0
    unanswered: int = 0  # by a served model
    confident: int = 0  # the rows that have a confidence
    confidence: float = 0.0  # and the sum of those


def run(settings: Settings) -> dict[str, Any]:
    """Write predictions.csv, and say what it holds. Returns what result.json holds."""
    if settings.path is None or settings.out is None:
        raise ShotcallerError("predict needs a file and a folder: add path=new.csv out=labelled")
    target = settings.out / _FILE
    _require_replaceable(target, settings.path)
    # The whole file is read first, so that a bad row is found before a model has worked for hours.
    with _model(settings) as (name, about), TemporaryFile(dir=settings.out) as spool:
        manifest = manifest_of(ModelSettings(name))
        demos = _demonstrations(settings, manifest)
        labels = (manifest.labels if manifest else ()) or labels_of(demos)
        files, learned_from = settings.files, manifest.input if manifest else None
        if manifest and not files.options:
            files = replace(files, options=manifest.options)
        has_own_options = bool(settings.options) or not labels
        rows = read_unlabelled(settings.path, files, learned_from, has_own_options)
        columns, count = _spool(rows, spool)
        if not count:
            raise ShotcallerError(f"{settings.path} has no rows to label: add some")
        predictor = _predictor(name, settings, manifest, demos)
        labels = tuple(predictor.labels) or labels
        with _table(target, columns, _wants_mark(settings.path)) as writer:
            tally = _label(
                predictor, labels, demos, _unspooled(spool, count), columns, writer, count
            )
    if tally.cut:
        log.warning("%d of %d inputs were cut to fit %s.", tally.cut, count, predictor.length_limit)
    if tally.unanswered:
        log.warning("In all, %d of %d rows got no answer.", tally.unanswered, count)
    mean = tally.confidence / tally.confident if tally.confident else None
    out.print(f"Labelled {counted(count, 'row')} with {about[0]}: {target}", soft_wrap=True)
    if tally.answers:
        shares = [f"{label} ({rows:,})" for label, rows in tally.answers.most_common()]
        out.print(f"Answers: {listing(shares, 8)}.", soft_wrap=True)
    said = "It gives no confidence." if mean is None else f"Its mean confidence is {mean:.0%}."
    out.print(" ".join([said, *about[1:]]), soft_wrap=True)
    return {
        "rows": count,
        "file": str(target),
        "run_id": manifest.run_id if manifest else None,
        "labels": dict(tally.answers.most_common()),
        "mean_confidence": mean,
        "inputs_cut": tally.cut,
        "unanswered": tally.unanswered,
    }


@contextmanager
def _model(settings: Settings) -> Iterator[tuple[str, list[str]]]:
    """Yields a name that `Predictor` takes; and the model's title, and any sentences on it."""
    if name := settings.model.name:
        if settings.run:
            raise ShotcallerError("model.name and run both name a model: leave one out")
        yield name, [name]
        return
    # MLflow takes seconds to import, which a folder should not wait for.
    from shotcaller.commands import export  # noqa: PLC0415

    with_demonstrations = settings.demonstrations is None
    with (
        export.logged_model(settings.tracking, settings.run, True, with_demonstrations) as model,
        TemporaryDirectory(prefix="shotcaller-") as folder,
    ):
        for name, content in model.bundle.files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content.absolute())
            else:
                path.write_bytes(as_bytes(content))
        model.warn_of_doubt()
        yield folder, [f"{model.name}, run {model.run.id[:8]}", *model.about_confidence()]


def _demonstrations(settings: Settings, manifest: Manifest | None) -> list[Example]:
    if not (path := settings.demonstrations):
        return []
    like_training = FileSettings(manifest.input, manifest.output) if manifest else FileSettings()
    try:
        tasks = read_tasks(path, like_training)
    except ShotcallerError as error:
        try:
            tasks = read_tasks(path, FileSettings())
        except ShotcallerError:
            raise ShotcallerError(
                f"demonstrations need the columns of the training file, or input and output, or a "
                f"YAML task that says how to read them. {error}"
            ) from None
    rows = [row for task in tasks for part in ("train", "") for row in task.splits.get(part, ())]
    if len(tasks) > 1 or not rows:
        raise ShotcallerError(f"demonstrations={path} must hold the training rows of one task")
    if labels := manifest.labels if manifest else ():
        if unknown := {row.output.strip() for row in rows}.difference(labels):
            raise ShotcallerError(
                f"demonstrations={path} has the label {min(unknown)!r}: use the model's own "
                f"({listing(labels)})"
            )
        rows = [replace(row, options=labels) for row in rows]
    return rows


def _predictor(
    name: str, settings: Settings, manifest: Manifest | None, demos: Sequence[Example]
) -> Predictor:
    given = vars(settings.model) | {"name": None, "task": settings.task}
    predictor = Predictor(name, **{key: value for key, value in given.items() if value})
    if not (demos or predictor.demonstrations):
        if manifest and manifest.needs_demonstrations:
            raise ShotcallerError(
                "this model learns from demonstrations, and has none: add demonstrations=FILE, or "
                "if it was chosen on one task, export it again with rows=true"
            )
        if not manifest or (manifest.kind == "lm" and manifest.prompt.k):
            log.warning("%s answers without demonstrations: demonstrations=FILE gives some.", name)
    return predictor


def _spool(rows: Iterator[NewRow], spool: IO[bytes]) -> tuple[list[str], int]:
    """Sets the rows aside on disk. Returns their columns, which may differ, and their number."""
    columns, count = dict[str, None](), 0
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        columns |= {name: None for row in batch for name in row.cells}
        count += len(batch)
        pickle.dump(batch, spool)
    return list(columns), count


def _unspooled(spool: IO[bytes], count: int) -> Iterator[list[NewRow]]:
    spool.seek(0)
    return (pickle.load(spool) for _ in range(0, count, _ROWS_AT_ONCE))


def _label(
    predictor: Predictor,
    labels: tuple[str, ...],
    demos: Sequence[Example],
    batches: Iterable[list[NewRow]],
    columns: Sequence[str],
    writer: Any,
    count: int,
) -> _Tally:
    tally = _Tally()
    with progress("Labelling", count) as advance, _each_warning_once():
        for batch in batches:
            rows = [replace(row.query, options=row.query.options or labels) for row in batch]
            for row, answer in zip(batch, predictor.answer(rows, demos), strict=True):
                cells = [*map(row.cells.get, columns), answer.prediction]
                said = confidence_of(answer)
                writer.writerow([*map(_inert, cells), None if said is None else round(said, 6)])
                if answer.prediction in labels:
                    tally.answers[answer.prediction] += 1
                tally.unanswered += bool(answer.miss)
                tally.cut += bool(answer.cut_input)
                tally.confident += said is not None
                tally.confidence += said or 0
            advance(len(batch))
    return tally


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """A model would repeat itself for every batch."""

    def is_new(record: logging.LogRecord) -> bool:
        return first.setdefault((record.name, record.lineno), record) is record

    first: dict[tuple[str, int], logging.LogRecord] = {}
    handlers = logging.getLogger("shotcaller").handlers
    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)


@contextmanager
def _table(target: Path, columns: Sequence[str], with_mark: bool) -> Iterator[Any]:
    """Yields a writer of rows. The file appears only once it is whole."""
    names = list(columns)
    for at, name in enumerate(columns):
        if name in _ADDED:
            while names[at] in (*_ADDED, *names[:at], *names[at + 1 :]):
                names[at] = f"earlier_{names[at]}"
            log.warning("The file's own column %s is kept as %s.", name, names[at])
    encoding = "utf-8-sig" if with_mark else "utf-8"
    with (
        written_whole(target) as draft,
        draft.open("w", encoding=encoding, errors="replace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(map(_inert, [*names, *_ADDED]))
        yield writer


def _inert(value: Any) -> str:
    """A cell as text that no spreadsheet runs."""
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else without_formula(str(value))


def _wants_mark(path: Path) -> bool:
    """Whether the file is Excel's, which reads UTF-8 only after a byte-order mark."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE)
        return format_of(path).startswith(".xls") or file.read(3).startswith(marks)


def _require_replaceable(target: Path, path: Path) -> None:
    if target.resolve().is_relative_to(path.resolve()):
        raise ShotcallerError(f"{target} would be among the rows to label: choose another out")
    if target.exists():
        with target.open(encoding="utf-8", errors="replace") as file:
            if not file.readline().endswith(',"prediction","confidence"\n'):
                raise ShotcallerError(
                    f"{target} is not an earlier output, so it stays: choose another out"
                )
