"""`shotcaller.Predictor`: any learner's answers to a caller's own inputs, as `eval` gives them."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge
from pydantic import TypeAdapter, ValidationError

from shotcaller.commands.config.validating import validate
from shotcaller.data.episodes import own_episode
from shotcaller.data.records import Example
from shotcaller.data.settings import EvalSettings, SuiteSettings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.host import as_guest
from shotcaller.learners.kinds import build_learner, learner_class, settled, with_defaults
from shotcaller.learners.manifest import read_demonstrations, read_manifest
from shotcaller.learners.settings import (
    SERVER_KEYS,
    WORDING_KEYS,
    LearnerSettings,
    ModelSettings,
    PromptSettings,
    single_spaced,
)
from shotcaller.scoring.calibration import confidence_of, tempered
from shotcaller.scoring.records import Prediction
from shotcaller.wording import listing

log = logging.getLogger(__name__)

Input = str | Mapping[str, Any]
Demonstration = tuple[str, str] | Mapping[str, Any]
Options = Iterable[str] | Iterable[Iterable[str]]

_MODEL_KEYS: tuple[str, ...] = (
    "kind",
    "arguments",
    "revision",
    "precision",
    "device",
    "token_budget",
)
_MODEL_KEYS += SERVER_KEYS
_PROMPT_KEYS = tuple(field.name for field in fields(PromptSettings) if field.name != "names")


@dataclass(frozen=True)
class _Settings:
    model: ModelSettings
    prompt: PromptSettings
    max_new_tokens: Annotated[int, Ge(1)] = EvalSettings.max_new_tokens
    task: str | None = None


class Predictor:
    """A model from a folder or the Hub. An exported one brings its own settings and labels.

    `settings` are the keys of `prompt`, those of `model` but `name` and `run`, and
    `max_new_tokens`. If the prompt is worded task by task, `task` says whose wording is used.

    Attributes:
        labels: Those of the data set that it was exported from, in the order of `predict_proba`.
            The list is empty for any other model.
        demonstrations: Those that it was exported with, which it uses unless it is given others.
    """

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        # Located models are remembered by name, and a relative one changes with the working folder.
        name = str(Path(model).resolve()) if Path(model).is_dir() else os.fspath(model)
        start = settled(_checked(name, settings).model)
        folder = learner_class(start).locate(start)
        manifest = read_manifest(folder) if folder else None
        saved = manifest.config() if manifest else {}
        self._manifest = manifest
        inherited = saved.get("model", {}) | saved.get("prompt", {}) | saved.get("eval", {})
        inherited.pop("names", None)
        if inherited.get("arguments") and isinstance(given := settings.get("arguments"), dict):
            inherited["arguments"] = inherited["arguments"] | given
            settings = settings | {"arguments": inherited["arguments"]}
        given = {"balanced": "auto"} | inherited | settings | {"kind": start.kind}
        if settings.keys() & {"separator", *WORDING_KEYS}:  # an export's own wording stays as it is
            given = single_spaced(given)
        checked = _checked(start.name, given)
        config = with_defaults(saved | {"model": {"kind": start.kind}})
        own = replace(
            validate(
                LearnerSettings, {name: config.get(name, {}) for name in ("optim", "trainer")}
            ),
            model=checked.model,
            suite=SuiteSettings("files"),  # the inputs are the caller's own
            prompt=checked.prompt.of_task(checked.task or (manifest.task if manifest else None)),
            eval=EvalSettings(max_new_tokens=checked.max_new_tokens),
        )
        self._learner = build_learner(own, folder)
        self._learner.uses_cache = False  # a service's texts are not for keeping
        for argument in settings.get("arguments") or ():
            if not self._learner.takes(own.model, argument):
                raise ShotcallerError(
                    f"{argument} is not an argument of {start.kind}: leave it out"
                )
        with as_guest():
            self._model = self._learner.load(folder)
        self.labels = list(self._model.labels or (manifest.labels if manifest else ()))
        reads_some = folder and self._learner.demonstrations[0]
        self.demonstrations = read_demonstrations(folder) if folder and reads_some else ()

    def predict(
        self,
        inputs: Iterable[Input],
        demonstrations: Iterable[Demonstration] = (),
        options: Options | None = None,
    ) -> list[str]:
        """An answer to each input: the likeliest of `options`, which by default are `labels`.

        Without any, a language model generates its answer. `options` is one list for all inputs,
        or a list for each, under the task's own labels. A demonstration is an (input, output) pair,
        or a mapping with those keys. If the template reads columns, an input is a mapping with
        those and `input`, and a demonstration has them too. A table, such as a DataFrame, stands
        for its rows as such mappings, or as inputs for its only column.
        """
        return [row.prediction for row in self._answer(inputs, demonstrations, options)]

    def predict_with_confidence(
        self,
        inputs: Iterable[Input],
        demonstrations: Iterable[Demonstration] = (),
        options: Options | None = None,
    ) -> list[tuple[str, float | None]]:
        """Each answer of `predict`, and its probability. That is None if the model gives none."""
        rows = self._answer(inputs, demonstrations, options)
        return [(row.prediction, confidence_of(row)) for row in rows]

    def predict_proba(
        self,
        inputs: Iterable[Input],
        demonstrations: Iterable[Demonstration] = (),
        options: Iterable[str] | None = None,
    ) -> np.ndarray:
        """Inputs x options: the probability of each of `options`, which by default are `labels`."""
        columns = _texts(self.labels if options is None else options, "options")
        if not columns:
            raise ShotcallerError("this model has no labels of its own: give it options=[...]")
        rows = [row.probabilities for row in self._answer(inputs, demonstrations, columns)]
        if not all(rows):
            raise ShotcallerError(
                "this model gives no probabilities: use predict, or an estimator that has "
                "predict_proba"
            )
        return np.array(rows, dtype=float).reshape(len(rows), len(columns))

    def losses(
        self, inputs: Iterable[Input], demonstrations: Iterable[Demonstration], options: Options
    ) -> list[list[float | None]]:
        """For each input, each option's loss: the lowest wins, and None is not finite."""
        if self._learner.settings.model.kind != "lm":
            raise ShotcallerError("only a language model has losses: use predict_proba")
        return [list(row.losses) for row in self._answer(inputs, demonstrations, options)]

    def _answer(
        self, inputs: Iterable[Input], given: Iterable[Demonstration], options: Options | None
    ) -> list[Prediction]:
        asked = _items(inputs, "inputs")
        shared, each = _options(self.labels if options is None else options, len(asked))
        rows = [_row(*pair) for pair in zip(asked, each, strict=True)]
        demos = tuple(_example(one, shared) for one in _items(given, "demonstrations"))
        predictions = self.answer(rows, demos)
        if cuts := self._model.describe_cuts(predictions):
            log.warning("%s", cuts)
        return predictions

    def answer(self, rows: Sequence[Example], demos: Sequence[Example] = ()) -> list[Prediction]:
        """For Shotcaller's own commands: whole predictions of rows that have their options."""
        manifest, episode = self._manifest, own_episode(rows, demos or self.demonstrations)
        if manifest:
            if (
                manifest.needs_demonstrations
                and self._learner.demonstrations[0]
                and not episode.demos
            ):
                raise ShotcallerError(
                    "this model learns from demonstrations, and its folder has none: give it some, "
                    "or export it again with rows=true"
                )
            task = replace(episode.task, answer_end=manifest.answer_end or None)
            episode = replace(episode, task=task, demo_seed=manifest.demo_seed)
        with as_guest():
            found = self._learner.answer(self._model, episode)
        temperature = manifest.temperature if manifest else 1.0
        return [
            replace(
                one, options=row.options, probabilities=tempered(one.probabilities, temperature)
            )
            for row, one in zip(rows, found, strict=True)
        ]

    @property
    def length_limit(self) -> str:
        """What a long input is cut to fit, and the remedy."""
        return self._model.length_limit


