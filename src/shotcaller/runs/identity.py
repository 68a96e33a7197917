"""The hashes that say when two runs have the same checkpoint, or the same scores.

    recipe       Equal for the runs of one candidate. It covers the content of the start weights,
                 tokenizer, training data and Dev tasks; the prompt, optimiser and trainer
                 settings; a chat template that is used; and the code of a plug-in or callback.
    checkpoint   Equal for runs that would train the same weights: the recipe and both seeds, and
                 under `train_data.on_leak=drop` the rows that are left.
    dev_suite    Equal where Dev scores can be compared.
    fingerprint  The recipe, with the Test tasks, their rows and their demonstration seeds.
    measurement  The fingerprint, with the versions of the rules that scored the Test tasks.

Paths, devices and logging are in none of them, nor are the training settings of an untuned model.
They are stored, so what they cover today must never change.
"""

from collections.abc import Mapping
from typing import Any

from shotcaller.data.suites import Suite
from shotcaller.hashing import digest
from shotcaller.roles import BASELINE, WORDING_SETTINGS, Role, role_of
from shotcaller.runs.settings import RunSettings
from shotcaller.store.schema import leaves, spell

# The fingerprint has these beside the Test tasks' own hash.
_TEST_KEYS = ("eval.max_rows", "eval.demo_seeds")


def departures(settings: RunSettings, trained: bool) -> dict[str, Any]:
    """The prompt's settings, and those of training if there is any, that are off the baseline."""
    roles = (Role.PROMPT, Role.TRAINING) if trained else (Role.PROMPT,)
    values = leaves(settings.config())
    if not settings.trainer.lora_rank:
        del values["trainer.lora_alpha"]
    return {k: v for k, v in values.items() if role_of(k) in roles and v != BASELINE.get(k)}


def _hashed_departures(settings: RunSettings, trained: bool) -> dict[str, Any]:
    changed = departures(settings, trained)
    changed.pop("prompt.chat", None)  # the template that it leads to is among the influences
    # Hashed, a mapping is the same in any order.
    return changed | {key: digest(changed[key]) for key in WORDING_SETTINGS if key in changed}


def recipe(
    settings: RunSettings,
    weights: str,
    training_data: str | None,
    dev_suite: str,
    influences: Mapping[str, str],
) -> str:
    """A hash of what decides a checkpoint, less the seeds. Nothing about Test is in it."""
    changed = _hashed_departures(settings, trained=training_data is not None)
    return digest(weights, training_data, dev_suite, changed, influences)


def fingerprint(
    settings: RunSettings,
    weights: str,
    training_data: str | None,
    suite: Suite,
    influences: Mapping[str, str],
) -> str:
    """A hash of the recipe and of how it is tested."""
    values = leaves(settings.config())
    changed = _hashed_departures(settings, trained=training_data is not None)
    changed |= {key: values[key] for key in _TEST_KEYS if values[key] != BASELINE[key]}
    spelled = {key: spell(value) for key, value in changed.items()} | dict(influences)
    return digest(weights, training_data, dev_suite(settings, suite), suite.test_digest, spelled)


def dev_suite(settings: RunSettings, suite: Suite, published: bool = False) -> str:
    """A hash of what a Dev score measures. Scores are comparable only where it is equal."""
    evaluation = settings.eval
    rows = evaluation.max_rows if published else evaluation.dev_rows
    seeds = evaluation.demo_seeds if published else None
    return digest(suite.dev_digest, rows, seeds, evaluation.max_new_tokens)
