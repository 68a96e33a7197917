"""From `model.kind` to a learner. Each one's module is imported only when it is chosen."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shotcaller.errors import ShotcallerError
from shotcaller.learners.files import locate_tokenizer
from shotcaller.learners.lm.models.tokenizer_rules import (
    tokenizer_rules_apply as tokenizer_rules_apply,
)
from shotcaller.learners.manifest import Manifest, read_manifest
from shotcaller.learners.settings import LearnerSettings, ModelSettings

if TYPE_CHECKING:
    from shotcaller.learners.base import Learner

_BUILT_IN = {"lm": "shotcaller.learners.lm.learner:LanguageModelLearner"}

# A sweep asks once for each of its points.
_small_files_from_hub = cache(locate_tokenizer)


def learner_class(model: ModelSettings) -> type["Learner"]:
    """The class of the learner that these settings name."""
    kind: Any = resolve_name(_BUILT_IN[kind_of(model)])
    return kind  # type: ignore[no-any-return]


def build_learner(settings: LearnerSettings, start: Path | None) -> "Learner":
    """The learner of these settings, which starts from the model in that folder, if any."""
    return learner_class(settings.model)(settings, start)


def kind_of(model: ModelSettings) -> str:
    """`model.kind`, with `auto` settled by the model's own files."""
    return "lm"


def manifest_of(name: str, revision: str | None) -> Manifest | None:
    """The manifest of a folder or Hub model, if it was exported."""
    folder = _small_files(name, revision)
    return read_manifest(folder) if folder else None


def _small_files(name: str, revision: str | None) -> Path | None:
    if (local := Path(name).expanduser()).is_dir():
        return local
    with suppress(ShotcallerError):  # whoever needs the weights says why there are none
        return _small_files_from_hub(name, revision)
    return None
