"""`shotcaller.Predictor`: answers from a user's demonstrations, as `eval` would give them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge
from pydantic import TypeAdapter, ValidationError

from shotcaller.data.records import Example
from shotcaller.data.settings import EvalSettings
from shotcaller.errors import ShotcallerError
from shotcaller.learners.kinds import build_learner, learner_class
from shotcaller.learners.manifest import read_manifest
from shotcaller.learners.settings import LearnerSettings, ModelSettings, PromptSettings
from shotcaller.scoring.records import Prediction

Input = str | Mapping[str, Any]
Demonstration = tuple[str, str] | Mapping[str, Any]
Options = Iterable[str] | Iterable[Iterable[str]]

_MODEL_KEYS = ("revision", "precision", "device", "token_budget")
_PROMPT_KEYS = tuple(field.name for field in fields(PromptSettings) if field.name != "names")


@dataclass(frozen=True)
class _Settings:
    model: ModelSettings
    prompt: PromptSettings
    max_new_tokens: Annotated[int, Ge(1)] = EvalSettings.max_new_tokens
    task: str | None = None


class Predictor:
    """A model from a folder or the Hub. An exported one brings its own prompt format.

    `settings` are the keys of `prompt`, and `max_new_tokens`, `precision`, `device`, `revision`
    and `token_budget`. If the prompt is worded task by task, `task` says whose wording is used.
    """

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        # Located models are remembered by name, and a relative one changes with the working folder.
        name = str(Path(model).resolve()) if Path(model).is_dir() else os.fspath(model)
        start = _checked(name, settings).model
        folder = learner_class(start).locate(start)
        if folder and (manifest := read_manifest(folder)):
            prompt = {key: getattr(manifest.prompt, key) for key in _PROMPT_KEYS}
            saved = {"precision": manifest.precision, "max_new_tokens": manifest.max_new_tokens}
            settings = prompt | saved | settings
        checked = _checked(name, settings)
        own = LearnerSettings(
            model=checked.model,
            prompt=checked.prompt.of_task(checked.task),
            eval=EvalSettings(max_new_tokens=checked.max_new_tokens),
        )
        self._learner = build_learner(own, folder)
        self._model = self._learner.load(folder)

    def predict(
        self,
        inputs: Iterable[Input],
        demonstrations: Iterable[Demonstration] = (),
        options: Options | None = None,
    ) -> list[str]:
        """An answer to each input: the likeliest option, or without options a generated one.

        A demonstration is an (input, output) pair, or a mapping with those keys. `options` is one
        list for all inputs, or a list for each, under the task's own labels. If the template reads
        columns, an input is a mapping with those and `input`, and a demonstration has them too.
        """
        return [row.prediction for row in self._answer(inputs, demonstrations, options)]

    def losses(
        self, inputs: Iterable[Input], demonstrations: Iterable[Demonstration], options: Options
    ) -> list[list[float | None]]:
        """For each input, each option's loss: the lowest wins, and None is not finite."""
        return [list(row.losses) for row in self._answer(inputs, demonstrations, options)]

    def _answer(
        self, inputs: Iterable[Input], given: Iterable[Demonstration], options: Options | None
    ) -> list[Prediction]:
        asked = _items(inputs, "inputs")
        shared, each = _options(options, len(asked))
        rows = [_row(*pair) for pair in zip(asked, each, strict=True)]
        demos = tuple(_example(one, shared) for one in _items(given, "demonstrations"))
        return self._learner.answer(self._model, rows, demos)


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
    # These would iterate as letters, as keys, or in an order that changes between processes.
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(
        values, Iterable
    ):
        raise ShotcallerError(f"{what} must be a list, not a {type(values).__name__}")
    return list(values)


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
