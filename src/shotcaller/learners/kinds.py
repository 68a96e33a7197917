"""From `model.kind` to a learner. Each one's module is imported only when it is chosen."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol, runtime_checkable

from shotcaller import plugins
from shotcaller.data.episodes import Episode
from shotcaller.errors import ShotcallerError
from shotcaller.learners.base import Learner
from shotcaller.learners.files import locate_tokenizer
from shotcaller.learners.lm.models.corrected import model_rules as model_rules
from shotcaller.learners.lm.models.tokenizer_rules import (
    tokenizer_rules_apply as tokenizer_rules_apply,
)
from shotcaller.learners.lm.prompts.settings import single_spaced
from shotcaller.learners.manifest import Manifest, read_manifest
from shotcaller.learners.settings import SERVER_KEYS, LearnerSettings, ModelSettings
from shotcaller.scoring.records import Usage

_BUILT_IN = {
    "lm": "lm.learner:LanguageModelLearner",
    "tfidf": "tfidf:TfidfLearner",
    "embedding": "sentences.learners:EmbeddingLearner",
    "encoder": "sentences.learners:EncoderLearner",
    "nli": "entailment:EntailmentLearner",
    "served": "served.learner:ServedLearner",
}
for _kind, _place in _BUILT_IN.items():
    plugins.register("learner", _kind)(partial(resolve_name, f"{__package__}.{_place}"))

# Their runs are short, run no user's learner, and leave nothing behind that could change the next.
LIGHT_KINDS = ("tfidf", "embedding")

# A sweep asks once for each of its points.
_small_files_from_hub = cache(locate_tokenizer)


@runtime_checkable
class Metered(Protocol):
    """A learner whose answers are paid for by the token."""

    def expected_usage(self, episodes: Sequence[Episode]) -> Usage | None: ...


def learner_class(model: ModelSettings) -> type[Learner]:
    """The class of the learner that these settings name."""
    kind = settled(model).kind if model.kind == "auto" else model.kind
    # A stored estimator can be exported and used without the code that made it.
    code = plugins.find("learner", kind).code if kind in plugins.names("learner") else None
    if kind in _BUILT_IN:
        code = code and code()
    if not (isinstance(code, type) and issubclass(code, Learner)):
        code = resolve_name(f"{__package__}.estimator:EstimatorLearner")
    return code


def build_learner(settings: LearnerSettings, start: Path | None) -> Learner:
    """The learner of these settings, which starts from the model in that folder, if any."""
    return learner_class(settings.model)(settings, start)


def settled(model: ModelSettings) -> ModelSettings:
    """With a kind in the place of `auto`. A learner without files is named by its kind."""
    if was_auto := model.kind == "auto":
        kind = _kind_of_files(_small_files(model.name, model.revision))
        model = replace(model, kind=kind, name=f"./{kind}" if model.name == kind else model.name)
    if model.kind == "served":
        return model
    # A sweep may give every candidate a server's settings.
    model = replace(model, **{key: getattr(ModelSettings, key) for key in SERVER_KEYS})
    if was_auto or model.run or learner_class(model).needs_files:
        return model
    if (manifest := manifest_of(model)) and manifest.kind == model.kind:
        return model
    return replace(model, name=model.kind, revision=None)


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config, with values for the null keys whose default depends on the learner or suite.

    A wording loses its doubled spaces here, and so is hashed and stored as the model will see it.
    """
    is_single = config.get("suite", {}).get("name") == "single"
    defaults = {
        "train_data": {"name": "suite" if is_single else "starter"},
        **learner_class(ModelSettings(kind=config["model"]["kind"])).defaults,
    }
    filled = dict(config)
    if "prompt" in config:
        filled["prompt"] = single_spaced(config["prompt"])
    for name, values in defaults.items():
        given = config.get(name, {})
        filled[name] = given | {key: v for key, v in values.items() if given.get(key) is None}
    return filled


def manifest_of(model: ModelSettings) -> Manifest | None:
    """The manifest of a folder or Hub model, if it was exported."""
    if model.kind == "served":  # its name is the server's, and none of the Hub's business
        folder = learner_class(model).locate(model)
    else:
        folder = None if model.name == model.kind else _small_files(model.name, model.revision)
    return read_manifest(folder) if folder else None


def _kind_of_files(folder: Path | None) -> str:
    if folder and (manifest := read_manifest(folder)):
        return manifest.kind
    # The language model's checks say what is wrong with files that cannot be read.
    with suppress(OSError, ValueError, TypeError, AttributeError):
        config = json.loads((folder / "config.json").read_bytes()) if folder else {}
        heads = " ".join(config.get("architectures") or ())
        labels = " ".join((config.get("id2label") or {}).values()).lower()
        if "ForSequenceClassification" in heads and "entail" in labels:
            return "nli"
        if folder and (folder / "modules.json").exists():
            return "embedding"
        described = f"{heads} {config.get('model_type')}"
        is_encoder = re.search("ForMaskedLM|EncoderModel|bert|electra|mpnet", described)
        if is_encoder and not config.get("is_decoder") and not config.get("is_encoder_decoder"):
            return "encoder"
    return "lm"


def _small_files(name: str, revision: str | None) -> Path | None:
    if (local := Path(name).expanduser()).is_dir():
        return local
    with suppress(ShotcallerError):  # whoever needs the weights says why there are none
        return _small_files_from_hub(name, revision)
    return None
