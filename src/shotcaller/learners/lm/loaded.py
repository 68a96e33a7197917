"""Loading a language model for one run, or for the slices of many candidates."""

import gc
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from shotcaller.learners.base import Learner, OpenFolder
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.lm.models.language_model import LoadedModel
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.neural.devices import announce, has_room_for
from shotcaller.learners.settings import LearnerSettings
from shotcaller.learners.tuning import ranks

# Stored weights may double as float32, and double again when they are laid out for a CPU.
_MEMORY_PER_STORED_BYTE = 4


def load(settings: LearnerSettings, folder: Path, trains_all: bool = False) -> LoadedModel:
    """The model in the folder, on this rank's device."""
    on_device = ranks.on_local_device(settings.model)
    model = load_model(folder, on_device, settings.prompt.window, trains_all)
    announce(model.module.device, model.precision, ranks.count())
    return model


def prompted(model: LoadedModel, settings: LearnerSettings) -> Evaluator:
    """The model with the prompt of these settings."""
    together = ranks if ranks.count() > 1 else None
    evaluator = Evaluator(model, settings.prompt_in_use, settings.eval.max_new_tokens, together)
    evaluator.facts = {
        "device": str(model.module.device),
        "precision": model.precision,
        "shared_prefix": str(model.shares_prefix).lower(),
    }
    return evaluator


@dataclass
class _Kept:
    model: LoadedModel
    prepared: ExitStack = field(default_factory=ExitStack)
    evaluators: dict[Learner, Evaluator] = field(default_factory=dict)


_kept: dict[object, _Kept] = {}  # the one used last is last


def kept_loaded(learner: Learner, open_folder: OpenFolder) -> Evaluator:
    """The learners of one model share its weights, which stay as long as memory allows."""
    settings = learner.settings
    key = learner.start_digest, repr(replace(settings.model, name="any")), settings.prompt.window
    _kept[key] = kept = _kept.pop(key, None) or _load_in_free_memory(settings, open_folder)
    if learner not in kept.evaluators:
        kept.evaluators[learner] = prompted(kept.model, settings)
    return kept.evaluators[learner]


def _load_in_free_memory(settings: LearnerSettings, open_folder: OpenFolder) -> _Kept:
    with open_folder() as folder:
        assert folder is not None
        stored = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        while _kept and not has_room_for(_MEMORY_PER_STORED_BYTE * stored, settings.model.device):
            # Models take turns, so the one used last is the one needed last.
            _kept.popitem()[1].prepared.close()
            gc.collect()
        kept = _Kept(load(settings, folder))
    kept.prepared.enter_context(kept.model.fixed_weights())
    return kept
