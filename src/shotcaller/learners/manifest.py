"""shotcaller.json: what an exported folder knows beyond its weights. See docs/export.md."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from annotated_types import Ge, Gt
from pydantic import AfterValidator, TypeAdapter, ValidationError

from shotcaller.data.records import Example
from shotcaller.data.seen_rows import SeenRows
from shotcaller.errors import ShotcallerError
from shotcaller.learners.settings import RETRIEVAL_KEYS, OptimSettings, PromptSettings

if TYPE_CHECKING:
    from shotcaller.learners.base import Learner

MANIFEST_FILE = "shotcaller.json"
DEMONSTRATIONS_FILE = "demonstrations.json"
_FORMAT = 1
_LATER_PROMPT_KEYS = ("instruction", "template", "labels", "balanced", "chat", "names")
# Never the callbacks, which name code to import.
_TrainerKey = Literal["max_epochs", "batch_size", "accumulate_grad_batches"]


def _parsable(seen_rows: str) -> str:
    SeenRows.parse(seen_rows)
    return seen_rows


@dataclass(frozen=True)
class Manifest:
    """The run that an exported model came from, and how to use and score it."""

    run_id: str
    prompt: PromptSettings
    precision: Literal["auto", "float32", "bf16"]
    max_new_tokens: Annotated[int, Ge(1)]
    seen_tasks: tuple[str, ...]  # those that trained the weights, or chose among them
    kind: str = "lm"
    labels: tuple[str, ...] = ()  # of its one data set
    arguments: dict[str, Any] | None = None
    # For a learner that is tuned anew on the demonstrations that it is given.
    optim: OptimSettings | None = None
    trainer: dict[_TrainerKey, int] | None = None
    seen_rows: Annotated[str, AfterValidator(_parsable)] = ""  # see `SeenRows.text`
    # The columns or templates that the rows of its one task came from, as in `FileSettings`.
    input: str | None = None
    output: str | None = None
    options: str | tuple[str, ...] | None = None
    task: str | None = None  # whose wording it uses, if the prompt has several
    answer_end: str = ""  # what ends a generated answer, if one line break does not
    needs_demonstrations: bool = False  # if it was scored with some, and so must not go without
    demo_seed: int = 0  # of those in `DEMONSTRATIONS_FILE`
    temperature: Annotated[float, Gt(0)] = 1.0  # of its probabilities

    @classmethod
    def of(
        cls, run_id: str, learner: "Learner", seen_tasks: tuple[str, ...], labels: tuple[str, ...]
    ) -> Self:
        """The manifest of a run of that learner."""
        settings, model = learner.settings, learner.settings.model
        tunes = learner.reads("optim") and not learner.answers_untrained
        trainer = {key: getattr(settings.trainer, key) for key in get_args(_TrainerKey)}
        scoring = settings.prompt.portable(), model.precision, settings.eval.max_new_tokens
        tuning = (settings.optim, trainer) if tunes else (None, None)
        return cls(run_id, *scoring, seen_tasks, model.kind, labels, model.arguments, *tuning)

    def text(self) -> str:
        """The file's content. A key that came later is left out while it is unused."""
        fields = {key: v for key, v in asdict(self).items() if v != getattr(Manifest, key, ...)}
        for key in _LATER_PROMPT_KEYS:
            if not fields["prompt"][key]:
                del fields["prompt"][key]
        for key in () if self.prompt.retrieves else RETRIEVAL_KEYS:
            del fields["prompt"][key]
        return json.dumps({"format": _FORMAT, **fields}, indent=2) + "\n"

    def config(self) -> dict[str, Any]:
        """The settings, under the keys that commands have for them."""
        return {
            "model": {"precision": self.precision, "arguments": self.arguments},
            "prompt": asdict(self.prompt),
            "eval": {"max_new_tokens": self.max_new_tokens},
            "optim": asdict(self.optim) if self.optim else {},
            "trainer": dict(self.trainer or {}),
        }


def demonstrations_text(rows: Iterable[Example]) -> str:
    """The content of `DEMONSTRATIONS_FILE`: of each row its text, answers, options and columns."""
    kept = ("input", "output", "options", "other_answers", "columns")
    lines = (json.dumps({key: v for key in kept if (v := getattr(row, key))}) for row in rows)
    return "[\n" + ",\n".join(lines) + "\n]\n"


def read_demonstrations(folder: Path) -> tuple[Example, ...]:
    """Those that were exported with a model, if any were."""
    if not (path := folder / DEMONSTRATIONS_FILE).exists():
        return ()
    try:
        rows = [{"input": ""} | row for row in json.loads(path.read_bytes())]
        return TypeAdapter(tuple[Example, ...]).validate_python(rows)
    except (ValueError, TypeError) as error:
        raise ShotcallerError(f"{path} is damaged: export the model again") from error


def read_manifest(folder: Path) -> Manifest | None:
    """None for a model that was not exported."""
    path = folder / MANIFEST_FILE
    if not path.exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        version = fields.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ShotcallerError(f"{path} is damaged: export the model again") from error
    if version != _FORMAT:
        raise ShotcallerError(
            f"{path} has format {version}, and this release reads {_FORMAT}: upgrade Shotcaller"
        )
    try:
        return TypeAdapter(Manifest).validate_python(fields, extra="forbid")
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise ShotcallerError(
            f"{path} cannot be used ({key}: {problem['msg']}): "
            "mend it, export the model again, or upgrade Shotcaller"
        ) from None
