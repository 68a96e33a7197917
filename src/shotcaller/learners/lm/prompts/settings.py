"""The `prompt` settings."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from annotated_types import Ge, MinLen
from pydantic import BeforeValidator, model_validator

from shotcaller.data.episodes import Balance
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.prompts.wordings import Wording
from shotcaller.wording import listing

OTHER_TASKS = "*"
WORDING_KEYS = ("instruction", "template", "labels")
RETRIEVAL_KEYS = ("demonstrations", "encoder", "narrow")
METAICL_EXAMPLE_TOKENS = 256
MOST_OPTIONS = 20  # that a prompt holds with ease


def _as_text(key: str, depth: int) -> BeforeValidator:
    """Accepts text within up to `depth` mappings, and turns the numbers in them into text."""

    def convert(value: Any, depth: int) -> Any:
        if isinstance(value, Mapping) and depth:
            return {_spelled(name): convert(part, depth - 1) for name, part in value.items()}
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            return str(value)
        raise ShotcallerError(
            f"prompt.{key} has {value!r:.60} where text belongs: write it in quotes, "
            "as YAML also needs for yes, no and a text that begins with a brace"
        )

    return BeforeValidator(lambda value: None if value is None else convert(value, depth))


def _spelled(name: object) -> str:
    return str(name).lower() if isinstance(name, bool) else str(name)


def _label_words(value: Any) -> Any:
    if isinstance(value, list | tuple):  # as a file's own `labels` takes them
        value = dict(enumerate(value))
    is_mapping = isinstance(value, Mapping)
    by_task = {isinstance(part, Mapping) for part in value.values()} if is_mapping else set()
    if value is not None and (not is_mapping or len(by_task) > 1):
        raise ShotcallerError(
            "prompt.labels needs each label with its word: write {label: word, ...}, "
            "or {task: {label: word, ...}, ...}"
        )
    return value or None


def names_for(task: str) -> tuple[str, str]:
    """The names under which a task may be worded: its own, and `NAME` for `NAME_dev`."""
    return task, re.sub(r"_(dev|train)$", "", task)


@dataclass(frozen=True)
class PromptSettings:
    """How rows become prompts. Each of `WORDING_KEYS` holds one value, or one for each task.

    Where `example_tokens` and `balanced` are "auto", they are MetaICL's until `for_own_data`.
    """

    method: Literal["direct", "channel", "pmi"] = "direct"
    k: Annotated[int, Ge(0)] = 16
    separator: Literal["newline", "space"] = "newline"
    overflow: Literal["drop_demos", "cut_left"] = "drop_demos"
    window: Annotated[int, Ge(8)] = 1024
    example_tokens: Annotated[int, Ge(4)] | Literal["auto"] | None = "auto"
    instruction: Annotated[str | dict[str, str] | None, _as_text("instruction", 1)] = None
    template: Annotated[str | dict[str, str] | None, _as_text("template", 1)] = None
    labels: Annotated[
        dict[str, str] | dict[str, dict[str, str]] | None,
        _as_text("labels", 2),
        BeforeValidator(_label_words),
    ] = None
    balanced: Balance | Literal["auto"] = "auto"
    chat: bool | Literal["auto"] = False
    demonstrations: Literal["random", "nearest"] = "random"
    encoder: Annotated[str, MinLen(1)] = "sentence-transformers/all-MiniLM-L6-v2"
    narrow: bool | Literal["auto"] = "auto"
    # For those of `WORDING_KEYS` that a named file set, that name. Tables show it for the text.
    names: dict[str, str] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for task in (OTHER_TASKS, *self.named_tasks):
            self.wording(task)  # which refuses what is malformed

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, given: Any) -> Any:
        """A manifest leaves `balanced` out if it is false, and the first release had none."""
        return {"balanced": False} | given if isinstance(given, dict) else given

    def narrows(self, options: int) -> bool:
        """Whether a query with so many options is offered only its neighbours' labels."""
        return options > MOST_OPTIONS if self.narrow == "auto" else bool(self.narrow)

    def for_own_data(self) -> Self:
        """With "auto" as it is meant for a user's data: whole inputs, and every label shown."""
        tokens = None if self.example_tokens == "auto" else self.example_tokens
        balanced = "cover" if self.balanced == "auto" and not self.retrieves else self.balanced
        return replace(self, example_tokens=tokens, balanced=balanced)

    @property
    def retrieves(self) -> bool:
        """Whether each query has demonstrations of its own."""
        return self.demonstrations == "nearest" and self.k > 0

    def without_idle_keys(self) -> Self:
        """With the default for whatever its way of choosing demonstrations does not read."""
        idle = ("balanced",) if self.retrieves else RETRIEVAL_KEYS
        return replace(self, **{key: getattr(PromptSettings, key) for key in idle})

    def portable(self) -> Self:
        """For an export, which has the encoder's files, and names no folder of this machine."""
        folder = Path(self.encoder).expanduser()
        return replace(self, encoder=folder.resolve().name) if folder.is_dir() else self

    @property
    def example_limit(self) -> int | None:
        """The most tokens in one example, or None if only the window limits them."""
        return METAICL_EXAMPLE_TOKENS if self.example_tokens == "auto" else self.example_tokens

    @property
    def balance(self) -> Balance:
        """How an episode's demonstrations are chosen."""
        return False if self.balanced == "auto" else self.balanced

    def by_task(self, key: str) -> Mapping[str, Any]:
        """The values of one of `WORDING_KEYS`, by task name or under `OTHER_TASKS`."""
        value = getattr(self, key)
        if key == "labels" and value and not isinstance(next(iter(value.values())), dict):
            return {OTHER_TASKS: value}
        return value if isinstance(value, dict) else {OTHER_TASKS: value}

    @property
    def named_tasks(self) -> list[str]:
        """The tasks that have a wording of their own."""
        return sorted({task for key in WORDING_KEYS for task in self.by_task(key)} - {OTHER_TASKS})

    def entry_for(self, key: str, task: str) -> str:
        """Which entry of `by_task(key)` words a task. A split follows its whole task's entry."""
        entries = self.by_task(key)
        return next((name for name in names_for(task) if name in entries), OTHER_TASKS)

    def wording_values(self, task: str) -> dict[str, Any]:
        """The value of each of `WORDING_KEYS` for the task with that name."""
        return {key: self.by_task(key).get(self.entry_for(key, task)) for key in WORDING_KEYS}

    def wording(self, task: str) -> Wording:
        """The wording of the task with that name."""
        values = self.wording_values(task)
        return Wording(values["instruction"] or "", values["template"], values["labels"] or {})

    def of_task(self, task: str | None) -> Self:
        """With one wording for all rows: that of `task`, or of the only task that has one."""
        named = self.named_tasks
        is_known = any(name in named for name in names_for(task or ""))
        has_default = any(self.by_task(key).get(OTHER_TASKS) for key in WORDING_KEYS)
        if task is None and len(named) == 1:
            [task] = named
        elif named and not is_known and not (task and has_default):
            raise ShotcallerError(
                f"the prompt is worded task by task: give Predictor a task= of {listing(named, 12)}"
            )
        return replace(self, **self.wording_values(task or ""))


def single_spaced(prompt: Mapping[str, Any]) -> dict[str, Any]:
    """The `prompt` section, less the spaces of its wording that `separator=space` would double."""

    def trimmed(value: Any, trim: Callable[[str, str], str]) -> Any:
        if isinstance(value, Mapping):
            return {name: trimmed(part, trim) for name, part in value.items()}
        return trim(value, " ") if isinstance(value, str) else value

    if prompt.get("separator") != "space" or prompt.get("chat") is True:
        return dict(prompt)
    trims = {"instruction": str.rstrip, "template": str.strip, "labels": str.strip}
    return {key: trimmed(v, trims[key]) if key in trims else v for key, v in prompt.items()}
