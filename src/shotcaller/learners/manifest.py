"""shotcaller.json: what an exported folder knows beyond its weights. See docs/export.md."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from annotated_types import Ge
from pydantic import TypeAdapter, ValidationError

from shotcaller.errors import ShotcallerError
from shotcaller.learners.settings import LearnerSettings, PromptSettings

MANIFEST_FILE = "shotcaller.json"
_FORMAT = 1
_LATER_PROMPT_KEYS = ("instruction", "template", "labels", "balanced", "chat", "names")


@dataclass(frozen=True)
class Manifest:
    """The run that an exported model came from, and how to prompt and score it."""

    run_id: str
    prompt: PromptSettings
    precision: Literal["auto", "float32", "bf16"]
    max_new_tokens: Annotated[int, Ge(1)]
    seen_tasks: tuple[str, ...]  # those that trained the weights, or chose among them

    @classmethod
    def of(cls, run_id: str, settings: LearnerSettings, seen_tasks: tuple[str, ...]) -> Self:
        """The manifest of a run with these settings."""
        precision, most = settings.model.precision, settings.eval.max_new_tokens
        return cls(run_id, settings.prompt, precision, most, seen_tasks)

    def text(self) -> str:
        """The file's content. A prompt key that came later is left out while it is unused."""
        fields = asdict(self)
        for key in _LATER_PROMPT_KEYS:
            if not fields["prompt"][key]:
                del fields["prompt"][key]
        return json.dumps({"format": _FORMAT, **fields}, indent=2) + "\n"

    def config(self) -> dict[str, Any]:
        """The settings, under the keys that commands have for them."""
        return {
            "model": {"precision": self.precision},
            "prompt": asdict(self.prompt),
            "eval": {"max_new_tokens": self.max_new_tokens},
        }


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