def _checked(name: str, settings: Mapping[str, Any]) -> _Settings:
    known = (*_PROMPT_KEYS, "task", "max_new_tokens", *_MODEL_KEYS)
    nested: dict[str, Any] = {"model": {"name": name}, "prompt": {}}
    for key, value in settings.items():
        if key not in known:
            raise ShotcallerError(f"{key} is not a setting of Predictor: use {', '.join(known)}")
        section = "model" if key in _MODEL_KEYS else "prompt" if key in _PROMPT_KEYS else None
        (nested[section] if section else nested)[key] = value
    try:
        return TypeAdapter(_Settings).validate_python(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "value_error":
            raise problem["ctx"]["error"] from None
        key = next(part for part in problem["loc"] if part in known or part == "name")
        reason = problem["msg"].replace("Input should", "it must")
        raise ShotcallerError(f"{key}={problem['input']!r} is not possible: {reason}") from None


def _items(values: Any, what: str) -> list[Any]:
    if any(hasattr(type(values), name) for name in ("column_names", "columns")):
        return _records(values, what)
    # These would iterate as letters, as keys, or in an order that changes between processes.
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(
        values, Iterable
    ):
        raise ShotcallerError(f"{what} must be a list, not a {type(values).__name__}")
    return list(values)


def _records(table: Any, what: str) -> list[Any]:
    """A table of pandas, Polars, Arrow or datasets, which mostly iterate by column."""
    names = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    needed = {"inputs": ["input"], "demonstrations": ["input", "output"]}.get(what, [])
    is_named = bool(needed) and set(needed) <= set(names)
    if not is_named and (what != "inputs" or len(names) != 1):
        remedy = f"name its columns {' and '.join(needed)}, or " if needed else ""
        raise ShotcallerError(
            f"{what} is a table with the columns {listing([*map(str, names)])}: {remedy}give a list"
        )
    cells = (table[name] for name in names)
    columns = [cell.to_pylist() if hasattr(cell, "to_pylist") else list(cell) for cell in cells]
    if not is_named:
        return columns[0]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _texts(values: Any, what: str) -> tuple[str, ...]:
    items = _items(values, what)
    if others := [item for item in items if not isinstance(item, str)]:
        raise ShotcallerError(f"{what} must be text, and {others[0]!r:.60} is not: convert it")
    return tuple(map(str, items))


def _options(options: Options | None, count: int) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The options that all inputs share, if they do, and each input's."""
    items = [] if options is None else _items(options, "options")
    if not items or isinstance(items[0], str) or not isinstance(items[0], Iterable):
        shared = _texts(items, "options")
        return shared, [shared] * count
    if len(items) != count:
        raise ShotcallerError(
            f"there are {len(items)} lists of options for {count} inputs: "
            "give one list for all, or one for each"
        )
    return (), [_texts(item, "options") for item in items]


def _row(given: Any, options: tuple[str, ...]) -> Example:
    columns = dict(given) if isinstance(given, Mapping) and "input" in given else None
    [text] = _texts([columns["input"] if columns else given], "inputs")
    return Example(text, "", options, columns=columns)


def _example(given: Any, shared: tuple[str, ...]) -> Example:
    if isinstance(given, Mapping):
        pair = [given[key] for key in ("input", "output") if key in given]
        shared = _texts(given.get("options", shared), "a demonstration's options")
    else:
        pair = _items(given, "a demonstration")
    if len(pair) != 2:
        raise ShotcallerError(
            f"{given!r:.60} is not a demonstration: "
            "give an (input, output) pair, or a mapping with those keys"
        )
    text, answer = _texts(pair, "a demonstration's input and output")
    return Example(
        text, answer, shared, columns=dict(given) if isinstance(given, Mapping) else None
    )
