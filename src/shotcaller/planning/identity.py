"""What a candidate is called, and the fingerprint that says when two are the same."""

from pathlib import PurePath

from shotcaller.hashing import digest
from shotcaller.planning.settings import RunSettings
from shotcaller.tasks.suites import Suite
from shotcaller.tracking.schema import leaves, spell

_DEFAULTS = leaves(RunSettings().config())
_SCORING = ("model.precision", "prompt.")
_TRAINING = ("optim.", "trainer.")
# These change how a run is computed, and not what it computes.
_OPERATIONAL = ("trainer.devices", "trainer.gradient_checkpointing")
_LONGEST_VALUE = 40


def fingerprint(
    settings: RunSettings, weights: str, suite: Suite, training_data: str | None
) -> str:
    """A hash of what decides the scores. Without `training_data`, nothing is trained."""
    keys = (*_SCORING, "eval.max_rows", "eval.demo_seeds", *(_TRAINING if training_data else ()))
    # Only departures from the defaults count, so that a later release's new key changes nothing.
    changed = _changed(settings, keys)
    return digest(weights, training_data, dev_suite(settings, suite), suite.test_digest, changed)


def dev_suite(settings: RunSettings, suite: Suite, published: bool = False) -> str:
    """A hash of what a Dev score measures. Scores are comparable only where it is equal."""
    evaluation = settings.eval
    rows = evaluation.max_rows if published else evaluation.dev_rows
    seeds = evaluation.demo_seeds if published else None
    return digest(suite.dev_digest, rows, seeds, evaluation.max_new_tokens)


def candidate_name(settings: RunSettings, trained: bool, tuned_before: bool = False) -> str:
    """The model, the training data, the learning rate and whatever else is not a default."""
    if settings.candidate:
        return settings.candidate
    model = settings.model
    words = [PurePath(model.name).name + (f"@{model.run[:8]}" if model.run else "")]
    keys: tuple[str, ...] = ("model.revision", *_SCORING)
    if trained:
        words += [settings.train_data.name, f"optim.lr={settings.optim.lr:g}"]
        keys += ("train_data.", *_TRAINING)
    elif not model.run and not tuned_before:
        words.append("untuned")
    changed = _changed(settings, keys)
    changed.pop("train_data.name", None)
    changed.pop("optim.lr", None)
    path = changed.pop("train_data.path", None)
    if path and settings.train_data.path != settings.suite.root:
        words[1] += f":{PurePath(path).name}"
    words += [f"{key.removeprefix('train_data.')}={_shortened(v)}" for key, v in changed.items()]
    return " ".join(words)


def _changed(settings: RunSettings, prefixes: tuple[str, ...]) -> dict[str, str]:
    ignored = _OPERATIONAL if settings.trainer.lora_rank else (*_OPERATIONAL, "trainer.lora_alpha")
    return {
        key: spell(value)
        for key, value in leaves(settings.config()).items()
        if key.startswith(prefixes) and key not in ignored and value != _DEFAULTS.get(key)
    }


def _shortened(value: str) -> str:
    if len(value) <= _LONGEST_VALUE:
        return value
    return f"{value[: _LONGEST_VALUE // 2]}..{digest(value)[:6]}"
