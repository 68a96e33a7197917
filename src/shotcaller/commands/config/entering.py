"""From a command's words to its points, where those words name a data file or a field."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from shotcaller.commands.config.composing import Choices, Composer, Point, plugin_modules
from shotcaller.commands.config.fields import needs_labels, read_field, worded
from shotcaller.commands.config.lineup import Entrant, line_up
from shotcaller.commands.config.overrides import Override, python_override
from shotcaller.commands.config.validating import validate
from shotcaller.console import without_warnings
from shotcaller.data.files.guessing import find_columns
from shotcaller.data.files.origins import YAML_SUFFIXES
from shotcaller.data.files.settings import FileSettings
from shotcaller.data.files.sheets import DATA_SUFFIXES
from shotcaller.data.formats.opening import format_of
from shotcaller.data.records import labels_of
from shotcaller.data.settings import SuiteSettings
from shotcaller.data.single import SingleDataSet, describe, read_single
from shotcaller.data.tables.prose import is_english
from shotcaller.errors import ShotcallerError
from shotcaller.plugins import load_plugins
from shotcaller.runs.settings import RunSettings

log = logging.getLogger(__name__)

_AUTO = "auto"
_NAMES_A_MODEL = ("model", "model.name", "model.kind", "model.run")


def bare_file(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """The word that is a path and no override, if there is one, and the other words."""
    files = [word for word in words if _is_a_path(word)]
    if len(files) > 1:
        raise ShotcallerError(
            f"{files[0]} and {files[1]} are both taken for data files: give one file or a folder, "
            "put a name with spaces in quotes, and write each setting as key=value"
        )
    return next(iter(files), None), [word for word in words if word not in files]


def points_of_words(composer: Composer, command: str, words: Sequence[str]) -> list[Point]:
    """Those of `train`, `eval`, `select` or `doctor` on a command line."""
    file, words = bare_file(words)
    words = [_in_full(word) for word in words] if file else words
    named = [word.removeprefix("field=") for word in words if word.startswith("field=")]
    fields = named[-1].split(",") if named else []
    choices = composer.typed(word for word in words if not word.startswith("field="))
    return _points(composer, command, choices, file, fields)


def points_of_values(
    composer: Composer,
    command: str,
    settings: Mapping[str, Any],
    sweep: Mapping[str, Iterable[Any]],
) -> list[Point]:
    """The same for Python values, where the data file is the setting `file`."""
    if not isinstance(settings, Mapping) or not isinstance(sweep, Mapping):
        raise ShotcallerError('settings and sweep must be dicts, as in {"optim.lr": 1e-4}')
    others = {key: value for key, value in settings.items() if key not in ("file", "field")}
    file, field = (settings.get(key) and str(settings[key]) for key in ("file", "field"))
    others = {_in_full(key) if file else key: value for key, value in others.items()}
    choices = composer.valued(others, sweep)
    return _points(composer, command, choices, file, [field] if field else [])


def _in_full(word: str) -> str:
    """The reader's messages name its settings as `tasks` takes them, such as `output`."""
    return f"suite.files.{word}" if str(word).partition("=")[0] in vars(FileSettings()) else word


def _is_a_path(word: str) -> bool:
    """Any other word is left to Hydra, which says what is wrong with it."""
    looks_so = format_of(PurePath(word or ".")) in (*DATA_SUFFIXES, *YAML_SUFFIXES, ".txt")
    return os.path.lexists(word) or (looks_so and "=" not in word)


def _points(
    composer: Composer, command: str, choices: Choices, file: str | None, fields: Sequence[str]
) -> list[Point]:
    if not file and not fields:
        return composer.points(choices)
    keys = {override.key for overrides in choices for override in overrides}
    if file and keys & {"suite", "suite.name", "suite.root"}:
        raise ShotcallerError(f"{file} is the data set already: leave out suite and suite.root")
    given = {"suite": "single", "suite.root": file} if file else {}
    choices = [*composer.valued(given), *choices]
    points, data = composer.points(choices), None
    load_plugins(plugin_modules(points[0].config))
    if points[0].config["suite"]["name"] == "single":
        data, found = _read(validate(SuiteSettings, points[0].config["suite"]), guess=bool(file))
        choices = [*composer.valued(found), *choices]
    default = RunSettings().model
    names_model = keys.intersection(_NAMES_A_MODEL) or any(
        (point.config["model"]["name"], point.config["model"]["kind"])
        != (default.name, default.kind)
        for point in points
    )
    if not fields and (names_model or command != "select"):
        points = composer.points(choices)
        # With a file, even one candidate is meant to run, and not to be looked for in the store.
        alone = () if command != "select" else (python_override("suite.root", file).text,)
        return [replace(point, swept=point.swept or alone) for point in points]
    if fields and (named := keys.intersection(_NAMES_A_MODEL)):
        raise ShotcallerError(
            f"a field names its own models: leave out {min(named)}, or add it to the field's file"
        )
    entrants = list(_entrants(composer, choices, fields or [_AUTO], data))
    if data and command == "select":
        entrants = line_up(entrants, data)
    return [entrant.point for entrant in entrants]


def _read(suite: SuiteSettings, guess: bool) -> tuple[SingleDataSet, dict[str, str]]:
    """The data set and, for a bare file, the settings that it was found to need."""
    with without_warnings():  # the planner reads it again, and gives its warnings then
        found, columns = find_columns(suite.root, suite.files) if guess and suite.root else ({}, ())
        data = read_single(replace(suite, files=replace(suite.files, **found)))  # type: ignore[arg-type]
    if not guess:
        return data, {}
    has_own = suite.files.metric or (suite.root and format_of(suite.root) in YAML_SUFFIXES)
    if data.task.kind == "classification" and not has_own:
        found["metric"] = "accuracy"
        data = replace(data, task=replace(data.task, metric="accuracy"))
    log.info("%s", describe(data, columns))
    return data, {f"suite.files.{key}": value for key, value in found.items()}


def _entrants(
    composer: Composer, choices: Choices, fields: Sequence[str], data: SingleDataSet | None
) -> Iterator[Entrant]:
    """Each candidate of the fields, at each point of the command's own sweep, whose keys win."""
    keys = {override.key for overrides in choices for override in overrides}
    labels = labels_of(data.test.rows) if data else ()
    for field in fields:
        if field == _AUTO and not data:
            raise ShotcallerError("field=auto goes by one data set: give its file, or name a field")
        name = _suitable_field(data) if field == _AUTO and data else field
        for candidate, entry in read_field(name, composer.user_dir).items():
            if needs_labels(entry) and not labels:
                raise ShotcallerError(
                    f"{candidate} of field={name} is worded with {{labels}}, so it needs one data "
                    "set with labels: give such a file, or use field=answers"
                )
            try:
                own = composer.valued({"candidate": candidate} | worded(entry, labels))
                own = [one for one in own if one[0].key not in keys]
                points = composer.points([*map(_named, own), *choices])
            except ShotcallerError as error:
                raise ShotcallerError(f"{candidate} of field={name}: {error}") from error
            for point in points:
                yield Entrant(candidate, replace(point, is_optional=field == _AUTO))


def _named(overrides: Sequence[Override]) -> list[Override]:
    return [replace(one, is_swept=one.is_swept or one.key == "candidate") for one in overrides]


def _suitable_field(data: SingleDataSet) -> str:
    if data.task.kind != "classification":
        return "answers"
    return "labels" if is_english([row.input for row in data.dev(0).pool]) else "multilingual"
